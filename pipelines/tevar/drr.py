"""A fast ray caster. Rays cross the volume's planes one by one, as in Joseph's projector."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from dicomnode.sdk import Array, Volume
from pipelines.tevar.camera import Pose, Screen

_THREADS_FROM_SAMPLES = 3_000_000


class Caster:
    """Makes radiographs of one upright volume, from any side but above and below."""

    def __init__(self, volume: Volume) -> None:
        self.grid, self._array = volume.grid, np.asarray(volume.array, np.float32)
        self._stacks: dict[int, Array] = {}

    def cast(self, pose: Pose, screen: Screen) -> Array:
        """Each ray's line integral; and the same weighted by how far each point lies beyond the
        isocentre, as a share of its distance, from which a small move's effect can be told."""
        across = 1 if abs(pose.axes[2, 1]) >= abs(pose.axes[2, 0]) else 2
        order = [across, 0, 3 - across]
        if across not in self._stacks:
            self._stacks[across] = np.pad(self._array.transpose(order), ((0, 0), (1, 2), (1, 2)))
        stack = self._stacks[across]
        source = self.grid.to_index(pose.source_lps)[order] + np.array([0, 1, 1])
        axes = (pose.axes @ np.linalg.inv(self.grid.steps_lps))[:, order]
        right, down = (np.ravel(mm) / pose.source_mm for mm in screen.offsets_mm)
        images = np.zeros((screen.shape[0], 2, screen.shape[1]), np.float32)

        def some(rows: slice) -> None:
            _cast(stack, source, axes, right, down[rows], pose.source_mm, images[rows])

        if images.size * len(stack) < 2 * _THREADS_FROM_SAMPLES:
            some(slice(None))
        else:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(some, [slice(n, n + 16) for n in range(0, len(images), 16)]))
        return images.transpose(1, 0, 2)


@numba.njit(nogil=True, cache=True, fastmath=True)
def _cast(
    stack: Array,
    source: Array,
    axes: Array,
    right: Array,
    down: Array,
    source_mm: float,
    out: Array,
) -> None:
    count, width = len(right), np.uint32(stack.shape[2])
    last_u, last_v = np.float32(stack.shape[1] - 2), np.float32(stack.shape[2] - 2)
    u0, v0, zero, one = np.float32(source[1]), np.float32(source[2]), np.float32(0), np.uint32(1)
    du, dv, nearness = np.empty((3, count), np.float32)
    lengths, total, weighted = np.empty((3, count), np.float32)
    for row in range(len(down)):
        for n in range(count):
            rate = axes[2, 0] + right[n] * axes[0, 0] + down[row] * axes[1, 0]
            du[n] = (axes[2, 1] + right[n] * axes[0, 1] + down[row] * axes[1, 1]) / rate
            dv[n] = (axes[2, 2] + right[n] * axes[0, 2] + down[row] * axes[1, 2]) / rate
            nearness[n] = source_mm * rate
            lengths[n] = np.sqrt(1 + right[n] ** 2 + down[row] ** 2) / abs(rate)
        total[:], weighted[:] = 0, 0
        for index in range(stack.shape[0]):
            plane, away = stack[index].ravel(), np.float32(index - source[0])
            inverse = np.float32(1) / away
            for n in range(count):
                # The planes have a rim of zeros, on which rays that miss them stay.
                u = min(max(u0 + away * du[n], zero), last_u)
                v = min(max(v0 + away * dv[n], zero), last_v)
                i, j = np.uint32(np.int32(u)), np.uint32(np.int32(v))
                at, wu, wv = np.uint32(i * width + j), u - np.float32(i), v - np.float32(j)
                first = plane[at] + (plane[at + one] - plane[at]) * wv
                second = plane[at + width] + (plane[at + width + one] - plane[at + width]) * wv
                value = first + (second - first) * wu
                total[n] += value
                weighted[n] += value * inverse
        for n in range(count):
            out[row, 0, n] = total[n] * lengths[n]
            out[row, 1, n] = (total[n] - weighted[n] * nearness[n]) * lengths[n]
