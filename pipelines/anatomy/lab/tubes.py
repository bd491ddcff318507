"""Vessels as tubes, and the share of each voxel that they fill."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
from scipy.interpolate import PchipInterpolator

from dicomnode.sdk import Array, Grid
from pipelines.anatomy import curves

_LONGEST_MM = 8.0  # of a straight piece
_SAMPLES = 4
"""Along each axis of a voxel; the 64 samples are the bits of one integer."""


@dataclass(frozen=True)
class Tube:
    """Points along a centreline, each with a radius and the attenuation inside."""

    points_lps: Array
    radii_mm: Array
    hu: Array

    @property
    def along_mm(self) -> Array:
        """Each point's distance from the first."""
        return curves.along_mm(self.points_lps)


def through(knots: Array, hu: float, curve: type = PchipInterpolator) -> Tube:
    """Through rows of x, y, z and radius."""
    along = np.r_[0, np.cumsum(np.linalg.norm(np.diff(knots[:, :3], axis=0), axis=1) + 1e-3)]
    fine = curve(along, knots)(np.arange(0, along[-1], 4.0))
    return Tube(fine[:, :3], fine[:, 3], np.full(len(fine), hu))


def segments_of(tubes: Sequence[Tube]) -> Array:
    """A row for each straight piece: its two ends, radius and attenuation."""
    rows = [
        np.c_[tube.points_lps[:-1], tube.points_lps[1:], tube.radii_mm[:-1], tube.hu[:-1]]
        for tube in tubes
    ]
    return np.concatenate([np.empty((0, 8)), *rows])


def drawn(segments: Array, grid: Grid, least_radius_mm: float = 0.0) -> tuple[Array, Array]:
    """The share of each voxel that lies in a tube, and that tube's attenuation.

    The grid's axes must be square to each other.
    """
    spacing = np.linalg.norm(grid.steps_lps, axis=1)
    low, high = grid.bounds_lps[:, 2]
    reach_mm = (high - low) / 2 + segments[:, 6] + _LONGEST_MM
    segments = segments[np.abs(segments[:, 2] - (low + high) / 2) < reach_mm]
    ends = grid.to_index(segments[:, :6].reshape(-1, 2, 3)) * spacing
    radii = np.maximum(segments[:, 6], least_radius_mm)
    bits, hu = np.zeros(grid.shape, np.uint64), np.zeros(grid.shape, np.float32)
    _draw(ends, radii, segments[:, 7], spacing, bits, hu)
    return np.bitwise_count(bits) * np.float32(_SAMPLES**-3), hu


@numba.njit(nogil=True, cache=True, fastmath=True)
def _draw(ends: Array, radii: Array, values: Array, step: Array, bits: Array, hu: Array) -> None:
    slack = np.sqrt((step**2).sum()) / 2
    within = (np.arange(_SAMPLES) + 0.5) / _SAMPLES - 0.5
    way, low, high = np.empty(3), np.empty(3, np.int64), np.empty(3, np.int64)
    for n in range(len(radii)):
        start, radius = ends[n, 0], radii[n]
        for axis in range(3):
            way[axis] = ends[n, 1, axis] - start[axis]
            first = (start[axis] + min(way[axis], 0) - radius) / step[axis]
            last = (start[axis] + max(way[axis], 0) + radius) / step[axis]
            low[axis] = max(np.ceil(first - 0.5), 0)
            high[axis] = min(np.floor(last + 1.5), bits.shape[axis])
        for k in range(low[0], high[0]):
            for j in range(low[1], high[1]):
                for i in range(low[2], high[2]):
                    z, y, x = k * step[0] - start[0], j * step[1] - start[1], i * step[2] - start[2]
                    away = np.sqrt(_square_to(way, z, y, x))
                    if away > radius + slack:
                        continue
                    found = ~np.uint64(0) if away < radius - slack else np.uint64(0)
                    for bit in range(0 if found else _SAMPLES**3):
                        dz = within[bit // _SAMPLES**2] * step[0]
                        dy = within[bit // _SAMPLES % _SAMPLES] * step[1]
                        dx = within[bit % _SAMPLES] * step[2]
                        if _square_to(way, z + dz, y + dy, x + dx) < radius**2:
                            found |= np.uint64(1) << np.uint64(bit)
                    if found:
                        bits[k, j, i] |= found
                        hu[k, j, i] = max(hu[k, j, i], values[n])


@numba.njit(nogil=True, cache=True, fastmath=True, inline="always")
def _square_to(way: Array, z: float, y: float, x: float) -> float:
    """The squared distance from a point to the piece that runs from zero to `way`."""
    along = (z * way[0] + y * way[1] + x * way[2]) / (
        way[0] ** 2 + way[1] ** 2 + way[2] ** 2 + 1e-9
    )
    along = min(max(along, 0.0), 1.0)
    return float((z - along * way[0]) ** 2 + (y - along * way[1]) ** 2 + (x - along * way[2]) ** 2)
