"""Training, scoring and a phantom for `liver_lesions`."""

from dicomnode.learning.lab import Lab
from pipelines.anatomy.lab.recipes import COUINAUD, LIVER, LIVER_COARSE
from pipelines.liver_lesions.lab.phantom import write_study
from pipelines.liver_lesions.lab.recipes import LESIONS
from pipelines.liver_lesions.lab.scoring import evaluate
from pipelines.liver_lesions.lab.structures import STRUCTURES

LAB = Lab(
    recipes={
        "liver_coarse": LIVER_COARSE,
        "liver": LIVER,
        "couinaud": COUINAUD,
        "lesions": LESIONS,
    },
    evaluate=evaluate,
    structures=STRUCTURES,
    phantom=write_study,
)
