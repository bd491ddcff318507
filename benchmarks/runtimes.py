"""The liver's two large networks in each runtime: time, and Dice on the validation scans.

pip install onnxruntime onnxscript; python -m benchmarks.runtimes DATA
"""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

from benchmarks.table import duration, markdown
from dicomnode.learning.inference import TrainedModel, fast_precision
from dicomnode.sdk import Array, Grid
from pipelines.anatomy.lab.datasets import Scan, scans
from pipelines.anatomy.liver import LIVER_MODELS, prior_channel, survey
from pipelines.anatomy.parenchyma import parenchyma_hu
from pipelines.liver_lesions.channels import lesion_channels
from pipelines.liver_lesions.pipeline import LiverLesions

_SHAPES = {"liver": (80, 112, 128), "lesions": (64, 160, 192)}


def _example(scan: Scan, name: str, model: TrainedModel) -> tuple[Array, Array, Array]:
    """The inputs around the liver, where to score, and the truth."""
    ct, masks = scan.image(), scan.masks()
    half = (np.multiply(model.spec.spacing_mm, np.subtract(_SHAPES[name], 1)) / 2)[::-1]
    centre = masks["liver"].bounds_lps().mean(axis=0)
    grid = Grid.axial(np.array([centre - half, centre + half]), model.spec.spacing_mm)
    liver, lesion = (masks[kind].share_on(grid, outside=0) > 0.5 for kind in ("liver", "lesion"))
    if name == "lesions":
        image = ct.on(grid, outside=model.window[0]).array
        channels = lesion_channels(image, model.window, parenchyma_hu(image, liver))
        return np.stack(channels)[None], liver, lesion
    coarse = survey(ct, TrainedModel.load(LIVER_MODELS["liver_coarse"])).logits["liver"]
    channels = [model.read(ct, grid), prior_channel(coarse.on(grid).array)]
    return np.stack(channels)[None], np.ones_like(liver), liver


def _runtimes(model: TrainedModel, seen: Array, folder: Path) -> dict[str, Callable]:
    @torch.inference_mode()
    def in_torch(inputs: Array, precision: contextlib.AbstractContextManager) -> Array:
        with precision:
            batch = torch.from_numpy(inputs).to(memory_format=torch.channels_last_3d)
            return model.network(batch).float().numpy()

    def in_onnx(path: Path) -> Callable:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)
        return lambda inputs: session.run(None, {"x": inputs})[0]

    whole, small = folder / "float.onnx", folder / "int8.onnx"
    example = (torch.from_numpy(seen),)
    torch.onnx.export(model.network, example, whole, input_names=["x"], verbose=False)
    reader = SimpleNamespace(get_next=iter([{"x": seen}, None]).__next__)
    quantization.quantize_static(whole, small, reader, per_channel=True)
    return {
        "torch, float32": lambda inputs: in_torch(inputs, contextlib.nullcontext()),
        "torch, as shipped": lambda inputs: in_torch(inputs, fast_precision(torch.device("cpu"))),
        "ONNX Runtime, float32": in_onnx(whole),
        "ONNX Runtime, int8": in_onnx(small),
    }


def _rows(data: Path, name: str) -> Iterator[tuple[str, ...]]:
    model = TrainedModel.load(LiverLesions.model_folders()[name])
    seen = _example(scans(data, "train", "liver_ct")[0], name, model)[0]
    with tempfile.TemporaryDirectory() as folder:
        runtimes = _runtimes(model, seen, Path(folder))
    seconds, dices = {key: [] for key in runtimes}, {key: [] for key in runtimes}
    for scan in scans(data, "validation", "liver_ct"):
        inputs, scored, true = _example(scan, name, model)
        for key, run in runtimes.items():
            start = time.perf_counter()
            found = (run(inputs)[0, 0] > 0) & scored
            seconds[key].append(time.perf_counter() - start)
            dices[key] += [2 * (found & true).sum() / (found.sum() + true.sum())] * bool(true.any())
    for key in runtimes:
        yield name, key, duration(statistics.median(seconds[key])), f"{np.mean(dices[key]):.4f}"


if __name__ == "__main__":
    rows = (row for name in _SHAPES for row in _rows(Path(sys.argv[1]), name))
    print(*markdown(("Network", "Runtime", "One pass", "Dice"), rows), sep="\n")
