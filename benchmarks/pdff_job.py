"""Times whole `liver_pdff` jobs in the node's own warm worker, from files in to files out.

python benchmarks/pdff_job.py

The scans are simulated from the CT phantom.
"""

import tempfile
from pathlib import Path

import numpy as np
from liver_job import measure

from dicomnode.sdk import Grid, Volume
from pipelines.liver_lesions.lab.phantom import abdomen
from pipelines.liver_pdff.lab.body import body_of
from pipelines.liver_pdff.lab.simulation import simulate
from pipelines.liver_pdff.lab.vendors import write_echoes, write_sets
from pipelines.liver_pdff.physics import LIVER_FAT

TIMES_MS = 1.1 * np.arange(1, 7)


def grid_of(side: int, slices: int) -> Grid:
    """400 x 400 x 220 mm."""
    spacing = np.array([400 / side, 400 / side, 220 / slices])
    half = spacing * (side - 1, side - 1, slices - 1) / 2
    return Grid.axial(np.array([-half, half]), tuple(spacing[::-1]))


def main() -> None:
    """Print a line for each case."""
    phantom, rng = abdomen(), np.random.default_rng(0)
    body = body_of(phantom.ct, phantom.ct.grid.bounds_lps, {"liver": phantom.liver})
    scan, usual, large = simulate(rng, *body, 12, 0.02, 45), grid_of(256, 40), grid_of(512, 100)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, grid in (("256 x 256 x 40", usual), ("512 x 512 x 100", large)):
            sets = {name: volume.on(grid) for name, volume in scan.sets(rng).items()}
            write_sets(sets, "siemens", folder / f"{title}, six sets")
        echoes = np.moveaxis(scan.echoes(rng, TIMES_MS, 3, LIVER_FAT), -1, 0)
        real, imaginary = (
            np.stack([Volume(echo, scan.grid).on(usual).array for echo in part], axis=-1)
            for part in (echoes.real, echoes.imag)
        )
        target = folder / "256 x 256 x 40, six complex echoes"
        write_echoes(real + 1j * imaginary, usual, TIMES_MS, "MP", target)
        for case in sorted(folder.iterdir()):
            print(f"{case.name}: {measure('liver_pdff', case, folder, 3)}", flush=True)


if __name__ == "__main__":
    main()
