"""A whole `liver_lesions` job beside the forward pass of nnU-Net's standard 3D network.

That needs `pip install --no-deps dynamic-network-architectures`, which `make bench` does.
"""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import nn

from benchmarks.table import Row, medians, timed
from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Grid, Volume
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.job import RESULT, read_result
from dicomnode.worker.local import LocalWorker
from dicomnode.worker.requests import jobs_for
from pipelines.liver_lesions.lab.phantom import abdomen
from tests.support.scans import volume_in

_PIPELINE = "liver_lesions"
_SHAPE, _SPACING_MM = (110, 512, 512), (2.5, 400 / 512, 400 / 512)
_FEATURES = (32, 64, 128, 256, 320, 320)


def liver_ct(source: Path | None) -> Volume:
    """The scan, or the phantom, as 512 x 512 x 110 on a 400 mm field of view."""
    scan = volume_in(source) if source else abdomen().ct
    half = (np.multiply(_SPACING_MM, np.subtract(_SHAPE, 1)) / 2)[::-1]
    centre = scan.grid.bounds_lps.mean(axis=0)
    return scan.on(Grid.axial(np.array([centre - half, centre + half]), _SPACING_MM), outside=-1000)


def nnunet(ct: Volume) -> Callable[[], object]:
    """In float32, as nnU-Net runs on a CPU; but in one piece, without its tiles and mirrors."""
    stages = len(_FEATURES)
    network = PlainConvUNet(
        1, stages, _FEATURES, nn.Conv3d, 3, (1, *[2] * (stages - 1)), 2, 3, 2, conv_bias=True,
        norm_op=nn.InstanceNorm3d, norm_op_kwargs={"affine": True},
        nonlin=nn.LeakyReLU, nonlin_kwargs={"inplace": True},
    ).eval()  # fmt: skip
    image = ct.on(Grid.axial(ct.grid.bounds_lps, (3.0, 3.0, 3.0))).array / 1000
    padded = np.pad(image, [(0, -side % 2 ** (stages - 1)) for side in image.shape])
    return torch.inference_mode()(lambda: network(torch.from_numpy(padded)[None, None]))


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """Both are run once before they are timed."""
    ct, never = liver_ct(source), threading.Event()
    forward = nnunet(ct)
    with tempfile.TemporaryDirectory() as name, closing(LocalWorker([_PIPELINE], 600, 16)) as warm:
        scans, folder = Path(name, "scans"), Path(name, "job")
        write_series(ct, scans, SliceThickness=_SPACING_MM[0])
        (job,) = jobs_for([scans], declare(_PIPELINE, load_pipeline(_PIPELINE)), {}, Path(name))

        def ours() -> float:
            job.lay_out(folder)
            seconds = timed(lambda: warm.run(folder, never, never))
            kinds = {finding["kind"] for finding in read_result(folder / RESULT)["findings"]}
            assert kinds == {"liver", "lesion"}, "Give a CT in which a lesion is found."
            return seconds

        clocks = (ours, lambda: timed(forward))
        medians(1, *clocks)
        seconds, theirs = medians(turns, *clocks)
    work = "A whole `liver_lesions` job, 512 x 512 x 110"
    yield Row(work, seconds, "nnU-Net's forward pass at 3 mm", theirs, ratio=2)
