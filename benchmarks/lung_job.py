"""Times whole `lung_nodules` jobs in the node's own warm worker, from files in to files out.

python benchmarks/lung_job.py DATA

A test chest of the data folder, with eight test nodules pasted in, is resampled to 512 x 512 pixels
and given a scanner's noise.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from liver_job import measure, resized

from dicomnode.imaging.writer import write_series
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.lab.scenes import Host
from pipelines.anatomy.lab.stamps import cut_out
from pipelines.lung_nodules.lab.simulation import Paste, pasted_ct, pasted_mr


def main() -> None:
    """Print a line for each case."""
    data, rng = Path(sys.argv[1]), np.random.default_rng(0)
    host = Host(scans(data, "test", "lung_ct")[0])
    pastes = [Paste(*cut_out(rng, patch)) for patch in scans(data, "test", "nodule_patches")[:8]]
    chest = pasted_ct(rng, host, pastes).scan
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_series(pasted_mr(rng, host, "t2", pastes).scan, scratch / "mr")
        print(f"T2, 5 mm: {measure('lung_nodules', scratch / 'mr', scratch, 3)}", flush=True)
        for slices, gap_mm in ((300, 1.0), (1200, 0.25)):
            ct, folder = resized(chest, slices, gap_mm), scratch / str(slices)
            noise = 30 * rng.standard_normal(ct.array.shape, dtype=np.float32)
            write_series(replace(ct, array=ct.array + noise), folder)
            print(
                f"512 x 512 x {slices}: {measure('lung_nodules', folder, scratch, 3)}", flush=True
            )


if __name__ == "__main__":
    main()
