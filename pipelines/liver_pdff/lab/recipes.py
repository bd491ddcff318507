"""How the V-Net is trained."""

from pathlib import Path

from dicomnode.learning.folder import Spec
from dicomnode.learning.training import Recipe
from pipelines.liver_pdff import network as network  # registers V-Net
from pipelines.liver_pdff.lab.cases import DixonCases
from pipelines.liver_pdff.lab.site_cases import dixon_cases
from pipelines.liver_pdff.outline import SETS


def _spec(**arguments: object) -> Spec:
    return Spec(
        version="1.0",
        evidence="simulated",
        architecture="vnet",
        arguments=arguments,
        inputs=SETS,
        outputs=("liver", "left_of_ligament"),
        spacing_mm=(4.5, 4.0, 4.0),
        window=(-1.0, 1.0),
    )


DIXON_LIVER = Recipe(
    presets={
        # PReLU doubles the time of a step on a CPU.
        "compact": _spec(
            widths=[8, 32, 48, 64, 96], depths=[1, 2, 2, 2, 2], kernels=[1, 3, 3, 3, 3], prelu=False
        ),
        "paper": _spec(widths=[16, 32, 64, 128, 256], depths=[1, 2, 3, 3, 3], kernels=[5] * 5),
    },
    cases=DixonCases,
    site_cases=dixon_cases,
    needs=("liver",),
    card=Path(__file__).parents[1] / "models" / "dixon_liver" / "card.md",
    steps=8000,
    polish_share=0.25,
    validations=8,
    batch_size=2,
    output_weights=(1.0, 0.5),
)
