"""Training and scoring for `tevar`."""

from dicomnode.learning.lab import Lab
from pipelines.tevar.lab import recipes
from pipelines.tevar.lab.phantom import write_study
from pipelines.tevar.lab.scoring import evaluate
from pipelines.tevar.lab.structures import STRUCTURES

LAB = Lab(
    recipes={
        "thorax": recipes.THORAX,
        "xray_bone": recipes.XRAY_BONE,
        "matcher": recipes.MATCHER,
        "cnn_start": recipes.CNN,
    },
    evaluate=evaluate,
    phantom=write_study,
    structures=STRUCTURES,
)
