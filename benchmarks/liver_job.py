"""Times whole `liver_lesions` jobs in the node's own warm worker, from files in to files out.

python benchmarks/liver_job.py [DICOM_FOLDER]

The scan, by default the phantom, is resampled to 512 x 512 x 110 and to 800 slices of 0.6 mm.
"""

import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from dicomnode.imaging.files import find
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.volumes import load_volume
from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Grid, Volume
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.job import RESULT, read_result
from dicomnode.worker.local import LocalWorker
from dicomnode.worker.requests import jobs_for
from pipelines.liver_lesions.lab.phantom import abdomen

CASES = [(110, 2.5, False, 5), (110, 2.5, True, 5), (800, 0.6, True, 3)]


def resized(scan: Volume, slices: int, gap_mm: float) -> Volume:
    """The scan about its own centre, on a 400 mm field of view."""
    spacing = np.array([400 / 512, 400 / 512, gap_mm])
    half, centre = spacing * (511, 511, slices - 1) / 2, scan.grid.bounds_lps.mean(axis=0)
    grid = Grid.axial(np.array([centre - half, centre + half]), tuple(spacing[::-1]))
    return scan.on(grid, outside=-1000)


def peak_gb() -> float:
    """The largest peak resident memory of any child process, which is the worker's."""
    statuses = [
        Path(f"/proc/{child.pid}/status").read_text() for child in psutil.Process().children()
    ]
    return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 2**20


def measure(pipeline: str, folder: Path, scratch: Path, repeats: int, **options: object) -> str:
    """One warm-up job, then `repeats` timed ones, in a new worker."""
    declared = declare(pipeline, load_pipeline(pipeline))
    (job,) = jobs_for([folder], declared, options, scratch)
    worker, never, seconds = LocalWorker([pipeline], 600, 16), threading.Event(), []
    try:
        for _ in range(repeats + 1):
            job.lay_out(scratch / "job")
            start = time.perf_counter()
            if failure := worker.run(scratch / "job", never, never):
                sys.exit(f"{failure.reason}\n{failure.trace}")
            seconds.append(time.perf_counter() - start)
        result, peak = read_result(scratch / "job" / RESULT), peak_gb()
    finally:
        worker.close()
    if result["status"] != "ok":
        sys.exit(result["reason"])
    return (
        f"median {statistics.median(seconds[1:]):5.1f} s (first job {seconds[0]:.1f} s), "
        f"peak {peak:.2f} GB; {len(result['findings'])} findings"
    )


def main() -> None:
    """Print a line for each case."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scan = (
            load_volume(stacks_of(find([Path(sys.argv[1])], scratch).images)[0])
            if sys.argv[1:]
            else abdomen().ct
        )
        for slices, gap_mm, lesions, repeats in CASES:
            folder = scratch / str(slices)
            if not folder.exists():
                write_series(resized(scan, slices, gap_mm), folder, SliceThickness=gap_mm)
            work = "with lesions" if lesions else "liver only  "
            figures = measure("liver_lesions", folder, scratch, repeats, lesions=lesions)
            print(f"512 x 512 x {slices}, {work}: {figures}", flush=True)


if __name__ == "__main__":
    main()
