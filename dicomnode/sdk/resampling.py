"""The one resampler: from any grid to any grid, by true slice positions."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from dicomnode.sdk.grid import Array, Grid

_MOST_SAMPLES_PER_AXIS = 4
_THREADS_FROM_VOXELS = 50_000


def resample(
    array: Array,
    source: Grid,
    target: Grid,
    *,
    window: tuple[float, float] = (-np.inf, np.inf),
    outside: float | None = None,
) -> Array:
    """Values on `target`, as float32: interpolated, and averaged where the target is coarser.

    Values are clipped to `window` before they are averaged. Points beyond the source's outermost
    voxels get `outside`, or by default the nearest value.
    """
    to_source = np.linalg.inv(source.steps_lps)
    steps = target.steps_lps @ to_source
    origin = (target.origin_lps - source.origin_lps) @ to_source
    counts = np.clip(np.ceil(np.abs(steps).max(axis=1) - 0.3), 1, _MOST_SAMPLES_PER_AXIS)
    within = np.meshgrid(*[(np.arange(n) + 0.5) / n - 0.5 for n in counts], indexing="ij")
    samples = np.stack(within, axis=-1).reshape(-1, 3) @ steps
    values = np.ascontiguousarray(array.view(np.uint8) if array.dtype == bool else array)
    result = np.zeros(target.shape, np.float32)
    fill = np.nan if outside is None else float(outside)
    low, high = map(float, window)

    def fill_slice(index: int) -> None:
        starts = origin + target.slice_offsets[index] * steps[0] + samples
        _sample_plane(values, source.slice_offsets, starts, steps, low, high, fill, result[index])

    if target.shape[0] == 1 or result.size < _THREADS_FROM_VOXELS:
        for index in range(target.shape[0]):
            fill_slice(index)
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill_slice, range(target.shape[0])))
    return result


@numba.njit(nogil=True, cache=True)
def _sample_plane(
    values: Array,
    offsets: Array,
    starts: Array,
    steps: Array,
    low: float,
    high: float,
    fill: float,
    plane: Array,
) -> None:
    last_z, last_y, last_x = values.shape[0] - 1, values.shape[1] - 1, values.shape[2] - 1
    below = above = 0
    weight, known_z, wz = 1.0 / len(starts), np.nan, 0.0
    for row in range(plane.shape[0]):
        for sample in range(len(starts)):
            z0 = starts[sample, 0] + row * steps[1, 0]
            y0 = starts[sample, 1] + row * steps[1, 1]
            x0 = starts[sample, 2] + row * steps[1, 2]
            for column in range(plane.shape[1]):
                z = z0 + column * steps[2, 0]
                y = y0 + column * steps[2, 1]
                x = x0 + column * steps[2, 2]
                if not np.isnan(fill) and not (
                    -0.5 <= z <= offsets[last_z] + 0.5
                    and -0.5 <= y <= last_y + 0.5
                    and -0.5 <= x <= last_x + 0.5
                ):
                    plane[row, column] += weight * fill
                    continue
                if z != known_z:
                    known_z = z
                    below = min(max(int(np.searchsorted(offsets, z)) - 1, 0), last_z)
                    above = min(below + 1, last_z)
                    gap = max(offsets[above] - offsets[below], 1e-9)
                    wz = min(max((z - offsets[below]) / gap, 0.0), 1.0)
                y, x = min(max(y, 0.0), last_y), min(max(x, 0.0), last_x)
                top, left = int(y), int(x)
                bottom, right = min(top + 1, last_y), min(left + 1, last_x)
                wy, wx = y - top, x - left
                a = values[below, top, left] * (1 - wx) + values[below, top, right] * wx
                b = values[below, bottom, left] * (1 - wx) + values[below, bottom, right] * wx
                c = values[above, top, left] * (1 - wx) + values[above, top, right] * wx
                d = values[above, bottom, left] * (1 - wx) + values[above, bottom, right] * wx
                value = (a + (b - a) * wy) * (1 - wz) + (c + (d - c) * wy) * wz
                plane[row, column] += weight * min(max(value, low), high)
