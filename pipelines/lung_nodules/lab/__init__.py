"""Training and scoring for `lung_nodules`."""

from dicomnode.learning.lab import Lab
from pipelines.anatomy.lab.recipes import LUNGS
from pipelines.lung_nodules.lab import recipes
from pipelines.lung_nodules.lab.phantom import write_study
from pipelines.lung_nodules.lab.plots import froc
from pipelines.lung_nodules.lab.scoring import evaluate
from pipelines.lung_nodules.lab.structures import STRUCTURES

LAB = Lab(
    recipes={
        "lungs": LUNGS,
        "ct_candidates": recipes.CT_CANDIDATES,
        "mr_candidates": recipes.MR_CANDIDATES,
        "nodule_classifier": recipes.CLASSIFIER,
        "nodule_outline": recipes.OUTLINE,
        "plain_unet": recipes.PLAIN_OUTLINE,
    },
    evaluate=evaluate,
    phantom=write_study,
    structures=STRUCTURES,
    plots=froc,
)
