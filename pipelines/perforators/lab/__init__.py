"""Training and scoring for `perforators`."""

from dicomnode.learning.lab import Lab
from pipelines.perforators.lab import recipes
from pipelines.perforators.lab.phantom_study import write_study
from pipelines.perforators.lab.plots import sensitivity
from pipelines.perforators.lab.scoring import evaluate
from pipelines.perforators.lab.structures import STRUCTURES

LAB = Lab(
    recipes={
        "arteries_coarse": recipes.COARSE,
        "arteries": recipes.FINE,
        "fusion": recipes.FUSION,
        "plain_arteries": recipes.PLAIN,
    },
    evaluate=evaluate,
    phantom=write_study,
    structures=STRUCTURES,
    plots=sensitivity,
)
