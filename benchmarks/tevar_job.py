"""Times `tevar`: whole jobs in the node's own warm worker, and the ray caster beside two others.

python benchmarks/tevar_job.py DATA

A test chest of the data folder is resampled to 512 x 512 pixels. diffdrr needs
`pip install --no-deps diffdrr einops fastcore pandas`.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchio
from diffdrr.data import read
from diffdrr.drr import DRR
from liver_job import measure, resized

from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Volume
from dicomnode.testing import run_pipeline
from pipelines.anatomy.lab.datasets import scans
from pipelines.tevar.camera import Screen
from pipelines.tevar.drr import Caster
from pipelines.tevar.lab.exposure import View
from pipelines.tevar.lab.xrays import Nanodrr, Patient, write_view

_SIDE, _FRAMES = 256, 21


def seconds(work: Callable[[], object]) -> float:
    """How long one call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def casters(ct: Volume, view: View) -> dict[str, Callable[[], object]]:
    """Each makes one picture, taking a sample of each ray for each plane that ours crosses."""
    screen = Screen.square(_SIDE, view.screen.pixel_mm[0] * view.screen.shape[0] / _SIDE)
    ours, nanodrr, samples = Caster(ct), Nanodrr(ct), ct.grid.shape[1]
    voxels = torch.from_numpy(np.ascontiguousarray(ct.array.T, np.float32))[None]
    image = torchio.ScalarImage(tensor=voxels, affine=np.diag([*ct.grid.spacing_mm[::-1], 1]))
    diffdrr = DRR(read(image), 1100.0, _SIDE, screen.pixel_mm[0] * 1100 / 770, renderer="trilinear")
    turn, place = torch.tensor([[0.5, 0.0, 0.0]]), torch.tensor([[0.0, 770.0, 0.0]])
    return {
        "dicomnode": lambda: ours.cast(view.pose, screen),
        "nanodrr": lambda: nanodrr.cast(view.pose, screen, samples),
        "diffdrr": torch.inference_mode()(
            lambda: diffdrr(
                turn, place, parameterization="euler_angles", convention="ZXY", n_points=samples
            )
        ),
    }


def main() -> None:
    """Print a line for each case."""
    scan, rng = scans(Path(sys.argv[1]), "test", "lung_ct")[0], np.random.default_rng(4)
    ct = scan.image()
    patient = Patient.of(rng, scan.folder.name, ct)
    view = View.random(rng, patient.arch_lps, 1024)
    pixels = patient.xray(rng, view)[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "ct")
        write_series(resized(ct, 300, 1.0), folder)
        print(f"Preparing 512 x 512 x 300: {measure('tevar', folder, Path(name), 3)}", flush=True)
        stored, medians = {"ct": run_pipeline("tevar", folder).findings}, {}
        for count in (1, _FRAMES):
            run = (pixels + rng.normal(0, 40, (count, *pixels.shape))).clip(0, 4095)
            xray = write_view(view, run, Path(name, "xa.dcm"))
            times = [
                seconds(lambda x=xray: run_pipeline("tevar", folder, x, stored=stored))
                for _ in range(4)
            ]
            medians[count] = statistics.median(times[1:])
        later = (medians[_FRAMES] - medians[1]) / (_FRAMES - 1)
        print(f"1024 x 1024, CT prepared: {medians[1]:.1f} s, and {later:.2f} s a later frame")
        write_view(view, pixels[None], folder / "xa.dcm")
        print(f"The same, CT not prepared: {measure('tevar', folder, Path(name), 3)}", flush=True)
    each = casters(ct, view)
    rounds = [[seconds(cast) for cast in each.values()] for _ in range(8)][1:]
    for caster, median in zip(each, np.median(rounds, axis=0), strict=True):
        print(f"One {_SIDE} x {_SIDE} radiograph by {caster}: {median * 1000:.0f} ms")


if __name__ == "__main__":
    main()
