"""A labelled CT as maps of what each voxel is made of, from which MR can be simulated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import ndimage
from skimage.morphology import convex_hull_image

from dicomnode.learning.augmentation import Warp
from dicomnode.sdk import Array, Grid, Mask, Volume, union
from pipelines.anatomy.lab.couinaud_cases import true_segments
from pipelines.anatomy.lab.datasets import LIVER_WINDOW_HU, Scan

ORGANS = ("spleen", "kidneys", "gallbladder", "stomach", "aorta", "vena_cava", "portal_vein")
UNLABELLED = -1.0
_STEP_MM, _ROOM_MM = 2.5, 35.0


@dataclass(frozen=True)
class Body:
    """Arrays on one grid. The first six are shares of a voxel."""

    liver: Array
    vessels: Array
    lesions: Array
    fat: Array
    air: Array
    bone: Array
    hu: Array
    """The attenuation of the soft tissue in or near a voxel."""
    outside_mm: Array
    """The distance to the skin, for making a patient fatter."""
    left: Array
    """1 in segments II and III, 0 in the rest of the liver, and on likewise around it."""
    organs: Array
    """The number in `ORGANS`, from 1, of a voxel's organ."""

    @cached_property
    def _smooth(self) -> Array:
        return np.stack([getattr(self, field.name) for field in fields(self)[:-1]])

    def warped(self, warp: Warp) -> Body:
        """A turned and bent patch of the body."""
        return Body(*[*warp(self._smooth), warp(self.organs, nearest=True)])

    def on(self, source: Grid, target: Grid) -> Body:
        """The body on another grid."""
        organs = np.zeros(target.shape, np.float32)
        for number in np.unique(self.organs[self.organs > 0]):
            organs[Mask.from_array(self.organs == number, source).share_on(target) > 0.5] = number
        return Body(*[*(Volume(array, source).on(target).array for array in self._smooth), organs])


def left_lobe(scan: Scan) -> Mask | None:
    """Segments II and III, where the collection labels them."""
    if not (scan.folder / "couinaud.nii.gz").exists():
        return None
    segments = true_segments(scan)
    return segments["II"] | segments["III"]


def labelled_body(scan: Scan) -> tuple[Body, Grid]:
    """A scan of a liver collection."""
    ct = scan.image()
    return body_of(ct, ct.grid.bounds_lps, scan.masks(), left_lobe(scan))


def body_of(
    ct: Volume, bounds_lps: Array, masks: Mapping[str, Mask], left: Mask | None = None
) -> tuple[Body, Grid]:
    """The part of a CT within bounds, with room around it for more fat."""
    room = np.array([[-_ROOM_MM, -_ROOM_MM, 0], [_ROOM_MM, _ROOM_MM, 0]])
    grid, floor = Grid.axial(bounds_lps + room, (_STEP_MM,) * 3), float(ct.array.min())
    hu = ct.on(grid, outside=floor).array

    def share(mask: Mask | None) -> Array:
        return (mask or Mask.empty(ct.grid)).share_on(grid, outside=0)

    liver, lesions = share(masks.get("liver")), share(masks.get("lesion"))
    organs = np.zeros(grid.shape, np.float32)
    for number, name in enumerate(ORGANS, start=1):
        organs[share(masks.get(name)) > 0.5] = number
    labelled = share(union(masks.values(), ct.grid))
    soft = np.maximum(
        np.clip((hu - max(floor, -80)) / (50 if floor > -50 else 100), 0, 1), labelled
    )
    wall_mm = _depth_in_hull_mm(soft > 0.6)
    if floor >= LIVER_WINDOW_HU[0]:  # fat is as black as air
        inside = _filled(soft > 0.25) | (wall_mm > 0)
        air = ~inside | _lungs(soft > 0.35, wall_mm > 5)
    else:
        solid = ndimage.gaussian_filter(hu, 0.5) > max(floor + 5, -300)
        inside = _filled(ndimage.binary_opening(solid)) | (wall_mm > 0)
        air = ~inside | ndimage.binary_opening(~solid)
    # Where lung meets tissue, CT passes through the HU of fat, which would outline the dome.
    rim = ndimage.binary_dilation(air & (wall_mm > 0), iterations=2) & (wall_mm > 5)
    gas = np.maximum(ndimage.gaussian_filter(air.astype(np.float32), 0.5), rim) * (1 - soft)
    bright = np.clip((hu - 140) / 15 if floor > -50 else (hu - 170) / 60, 0, 1) * (1 - labelled)
    weight = ndimage.gaussian_filter(soft**2, 0.6)
    soft_hu = ndimage.gaussian_filter(np.clip(hu, 20, 200) * soft**2, 0.6) / (weight + 1e-4)
    body = Body(
        liver=liver,
        vessels=_vessels(hu, liver, lesions),
        lesions=lesions,
        fat=1 - soft - gas,
        air=gas,
        bone=bright * _near_wall_or_spine(wall_mm),
        hu=soft_hu,
        outside_mm=ndimage.distance_transform_edt(~inside, _STEP_MM).astype(np.float32),
        left=_sides(share(left), liver) if left else np.full(grid.shape, UNLABELLED, np.float32),
        organs=organs,
    )
    return body, grid


def _filled(solid: Array) -> Array:
    """The largest piece, without the holes in each slice."""
    labels, _ = ndimage.label(solid)
    largest = labels == np.bincount(labels[solid]).argmax()
    return np.array([ndimage.binary_fill_holes(plane) for plane in largest])


def _depth_in_hull_mm(soft: Array) -> Array:
    """How far each voxel lies within the convex outline of the muscles in its slice."""
    thick = _filled(ndimage.binary_opening(soft, np.ones((1, 2, 2))))
    hulls = [convex_hull_image(plane) if plane.any() else plane for plane in thick]
    return np.array([ndimage.distance_transform_edt(hull, _STEP_MM) for hull in hulls])


def _lungs(soft: Array, within_ribs: Array) -> Array:
    """What is black all the way up to the top of the scan, lung vessels apart."""
    barrier = ndimage.binary_opening(soft, np.ones((1, 3, 3)))
    above = ~np.logical_or.accumulate(barrier[::-1])[::-1]
    lungs = ndimage.binary_opening(above & within_ribs, np.ones((1, 4, 4)))
    return np.asarray(ndimage.binary_dilation(lungs, np.ones((1, 3, 3)), 5, within_ribs & ~soft))


def _near_wall_or_spine(wall_mm: Array) -> Array:
    """Where something white is bone rather than contrast."""
    rows, columns = (np.flatnonzero((wall_mm > 0).any(axis=(0, axis))) for axis in (2, 1))
    row, column = np.ogrid[: wall_mm.shape[1], : wall_mm.shape[2]]
    spine = (row > np.percentile(rows, 56)) & (abs(column - columns.mean()) * _STEP_MM < 30)
    return np.asarray((wall_mm < 20) | spine, np.float32)


def _vessels(hu: Array, liver: Array, lesions: Array) -> Array:
    """What is clearly brighter than the liver around it."""
    plain = ((liver > 0.9) & (lesions < 0.1)).astype(np.float32)
    if not plain.any():
        return plain
    around = ndimage.gaussian_filter(hu * plain, 5) / (ndimage.gaussian_filter(plain, 5) + 1e-4)
    excess = ndimage.gaussian_filter(hu, 0.5) - around
    spread = max(1.5 * float(np.median(np.abs(excess[plain > 0]))), 4)
    return np.asarray(np.clip((excess / spread - 1.5) / 2, 0, 1) * plain, np.float32)


def _sides(left: Array, liver: Array) -> Array:
    """The side of the nearest liver voxel."""
    nearest = ndimage.distance_transform_edt(liver < 0.5, None, False, True)
    return np.asarray(np.clip(left / np.maximum(liver, 0.5), 0, 1)[tuple(nearest)], np.float32)
