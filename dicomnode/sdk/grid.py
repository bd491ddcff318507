"""Where voxels lie in the patient."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Triple = tuple[float, float, float]
Box = tuple[slice, ...]


def triple(values: ArrayLike) -> Triple:
    """Three plain floats."""
    first, second, third = np.asarray(values, float).tolist()
    return first, second, third


def is_at_most(slice_mm: float, limit_mm: float) -> bool:
    """Whether slices keep to a limit, allowing for the rounding in headers."""
    return slice_mm <= limit_mm * 1.02


@dataclass(frozen=True, eq=False)
class Grid:
    """Parallel slices in LPS millimetres. Arrays on it are indexed (slice, row, column).

    The step between slices need not be normal to them (gantry tilt) and the slices need not be
    evenly spaced, so a scan is never resampled just to be represented.
    """

    shape: tuple[int, ...]
    origin_lps: Array
    """The centre of the first voxel."""
    steps_lps: Array
    """One row for each axis: the move to the next slice, the next row and the next column."""
    slice_offsets: Array
    """Each slice's distance from the first, in slice steps: 0, 1, 2, ... if evenly spaced."""

    @classmethod
    def regular(cls, shape: tuple[int, ...], origin_lps: ArrayLike, steps_lps: ArrayLike) -> Grid:
        """A grid of evenly spaced slices."""
        origin, steps = np.asarray(origin_lps, float), np.asarray(steps_lps, float)
        return cls(tuple(map(int, shape)), origin, steps, np.arange(shape[0], dtype=float))

    @classmethod
    def axial(cls, bounds_lps: Array, spacing_mm: Triple) -> Grid:
        """An upright grid (feet to head, front to back, right to left) centred within bounds."""
        low, high = bounds_lps
        spacing = np.array(spacing_mm[::-1])
        counts = np.floor((high - low) / spacing + 1e-6).astype(int) + 1
        origin = (low + high - (counts - 1) * spacing) / 2
        return cls.regular(tuple(counts[::-1]), origin, np.diag(spacing)[::-1])

    @property
    def normal(self) -> Array:
        """The unit vector across slices, towards later ones."""
        normal = np.cross(self.steps_lps[2], self.steps_lps[1])
        return np.asarray(normal / np.linalg.norm(normal) * np.sign(normal @ self.steps_lps[0]))

    @property
    def spacing_mm(self) -> Triple:
        """The mean distance between slice planes, between rows and between columns."""
        return triple(
            [self.steps_lps[0] @ self.normal, *np.linalg.norm(self.steps_lps[1:], axis=1)]
        )

    @property
    def cosines(self) -> Array:
        """Unit vectors along a row and down a column, as ImageOrientationPatient lists them."""
        return np.ravel(self.steps_lps[:0:-1] / np.array(self.spacing_mm[:0:-1])[:, None])

    @property
    def slab_mm(self) -> Array:
        """The depth of tissue that each slice stands for: half way to each neighbour."""
        share = np.gradient(self.slice_offsets) if self.shape[0] > 1 else np.ones(1)
        return np.asarray(share * self.spacing_mm[0])

    @property
    def coarsest_mm(self) -> float:
        """The longest side of any voxel."""
        return max(float(self.slab_mm.max()), *self.spacing_mm)

    @property
    def pixel_area_mm2(self) -> float:
        """The area of one pixel."""
        return float(np.linalg.norm(np.cross(self.steps_lps[1], self.steps_lps[2])))

    @property
    def is_box(self) -> bool:
        """Whether the slices are evenly spaced and not sheared, as NIfTI viewers assume."""
        sheared_mm = np.linalg.norm(np.cross(self.steps_lps[0], self.normal)) * self.shape[0]
        uneven = np.abs(self.slice_offsets - np.arange(self.shape[0])).max()
        return bool(sheared_mm < 0.25 * min(self.spacing_mm[1:]) and uneven < 0.1)

    def coincides_with(self, other: Grid) -> bool:
        """Whether both have the same voxels in the same order."""
        if self.shape != other.shape:
            return False
        corners = [(n, *far) for n in range(self.shape[0]) for far in ((0, 0), self.shape[1:])]
        return bool(np.allclose(self.to_lps(corners), other.to_lps(corners), atol=0.05))

    def to_lps(self, indices: ArrayLike) -> Array:
        """Patient coordinates of (slice, row, column) indices, which may be fractional."""
        at = np.array(indices, float)
        slices = np.arange(self.shape[0])
        at[..., 0] += np.interp(at[..., 0], slices, self.slice_offsets - slices)
        return np.asarray(self.origin_lps + at @ self.steps_lps)

    def centres_lps(self) -> Array:
        """The centre of every voxel, as (slice, row, column, LPS)."""
        return self.to_lps(np.moveaxis(np.indices(self.shape), 0, -1))

    def to_index(self, points_lps: ArrayLike) -> Array:
        """Fractional (slice, row, column) indices of patient coordinates."""
        at = (np.asarray(points_lps, float) - self.origin_lps) @ np.linalg.inv(self.steps_lps)
        drift = np.arange(self.shape[0]) - self.slice_offsets
        at[..., 0] += np.interp(at[..., 0], self.slice_offsets, drift)
        return np.asarray(at)

    @property
    def bounds_lps(self) -> Array:
        """The lowest and highest patient coordinates of any voxel centre, as two rows."""
        corners = self.to_lps(list(itertools.product(*[(0, n - 1) for n in self.shape])))
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def box_around(self, bounds_lps: Array) -> Box:
        """The part of this grid that holds the bounds."""
        corners = self.to_index(list(itertools.product(*bounds_lps.T)))
        low = np.clip(np.floor(corners.min(axis=0)), 0, np.array(self.shape) - 1)
        high = np.clip(np.ceil(corners.max(axis=0)) + 1, low + 1, self.shape)
        return tuple(slice(int(a), int(b)) for a, b in zip(low, high, strict=True))

    def widened(self, box: Box, by: Sequence[int]) -> Box:
        """A box with a margin of some voxels along each axis, as far as the grid goes."""
        sides = zip(box, by, self.shape, strict=True)
        return tuple(slice(max(s.start - n, 0), min(s.stop + n, size)) for s, n, size in sides)

    def crop(self, box: Box) -> Grid:
        """The grid of `array[box]`."""
        offsets = self.slice_offsets[box[0]]
        origin = self.to_lps([part.start for part in box])
        shape = tuple(part.stop - part.start for part in box)
        return Grid(shape, origin, self.steps_lps, offsets - offsets[0])
