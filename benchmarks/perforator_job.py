"""Times whole `perforators` jobs in the node's own warm worker, from files in to files out.

python benchmarks/perforator_job.py

The scans are of one phantom, on 512 x 512 pixels: 96 mm of both thighs, and then 480 mm.
"""

import tempfile
from pathlib import Path

import numpy as np
from liver_job import measure

from dicomnode.imaging.writer import write_series
from pipelines.perforators.lab.bodies import Body
from pipelines.perforators.lab.phantom import phantom
from pipelines.perforators.lab.scanner import Scanner
from pipelines.perforators.lab.simulation import angiogram
from pipelines.perforators.lab.trees import Bolus


def main() -> None:
    """Print a line for each case."""
    made = phantom(np.random.default_rng(100))
    low, high = made.body.grid.bounds_lps
    pixel_mm = round((high[0] - low[0]) / 511, 2)
    scanner = Scanner((0.3, pixel_mm, pixel_mm), (0.25, 0.42), 16, 0.8)
    body = Body("phantom", made.body, made.thighs)
    for slices in (320, 1600):
        half = np.array([511 * pixel_mm, 511 * pixel_mm, (slices - 1) * 0.3]) / 2
        bounds = (low + high) / 2 + np.array([-half, half])
        rng = np.random.default_rng(100)
        ct = angiogram(rng, body, scanner, Bolus(400, 60, 0.1), bounds_lps=bounds).ct
        with tempfile.TemporaryDirectory() as name:
            write_series(ct, Path(name, "in"), SliceThickness=0.5)
            figures = measure("perforators", Path(name, "in"), Path(name), 2)
        print(f"512 x 512 x {slices} at 0.3 mm: {figures}", flush=True)


if __name__ == "__main__":
    main()
