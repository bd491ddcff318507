"""Training, scoring and a phantom for `liver_lesions`."""

from dicomnode.learning.lab import Lab
from pipelines.anatomy.lab.recipes import COUINAUD, LIVER, LIVER_COARSE
from pipelines.liver_lesions.lab.phantom import abdomen
from pipelines.liver_lesions.lab.recipes import LESIONS
from pipelines.liver_lesions.lab.scoring import evaluate

LAB = Lab(
    recipes={
        "liver_coarse": LIVER_COARSE,
        "liver": LIVER,
        "couinaud": COUINAUD,
        "lesions": LESIONS,
    },
    evaluate=evaluate,
    phantom=lambda: abdomen().ct,
)
