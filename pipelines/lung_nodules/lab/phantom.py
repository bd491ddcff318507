"""The chest phantom, with two solid nodules."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Volume
from pipelines.anatomy.lab.phantom import thorax
from pipelines.anatomy.lab.shapes import Space, patient_tags, scanned

NODULES = {(-78.0, 22.0, 42.0): 18.0, (92.0, 34.0, -52.0): 11.0}
"""Each one's diameter in millimetres, by its centre."""


def chest_ct(rng: Generator) -> Volume:
    """Without contrast."""
    chest = thorax(rng, (2.0, 1.25, 1.25))
    for centre, diameter_mm in NODULES.items():
        radius = diameter_mm / 2
        chest.hu[Space(chest.grid).blob(centre, (radius, 0.9 * radius, 0.9 * radius))] = 35
    return scanned(rng, chest.hu, chest.grid, 14)


def write_study(folder: Path, seed: int = 0) -> None:
    """A chest CT."""
    tags = patient_tags("Chest", "CT of the chest")
    write_series(chest_ct(np.random.default_rng(seed)), folder, SeriesDescription="Chest", **tags)
