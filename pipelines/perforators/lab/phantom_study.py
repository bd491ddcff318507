"""An angiogram of the phantom's right leg."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dicomnode.imaging.writer import write_series
from pipelines.anatomy.lab.shapes import patient_tags
from pipelines.perforators.lab.bodies import Body
from pipelines.perforators.lab.phantom import Phantom, phantom
from pipelines.perforators.lab.scanner import Scanner
from pipelines.perforators.lab.simulation import Angiogram, angiogram
from pipelines.perforators.lab.trees import Bolus

_QUICK = Scanner((0.9, 0.85, 0.85), (0.35, 0.42), 10.0, 0.8)
BOLUS = Bolus(420, 50, 0.1)
Span = tuple[float, float]
_ALL = (-np.inf, np.inf)


def part_of(made: Phantom, x_mm: Span, z_mm: Span = _ALL) -> Angiogram:
    """A scan of the phantom between some bounds."""
    bounds = made.body.grid.bounds_lps
    bounds[:, 0], bounds[:, 2] = np.clip(x_mm, *bounds[:, 0]), np.clip(z_mm, *bounds[:, 2])
    body = Body("phantom", made.body, made.thighs)
    scan = angiogram(np.random.default_rng(3), body, _QUICK, BOLUS, bounds_lps=bounds)
    return replace(scan, phantom=made)


def write_study(folder: Path, seed: int = 0) -> None:
    """From above the iliac spine to below the patella."""
    ct = part_of(phantom(np.random.default_rng(7 + seed), 35), (-np.inf, 0)).ct
    tags = patient_tags("Thigh", "CTA for a thigh flap")
    write_series(ct, folder, SeriesDescription="CTA thigh", **tags)
