"""Simulation, training and scoring for `liver_pdff`."""

from dicomnode.learning.lab import Lab
from pipelines.liver_pdff.lab.plots import agreement
from pipelines.liver_pdff.lab.recipes import DIXON_LIVER
from pipelines.liver_pdff.lab.scoring import evaluate
from pipelines.liver_pdff.lab.structures import STRUCTURES

LAB = Lab(
    recipes={"dixon_liver": DIXON_LIVER}, evaluate=evaluate, structures=STRUCTURES, plots=agreement
)
