"""Images and masks on a grid."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dicomnode.errors import Unsound
from dicomnode.sdk.grid import Array, Box, Grid, Triple, triple


@dataclass(frozen=True)
class SourceFrame:
    """The DICOM frame that a slice came from. `number` counts from 1."""

    instance_uid: str
    number: int
    image_number: int | None = None
    """As a viewer shows it: the instance number, or the frame's where an object has several."""


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid. A scan keeps the scanner's own grid, with values after rescale."""

    array: Array
    grid: Grid
    acquisition: Mapping[str, Any] = field(default_factory=dict)
    """How the scan was made, by DICOM keyword. Nothing here identifies the patient."""
    frames: tuple[SourceFrame, ...] = ()
    """One for each slice; none for NIfTI and for computed volumes."""

    def on(
        self,
        grid: Grid,
        *,
        window: tuple[float, float] = (-np.inf, np.inf),
        outside: float | None = None,
    ) -> Volume:
        """This volume on another grid; see `resample` for the options."""
        from dicomnode.sdk.resampling import resample  # numba takes 0.4 s to import

        array = resample(self.array, self.grid, grid, window=window, outside=outside)
        return Volume(array, grid, self.acquisition)

    def above(self, threshold: float, on: Grid | None = None) -> Mask:
        """Where the values exceed a threshold; if `on` is given, after interpolating to it."""
        own = Mask.from_array(self.array > threshold, self.grid)
        if on is None:
            return own
        if not own:
            return Mask.empty(on)
        box = on.box_around(own.bounds_lps(max(self.grid.spacing_mm)))
        return Mask.from_array(self.on(on.crop(box)).array > threshold, on, box)

    def values(self, mask: Mask) -> Array:
        """The values under a mask on the same grid."""
        return np.asarray(self.array[mask.box][mask.array])


@dataclass(frozen=True, eq=False)
class Mask:
    """A set of voxels of a grid, held as the smallest box around them. False when empty."""

    array: Array
    box: Box
    grid: Grid

    @classmethod
    def empty(cls, grid: Grid) -> Mask:
        """No voxels."""
        return cls(np.zeros((0, 0, 0), bool), (slice(0, 0),) * 3, grid)

    @classmethod
    def from_array(cls, array: Array, grid: Grid, box: Box | None = None) -> Mask:
        """The true voxels of an array that covers the grid, or that box of it."""
        array = np.asarray(array, bool)
        expected = grid.shape if box is None else tuple(part.stop - part.start for part in box)
        if array.shape != expected:
            raise Unsound(f"A mask of shape {array.shape} does not cover a grid of {expected}.")
        plane = np.asarray(array.any(axis=0))
        used = [np.flatnonzero(a) for a in (array.any(axis=(1, 2)), plane.any(1), plane.any(0))]
        if not used[0].size:
            return cls.empty(grid)
        tight = tuple(slice(int(axis[0]), int(axis[-1]) + 1) for axis in used)
        corner = [0, 0, 0] if box is None else [part.start for part in box]
        return cls(array[tight].copy(), _moved(tight, corner), grid)

    def __bool__(self) -> bool:
        return bool(self.array.size)

    def __and__(self, other: Mask) -> Mask:
        box = _shared(self.box, other.box)
        if box is None:
            return Mask.empty(self.grid)
        return Mask.from_array(self.within(box) & other.within(box), self.grid, box)

    def __sub__(self, other: Mask) -> Mask:
        return Mask.from_array(self.array & ~other.within(self.box), self.grid, self.box)

    def __or__(self, other: Mask) -> Mask:
        return union((self, other), self.grid)

    @property
    def corner(self) -> Array:
        """The index of the box's first voxel."""
        return np.array([part.start for part in self.box])

    @property
    def indices(self) -> Array:
        """The (slice, row, column) of each voxel on the grid."""
        return np.asarray(np.argwhere(self.array) + self.corner)

    @property
    def points_lps(self) -> Array:
        """The centre of each voxel."""
        return self.grid.to_lps(self.indices)

    def within(self, box: Box) -> Array:
        """The mask as a boolean array over any box of its grid."""
        result = np.zeros([part.stop - part.start for part in box], bool)
        if common := _shared(self.box, box):
            inside = _moved(common, [-part.start for part in box])
            result[inside] = self.array[_moved(common, (-self.corner).tolist())]
        return result

    def full(self) -> Array:
        """The mask as a boolean array over the whole grid."""
        return self.within(tuple(slice(0, n) for n in self.grid.shape))

    def plane(self, index: int) -> Array:
        """One whole slice."""
        _, rows, columns = self.grid.shape
        return np.asarray(
            self.within((slice(index, index + 1), slice(0, rows), slice(0, columns)))[0]
        )

    def share_on(self, grid: Grid, outside: float | None = None) -> Array:
        """The share of each voxel of another grid that the mask fills; see `resample`."""
        if not self:
            return np.zeros(grid.shape, np.float32)
        box = self.grid.box_around(
            self.bounds_lps(float(self.grid.slab_mm.max()) + max(self.grid.spacing_mm))
        )
        return Volume(self.within(box), self.grid.crop(box)).on(grid, outside=outside).array

    def bounds_lps(self, margin_mm: float = 0.0) -> Array:
        """The lowest and highest patient coordinates of the box, widened by a margin."""
        return np.asarray(
            self.grid.crop(self.box).bounds_lps + np.array([[-margin_mm], [margin_mm]])
        )

    @functools.cached_property
    def areas_mm2(self) -> Array:
        """The area in each slice of the box."""
        return (
            np.array([np.count_nonzero(plane) for plane in self.array]) * self.grid.pixel_area_mm2
        )

    @property
    def volume_ml(self) -> float:
        """The volume, from true slice positions."""
        return float(self.areas_mm2 @ self.grid.slab_mm[self.box[0]]) / 1000

    @property
    def centroid_lps(self) -> Triple:
        """The centre of mass."""
        slabs = self.grid.slab_mm[self.box[0]]
        by_row = slabs @ self.array.sum(axis=2)
        by_column = slabs @ self.array.sum(axis=1)
        offset = np.average(self.grid.slice_offsets[self.box[0]], weights=self.areas_mm2 * slabs)
        row = np.average(np.arange(len(by_row)), weights=by_row) + self.box[1].start
        column = np.average(np.arange(len(by_column)), weights=by_column) + self.box[2].start
        return triple(self.grid.origin_lps + np.array([offset, row, column]) @ self.grid.steps_lps)

    def touches_edge(self) -> bool:
        """Whether the mask reaches any face of its grid."""
        faces = zip(self.box, self.grid.shape, strict=True)
        return bool(self) and any(part.start == 0 or part.stop == n for part, n in faces)

    def end_faces_mm2(self) -> float:
        """The area over which the mask meets the first and last slice of its grid."""
        at_ends = ((0, self.box[0].start == 0), (-1, self.box[0].stop == self.grid.shape[0]))
        return float(sum(self.areas_mm2[n] for n, at in at_ends if at and self))

    def grown(self, by_mm: float) -> Mask:
        """The mask with a square margin of at least one voxel."""
        from scipy import ndimage  # takes 0.3 s to import

        if not self:
            return self
        reach = [max(round(by_mm / step), 1) for step in self.grid.spacing_mm]
        box = self.grid.widened(self.box, reach)
        return Mask(
            ndimage.maximum_filter(self.within(box), [2 * n + 1 for n in reach]), box, self.grid
        )

    def components(self, touching: Mask | None = None, least_ml: float = 0.0) -> list[Mask]:
        """The parts that share no face with each other, largest first.

        `touching` keeps only those that overlap another mask, and `least_ml` those of that size.
        """
        from scipy import ndimage

        if not self:
            return []
        labels, _ = ndimage.label(self.array)
        boxes = ndimage.find_objects(labels)
        wanted = self.array if touching is None else self.array & touching.within(self.box)
        parts = [
            Mask(labels[boxes[n - 1]] == n, _moved(boxes[n - 1], self.corner.tolist()), self.grid)
            for n in np.flatnonzero(np.bincount(labels[wanted]))
        ]
        return sorted((p for p in parts if p.volume_ml >= least_ml), key=lambda p: -p.volume_ml)

    def largest(self) -> Mask:
        """The largest connected part."""
        return self.components()[0] if self else self


def union(masks: Iterable[Mask], grid: Grid) -> Mask:
    """Every voxel of any of some masks on a grid."""
    parts = [mask for mask in masks if mask]
    if len(parts) < 2:
        return parts[0] if parts else Mask.empty(grid)
    sides = zip(*(part.box for part in parts), strict=True)
    box = tuple(slice(min(s.start for s in some), max(s.stop for s in some)) for some in sides)
    array = np.zeros([side.stop - side.start for side in box], bool)
    for part in parts:
        array[_moved(part.box, [-side.start for side in box])] |= part.array
    return Mask(array, box, parts[0].grid)


def _shared(first: Box, second: Box) -> Box | None:
    pairs = zip(first, second, strict=True)
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return box if all(side.start < side.stop for side in box) else None


def _moved(box: Box, by: list[int]) -> Box:
    return tuple(slice(part.start + n, part.stop + n) for part, n in zip(box, by, strict=True))
