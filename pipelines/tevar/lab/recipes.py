"""How the models are trained. The matcher learns from the two shipped U-Nets' encoders."""

from pathlib import Path
from typing import Any

from dicomnode.learning.folder import Spec
from dicomnode.learning.training import Recipe
from pipelines.tevar import MODELS
from pipelines.tevar.guessing import SCREEN, XRAY_TOKENS
from pipelines.tevar.lab.chests import STEP_MM
from pipelines.tevar.lab.thorax_cases import ThoraxCases, thorax_site_cases
from pipelines.tevar.lab.xray_cases import BoneCases, CNNCases, MatcherCases

_WIDTHS = [8, 24, 48, 64, 96]
_POSE = ("right", "down", "ahead", "about_right", "about_down", "about_ahead")
_PLACE_FEATURES = 21
_ENCODER = ("stem.", "down.")


def _thorax(**arguments: Any) -> Spec:
    return Spec(
        version="1.0",
        evidence="simulated",
        architecture="unet",
        arguments=arguments,
        inputs=("ct",),
        outputs=("aorta", "branches", "bone"),
        spacing_mm=(STEP_MM,) * 3,
        window=(-400.0, 900.0),
    )


THORAX = Recipe(
    presets={
        "compact": _thorax(widths=_WIDTHS),
        "paper": _thorax(widths=[4, 8, 16, 32, 64], depth=3),
    },
    cases=ThoraxCases,
    site_cases=thorax_site_cases,
    needs=("aorta",),
    frozen=_ENCODER,
    card=MODELS / "thorax" / "card.md",
    steps=7000,
    batch_size=2,
    learning_rate=6e-3,
    output_weights=(1.0, 0.7, 0.4),
    validations=4,
)


def _flat(
    architecture: str, inputs: tuple[str, ...], outputs: tuple[str, ...], **arguments: Any
) -> Spec:
    return Spec(
        version="1.0",
        evidence="simulated",
        architecture=architecture,
        arguments=arguments,
        inputs=inputs,
        outputs=outputs,
        spacing_mm=(1.0, *SCREEN.pixel_mm),
        window=(-1.0, 1.0),
    )


XRAY_BONE = Recipe(
    presets={
        "compact": _flat("unet", ("xray",), ("bone",), widths=_WIDTHS, dimensions=2),
        "paper": _flat(
            "unet", ("xray",), ("bone",), widths=[32, 64, 128, 256, 512], dimensions=2, depth=3
        ),
    },
    cases=BoneCases,
    site_cases=BoneCases,
    needs=("aorta",),
    frozen=_ENCODER,
    card=MODELS / "xray_bone" / "card.md",
    steps=2500,
    batch_size=8,
    validations=2,
)


def _start(spec: Spec, cases: type[MatcherCases | CNNCases], folder: Path) -> Recipe:
    """Both starts learn from as many samples. Each answer is a share of its parameter's range."""
    return Recipe(
        presets={"compact": spec},
        cases=cases,
        site_cases=cases,
        needs=("aorta",),
        card=folder / "card.md",
        steps=3000,
        batch_size=16,
        learning_rate=1.5e-3,
        output_weights=(4.0, 4.0, 1.0, 0.5, 0.5, 1.0),
        losses=("cross_entropy",),
        validations=3,
    )


_TOKEN = tuple(f"feature_{n}" for n in range(_WIDTHS[-1] + _PLACE_FEATURES))
MATCHER = _start(
    _flat("matcher", _TOKEN, _POSE, xray_tokens=XRAY_TOKENS, width=64, layers=2),
    MatcherCases,
    MODELS / "matcher",
)
CNN_START = Path(__file__).parent / "cnn_start"
"""The comparison's model. No job runs it."""
CNN = _start(
    _flat("pose_cnn", ("xray", "radiograph"), _POSE, widths=[16, 32, 48, 64, 64]),
    CNNCases,
    CNN_START,
)
