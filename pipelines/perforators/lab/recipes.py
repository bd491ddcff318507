"""How the artery models are trained. The fusion learns from the two shipped passes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dicomnode.learning.folder import Spec
from dicomnode.learning.training import Recipe
from pipelines.perforators import MODELS
from pipelines.perforators.arteries import COARSE_MM
from pipelines.perforators.lab import site_cases
from pipelines.perforators.lab.cases import CoarseCases, FineCases, FusionCases

_WINDOW_HU = (-250.0, 950.0)
_WIDTHS = [8, 32, 48, 64]
# The paper gives four levels of pooling and no widths; these are the original U-Net's.
_PAPER = {"widths": [64, 128, 256, 512, 1024], "full_size": 2}
_PAPER_COARSE = {"widths": [64, 128, 256, 512], "full_size": 2}  # its tile halves only thrice
_COMPACT = {"widths": _WIDTHS, "full_size": 1}


def _fine(architecture: str, arguments: dict[str, Any]) -> Spec:
    return Spec(
        version="1.0",
        evidence="simulated",
        architecture=architecture,
        arguments=arguments,
        inputs=("ct",),
        outputs=("lumen", "course"),
        spacing_mm=(0.6, 0.6, 0.6),  # nominal: see FINE_MM
        window=_WINDOW_HU,
    )


def _coarse(arguments: dict[str, Any]) -> Spec:
    changes = {"outputs": ("course",), "spacing_mm": (COARSE_MM,) * 3, "threshold": 0.3}
    return _fine("da_unet", arguments).model_copy(update=changes)


COARSE = Recipe(
    presets={"compact": _coarse(_COMPACT), "paper": _coarse(_PAPER_COARSE)},
    cases=CoarseCases,
    site_cases=site_cases.coarse_cases,
    needs=("artery",),
    card=MODELS / "arteries_coarse" / "card.md",
    steps=7000,
    batch_size=4,
    polish_share=0.15,
    validations=5,
)

FINE = Recipe(
    presets={
        "compact": _fine("da_unet", _COMPACT),
        "paper": _fine("da_unet", _PAPER),
    },
    cases=FineCases,
    site_cases=site_cases.fine_cases,
    needs=("artery",),
    card=MODELS / "arteries" / "card.md",
    steps=9000,
    batch_size=8,
    output_weights=(0.5, 1.0),
    polish_share=0.3,
    validations=6,
)

PLAIN_UNET = Path(__file__).parent / "plain_unet"
"""The comparison's model. No job runs it."""
PLAIN = replace(
    FINE, presets={"compact": _fine("unet", {"widths": _WIDTHS})}, card=PLAIN_UNET / "card.md"
)

FUSION = Recipe(
    presets={
        "compact": _fine("fusion", {}).model_copy(
            update={"inputs": ("fine_lumen", "fine_course", "coarse_doubt")}
        )
    },
    cases=FusionCases,
    site_cases=site_cases.FusionSiteCases,
    needs=("artery",),
    card=MODELS / "fusion" / "card.md",
    steps=400,
    batch_size=32,
    learning_rate=5e-3,
    output_weights=(1.0, 1.0),
    losses=("cross_entropy",),
    validations=2,
)
