"""The ray caster of `tevar` beside two others, on the chest phantom.

diffdrr needs `pip install --no-deps diffdrr einops fastcore pandas`, which `make bench` does.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchio
from diffdrr.data import read
from diffdrr.drr import DRR

from benchmarks.table import Row, in_turn
from pipelines.tevar.camera import Screen
from pipelines.tevar.drr import Caster
from pipelines.tevar.lab.phantom import VIEW, operation
from pipelines.tevar.lab.xrays import Nanodrr

_SIDE, _PIXEL_MM = 256, 1.0


def rows(_: Path | None, turns: int) -> Iterator[Row]:
    """Each takes a sample of each ray for each plane that ours crosses."""
    ct, pose, screen = operation().ct, VIEW.pose, Screen.square(_SIDE, _PIXEL_MM)
    ours, nanodrr, samples = Caster(ct), Nanodrr(ct), ct.grid.shape[1]
    voxels = torch.from_numpy(np.ascontiguousarray(ct.array.T, np.float32))[None]
    image = torchio.ScalarImage(tensor=voxels, affine=np.diag([*ct.grid.spacing_mm[::-1], 1]))
    at_detector_mm = _PIXEL_MM * VIEW.detector_mm / pose.source_mm
    diffdrr = DRR(read(image), VIEW.detector_mm, _SIDE, at_detector_mm, renderer="trilinear")
    turn, place = torch.tensor([[0.5, 0.0, 0.0]]), torch.tensor([[0.0, pose.source_mm, 0.0]])
    casts = (
        lambda: ours.cast(pose, screen),
        lambda: nanodrr.cast(pose, screen, samples),
        torch.inference_mode()(
            lambda: diffdrr(
                turn, place, parameterization="euler_angles", convention="ZXY", n_points=samples
            )
        ),
    )
    in_turn(1, *casts)  # to warm them
    seconds, *theirs = in_turn(turns, *casts)
    for peer, peer_seconds in zip(("nanodrr", "diffdrr, trilinear"), theirs, strict=True):
        yield Row(f"One radiograph of {_SIDE} x {_SIDE}", seconds, peer, peer_seconds)
