"""How the lesion model is trained."""

from pathlib import Path
from typing import Any

from dicomnode.learning.folder import Spec
from dicomnode.learning.training import Recipe
from pipelines.anatomy.lab.datasets import LIVER_WINDOW_HU
from pipelines.liver_lesions import network as network  # registers H-DenseUNet
from pipelines.liver_lesions.lab.lesion_cases import LesionCases

# The paper gives no sizes, so these are the original's (Li et al. 2018): DenseUNet-167 and -65.
_PAPER = {
    "planar": {
        "stem": 96,
        "stem_kernel": 7,
        "blocks": [6, 12, 36, 24],
        "growth": 48,
        "bottleneck": 192,
        "strides": [[2, 2]] * 5,
        "decoder": [768, 384, 96, 96, 64],
    },
    "spatial": {
        "stem": 96,
        "stem_kernel": 7,
        "blocks": [3, 4, 12, 8],
        "growth": 32,
        "bottleneck": 128,
        "strides": [[2, 2, 2]] * 2 + [[1, 2, 2]] * 3,
        "decoder": [504, 224, 192, 96, 64],
    },
}
_COMPACT = {
    "planar": {
        "stem": 16,
        "stem_kernel": 3,
        "blocks": [2, 3, 3],
        "growth": 16,
        "bottleneck": 32,
        "strides": [[2, 2]] * 4,
        "decoder": [48, 32, 16],
    },
    "spatial": {
        "stem": 16,
        "stem_kernel": 3,
        "blocks": [2, 3],
        "growth": 16,
        "bottleneck": 32,
        "strides": [[1, 2, 2], [2, 2, 2], [2, 2, 2]],
        "decoder": [32, 16],
    },
}


def _spec(arguments: dict[str, Any]) -> Spec:
    return Spec(
        version="1.0",
        evidence="real",
        architecture="h_dense_unet",
        arguments=arguments,
        inputs=("ct", "ct_minus_liver"),
        outputs=("lesion",),
        spacing_mm=(2.5, 1.25, 1.25),
        window=LIVER_WINDOW_HU,
        threshold=0.6,  # between the best Dice and unbiased diameters, on the validation scans
    )


LESIONS = Recipe(
    presets={"compact": _spec(_COMPACT), "paper": _spec(_PAPER)},
    cases=LesionCases,
    site_cases=lambda site, model: LesionCases(site, model.spec),
    needs=("liver", "lesion"),
    card=Path(__file__).parent.parent / "models" / "lesions" / "card.md",
    steps=12500,
    polish_share=0.2,
    batch_size=5,
    learning_rate=4e-3,
    validations=10,
)
