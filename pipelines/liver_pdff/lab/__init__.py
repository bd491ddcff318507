"""Simulation, training and scoring for `liver_pdff`."""

from dicomnode.learning.lab import Lab
from pipelines.liver_pdff.lab.plots import agreement
from pipelines.liver_pdff.lab.recipes import DIXON_LIVER
from pipelines.liver_pdff.lab.scoring import evaluate

LAB = Lab(recipes={"dixon_liver": DIXON_LIVER}, evaluate=evaluate, plots=agreement)
