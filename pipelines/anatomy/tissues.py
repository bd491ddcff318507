"""Body, muscle and bone in any CT, by attenuation and shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy import planar

PIXEL_MM, SLICE_MM = 1.5, 3.0
AIR_BELOW_HU, FAT_BELOW_HU, BONE_FROM_HU = -450.0, -28.0, 180.0
SKIN_MM = 2.5
_WINDOW_HU = (-1000.0, 2000.0)
_THINNEST_BODY_MM = 12.0  # sheets, tubes and the table's shell are thinner
_THINNEST_MUSCLE_MM = 6.0  # veins in the fat, and skin that touches skin, are thinner


@dataclass(frozen=True)
class Tissues:
    """A scan on a coarse upright grid, and boolean arrays over it."""

    ct: Volume
    body: Array
    flesh: Array
    """Muscle, with the bone and vessels in it: all that is denser than fat, under the skin."""
    skin: planar.Surface

    @cached_property
    def bone(self) -> Mask:
        """All that is as dense as bone, with what it encloses. In a CTA, large arteries too."""
        dense = (self.ct.array > BONE_FROM_HU) & self.body
        return Mask.from_array(planar.each_slice(planar.filled, dense), self.ct.grid)

    @property
    def levels_mm(self) -> Array:
        """The LPS z of each slice."""
        return np.asarray(self.ct.grid.origin_lps[2] + np.arange(len(self.body)) * SLICE_MM)

    @property
    def columns_mm(self) -> Array:
        """The LPS x of each column."""
        return np.asarray(self.ct.grid.origin_lps[0] + np.arange(self.body.shape[2]) * PIXEL_MM)


def tissues_of(scan: Volume) -> Tissues:
    """The tissues of a scan, cropped to the body."""
    grid = Grid.axial(scan.grid.bounds_lps, (SLICE_MM, PIXEL_MM, PIXEL_MM))
    hu = scan.on(grid, window=_WINDOW_HU).array
    box = _around_soft_tissue(hu, grid)
    hu, grid = np.ascontiguousarray(hu[box]), grid.crop(box)
    body = planar.each_slice(_body, hu)
    skin = planar.Surface.around(body, grid)
    flesh = planar.each_slice(_flesh, hu, skin.height.array)
    return Tissues(Volume(hu, grid, scan.acquisition), body, flesh, skin)


def _around_soft_tissue(hu: Array, grid: Grid) -> tuple[slice, ...]:
    solid = ndimage.minimum_filter(hu.max(axis=0), 5) > -200
    if not solid.any():
        return tuple(slice(0, n) for n in grid.shape)
    rows, columns = ndimage.find_objects(solid.astype(np.uint8))[0]
    return grid.widened((slice(0, grid.shape[0]), rows, columns), (0, 12, 12))


def _body(hu: Array) -> Array:
    # Opened first, or a blanket would close the air between the legs in.
    return planar.filled(planar.opened(hu > AIR_BELOW_HU, _THINNEST_BODY_MM / 2 / PIXEL_MM))


def _flesh(hu: Array, height_mm: Array) -> Array:
    dense = ndimage.gaussian_filter(hu.clip(-150, 100), 0.6) > FAT_BELOW_HU
    return planar.opened(dense & (height_mm < -SKIN_MM), _THINNEST_MUSCLE_MM / 2 / PIXEL_MM)
