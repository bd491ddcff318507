"""Running a trained network over a scan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from dicomnode.learning.architectures import Network
from dicomnode.learning.folder import Spec, read_folder
from dicomnode.learning.layers import fold_normalisation
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Mask, Volume

_TILE_VOXELS = 2_500_000
_TILE_OVERLAP = 16
_PATCHES_AT_ONCE = 32


def best_device() -> torch.device:
    """CUDA where there is one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def place(network: Network, device: torch.device) -> Network:
    """Move a network to a device, with kernels channels-last, the fast layout on CPU and GPU."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.to(device).parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.to(memory_format=layouts[parameter.ndim])
    return network


def scaled(values: Array, window: tuple[float, float]) -> Array:
    """Values clipped to a window, which then spans -1 to 1."""
    low, high = window
    return np.asarray((np.clip(values, low, high) - low) * (2 / (high - low)) - 1, np.float32)


class TrainedModel:
    """A network with its preprocessing. Implements `dicomnode.sdk.Model`."""

    def __init__(self, spec: Spec, network: Network) -> None:
        self.spec = spec
        self.version, self.evidence, self.threshold = spec.version, spec.evidence, spec.threshold
        self.window = spec.window
        self._device = best_device()
        self.network = place(network, self._device).eval()

    @classmethod
    def load(cls, folder: Path) -> TrainedModel:
        """The model in a folder."""
        spec, network = read_folder(folder)
        fold_normalisation(network.eval())
        return cls(spec, network)

    def grid_over(self, scan: Grid, bounds_lps: Array | None = None) -> Grid:
        """The grid that the network sees, over a scan or the part of it within bounds."""
        bounds = scan.bounds_lps
        if bounds_lps is not None:
            bounds = np.clip(bounds_lps, bounds[0], bounds[1])
        return Grid.axial(bounds, self.spec.spacing_mm)

    def read(self, volume: Volume, grid: Grid) -> Array:
        """A scan as the network takes it: on `grid`, clipped and scaled."""
        return scaled(
            volume.on(grid, window=self.window, outside=self.window[0]).array, self.window
        )

    def logits(
        self, channels: Sequence[Array], grid: Grid, head: str = "final"
    ) -> dict[str, Volume]:
        """Each output's logit, for prepared input channels on `grid`."""
        inputs = np.stack(channels, dtype=np.float32)
        result = np.empty((len(self.spec.outputs), *grid.shape), np.float32)
        for tile in itertools.product(*_tiles(grid.shape, self.network.multiple)):
            read, keep, write = ([axis[n] for axis in tile] for n in range(3))
            result[:, *write] = self._forward(inputs[:, *read], head)[:, *keep]
        return {name: Volume(result[n], grid) for n, name in enumerate(self.spec.outputs)}

    @torch.inference_mode()
    def each(self, patches: Sequence[Sequence[Array]] | Array, encode: bool = False) -> Array:
        """The logits of small patches of one size, or with `encode` the encoder's features."""
        logits, run = [], self.network.encode if encode else self.network
        for start in range(0, len(patches), _PATCHES_AT_ONCE):
            some = torch.from_numpy(np.array(patches[start : start + _PATCHES_AT_ONCE], np.float32))
            with fast_precision(self._device):
                found = run(some.to(self._device, memory_format=torch.channels_last_3d))
            logits.append(found.float().cpu().numpy())
        return np.concatenate(logits)

    def predict(self, volume: Volume) -> dict[str, Volume]:
        """Each output's logit over a whole scan, on the network's grid."""
        grid = self.grid_over(volume.grid)
        return self.logits([self.read(volume, grid)], grid)

    def segment(self, volume: Volume) -> Mask:
        """The first output as a mask on the scan's own grid."""
        logit = self.predict(volume)[self.spec.outputs[0]]
        return logit.above(float(np.log(self.threshold / (1 - self.threshold))), on=volume.grid)

    @torch.inference_mode()
    def _forward(self, tile: Array, head: str) -> Array:
        missing = [-n % m for n, m in zip(tile.shape[1:], self.network.multiple, strict=True)]
        padding = [side for n in missing[::-1] for side in (n // 2, n - n // 2)]
        batch = functional.pad(torch.from_numpy(tile)[None], padding, value=-1.0)
        batch = batch.to(self._device, memory_format=torch.channels_last_3d)
        with fast_precision(self._device):
            logits = self.network(batch) if head == "final" else self.network.heads(batch)[head][0]
        inner = [
            slice(n // 2, n // 2 + size) for n, size in zip(missing, tile.shape[1:], strict=True)
        ]
        result: Array = logits[0].float().cpu().numpy()
        return result[:, *inner]


def _tiles(shape: Sequence[int], multiple: Sequence[int]) -> list[list[tuple[slice, slice, slice]]]:
    """For each axis, what each tile reads, which of its output is kept, and where that goes."""
    counts = np.ones(3, int)
    while np.prod(np.array(shape) / counts) > _TILE_VOXELS:
        counts[np.argmax(np.array(shape) / counts)] += 1
    axes = []
    for size, count, unit in zip(shape, counts, multiple, strict=True):
        length = -(-size // (int(count) * unit)) * unit
        parts = []
        for start in range(0, size, length):
            stop, first = min(start + length, size), max(start - _TILE_OVERLAP, 0)
            read = slice(first, min(stop + _TILE_OVERLAP, size))
            parts.append((read, slice(start - first, stop - first), slice(start, stop)))
        axes.append(parts)
    return axes
