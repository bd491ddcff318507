"""Simulation, training and scoring for `liver_pdff`."""

from dicomnode.learning.lab import Lab
from pipelines.liver_pdff.lab.phantom import write_study
from pipelines.liver_pdff.lab.plots import agreement
from pipelines.liver_pdff.lab.recipes import DIXON_LIVER
from pipelines.liver_pdff.lab.scoring import evaluate
from pipelines.liver_pdff.lab.structures import STRUCTURES

LAB = Lab(
    recipes={"dixon_liver": DIXON_LIVER},
    evaluate=evaluate,
    phantom=write_study,
    structures=STRUCTURES,
    plots=agreement,
)
