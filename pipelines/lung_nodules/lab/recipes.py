"""How the nodule models are trained. The paper gives no sizes, so `paper` has the originals'."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dicomnode.learning.folder import Spec
from dicomnode.learning.training import Recipe
from dicomnode.sdk import Triple
from pipelines.anatomy.chest import WINDOW_HU
from pipelines.lung_nodules import networks as networks  # registers them
from pipelines.lung_nodules.lab import site_cases
from pipelines.lung_nodules.lab.candidate_cases import CandidateCases
from pipelines.lung_nodules.lab.classifier_cases import ClassifierCases
from pipelines.lung_nodules.lab.outline_cases import OutlineCases
from pipelines.lung_nodules.views import INPUTS

_MODELS = Path(__file__).parent.parent / "models"
PLAIN_UNET = Path(__file__).parent / "models" / "plain_unet"
_ORIGINAL_WIDTHS = [64, 128, 256, 512]
_ANY_SPACING = (1.0, 1.0, 1.0)  # a view sets it for each nodule


def _spec(
    architecture: str,
    inputs: tuple[str, ...] = INPUTS,
    spacing_mm: Triple = _ANY_SPACING,
    threshold: float = 0.5,
    **arguments: Any,
) -> Spec:
    return Spec(
        version="1.0",
        evidence="simulated",
        architecture=architecture,
        arguments=arguments,
        inputs=inputs,
        outputs=("nodule",),
        spacing_mm=spacing_mm,
        window=WINDOW_HU,
        threshold=threshold,
    )


def _candidates(modality: str, spacing_mm: Triple, steps: int, batch_size: int) -> Recipe:
    common = ((modality,), spacing_mm, 0.2)
    return Recipe(
        presets={
            "compact": _spec("unet", *common, widths=[8, 32, 48, 64]),
            "paper": _spec("plain_unet", *common, widths=_ORIGINAL_WIDTHS),
        },
        cases=CandidateCases,
        site_cases=site_cases.candidate_cases,
        needs=("nodule",),
        card=_MODELS / f"{modality}_candidates" / "card.md",
        steps=steps,
        batch_size=batch_size,
        validations=4,
    )


CT_CANDIDATES = _candidates("ct", (2.0, 1.25, 1.25), steps=11000, batch_size=6)
MR_CANDIDATES = _candidates("mr", (3.0, 2.0, 2.0), steps=5000, batch_size=4)

CLASSIFIER = Recipe(
    presets={
        "compact": _spec("resnet3d", widths=[8, 32, 48, 64], depth=2),
        "paper": _spec("resnet3d", widths=_ORIGINAL_WIDTHS, depth=2),
    },
    cases=ClassifierCases,
    site_cases=site_cases.ClassifierSiteCases,
    needs=("nodule",),
    card=_MODELS / "nodule_classifier" / "card.md",
    steps=5000,
    batch_size=24,
    learning_rate=3e-3,
    losses=("cross_entropy",),
    validations=4,
)

# Each compact outline's threshold is the one at which the validation volumes are unbiased.
OUTLINE = Recipe(
    presets={
        "compact": _spec("runet", threshold=0.3, widths=[8, 24, 48, 64], depth=1),
        "paper": _spec("runet", widths=_ORIGINAL_WIDTHS, depth=2),
    },
    cases=OutlineCases,
    site_cases=site_cases.OutlineSiteCases,
    needs=("nodule",),
    card=_MODELS / "nodule_outline" / "card.md",
    steps=5400,
    batch_size=6,
    losses=("dice", "cross_entropy", "boundary"),
    polish_share=0.3,
    validations=4,
)

PLAIN_OUTLINE = replace(
    OUTLINE,
    presets={
        "compact": _spec("plain_unet", threshold=0.25, widths=[8, 24, 48, 64]),
        "paper": _spec("plain_unet", widths=_ORIGINAL_WIDTHS),
    },
    card=PLAIN_UNET / "card.md",
    losses=("dice", "cross_entropy"),
)
