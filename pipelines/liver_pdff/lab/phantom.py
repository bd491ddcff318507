"""Dixon MR, simulated from the abdomen phantom."""

from pathlib import Path

import numpy as np

from dicomnode.sdk import Grid
from pipelines.anatomy.lab.shapes import patient_tags
from pipelines.liver_lesions.lab.phantom import abdomen
from pipelines.liver_pdff.lab.body import body_of
from pipelines.liver_pdff.lab.simulation import simulate
from pipelines.liver_pdff.lab.vendors import write_sets

PDFF_PERCENT, R2STAR_PER_S = 14.0, 45.0
_SPACING_MM = (6.0, 2.0, 2.0)


def write_study(folder: Path, seed: int = 0) -> None:
    """The six image sets of a fatty liver."""
    made, rng = abdomen(), np.random.default_rng(seed)
    body = body_of(made.ct, made.ct.grid.bounds_lps, {"liver": made.liver})
    scan = simulate(rng, *body, PDFF_PERCENT, 0.02, R2STAR_PER_S)
    grid = Grid.axial(scan.grid.bounds_lps, _SPACING_MM)
    sets = {name: volume.on(grid) for name, volume in scan.sets(rng).items()}
    write_sets(sets, "siemens", folder, **patient_tags("Fat", "MR of the liver"))
