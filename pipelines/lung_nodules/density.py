"""What a nodule is made of on CT: its texture, its solid part and its calcium."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, long_axis_of
from pipelines.lung_nodules.surroundings import Surroundings

Texture = Literal["solid", "part-solid", "ground-glass", "indeterminate"]
# Training nodules that were rated solid lie above this range, and ground-glass ones below it.
_UNSURE_FULLNESS = (0.72, 0.87)
_SOLID_HU, _CALCIUM_HU = -280.0, 200.0
_OWN_REACH_MM, _THIN_RIM_MM = 3.0, 1.8
_BALL = ndimage.generate_binary_structure(3, 2)


@dataclass(frozen=True)
class Density:
    """`solid_mm` is the long axis of the largest solid part of a part-solid nodule."""

    texture: Texture
    solid_mm: float | None
    has_calcium: bool


def density_of(around: Surroundings, slice_mm: float) -> Density:
    """A small nodule shares its voxels with lung, so fixed HU alone would call it ground-glass."""
    calcium, cavity = _has_calcium(around), _cavity(around)
    full = _fullness(around, np.maximum(around.opacity, cavity), slice_mm)
    # Opening takes away the small vessels that run through ground glass.
    dense = ndimage.binary_opening(((around.hu > _SOLID_HU) | cavity) & ~around.wall, _BALL)
    parts = Mask.from_array(dense, around.grid).components(around.nodule)
    beyond_mm = ndimage.distance_transform_edt(~(dense & around.inside), around.step_mm)
    thin_rim = parts and np.mean(beyond_mm[around.inside] <= _THIN_RIM_MM) > 0.85
    if full >= _UNSURE_FULLNESS[1] or thin_rim:
        return Density("solid", None, calcium)
    if not parts:
        return Density(
            "ground-glass" if full < _UNSURE_FULLNESS[0] else "indeterminate", None, calcium
        )
    core = max(parts, key=lambda part: (part & around.nodule).volume_ml)
    if not _is_own(around, core):
        return Density("indeterminate", None, calcium)
    return Density("part-solid", long_axis_of(core & around.nodule).value, calcium)


def _fullness(around: Surroundings, opacity: Array, slice_mm: float) -> float:
    """The nodule's opacity, over what a solid one of its shape would show through such slices."""
    blur_mm = np.array([np.hypot(1.2, slice_mm / 2.4), 1.2, 1.2])
    expected = ndimage.gaussian_filter(around.share, blur_mm / around.step_mm)[around.inside]
    return float(np.minimum(opacity[around.inside], 1.1) @ expected / (expected @ expected))


def _cavity(around: Surroundings) -> Array:
    """What a dense wall encloses in each slice, if it is as dark as air."""
    wall = (around.opacity > 0.45) & (around.away_mm <= _THIN_RIM_MM)
    in_plane = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]
    holes = ndimage.binary_fill_holes(wall, in_plane) & ~wall
    if not holes.any() or np.percentile(around.opacity[holes], 30) > 0.15:
        return np.zeros(holes.shape, bool)
    return np.asarray(ndimage.binary_dilation(holes, iterations=2) & around.inside)


def _has_calcium(around: Surroundings) -> bool:
    """Noise and sharp kernels lift the inside of an edge as far as they lower the lung outside."""
    smooth = ndimage.gaussian_filter(around.hu, 0.4 / around.step_mm)
    near = (around.away_mm > 0) & (around.away_mm < 4 * around.step_mm)
    ring = ndimage.gaussian_filter(around.sampled_hu, 0.6 / around.step_mm)[near]
    overshoot_hu = 2 * max(around.lung_hu - float(np.percentile(ring, 3)), 0)
    dense = Mask.from_array(smooth > _CALCIUM_HU + overshoot_hu, around.grid)
    parts = dense.components(around.nodule, least_ml=0.002)
    return any(_is_own(around, part) for part in parts)


def _is_own(around: Surroundings, part: Mask) -> bool:
    """What goes on outside the nodule is a vessel or a rib."""
    return bool(around.away_mm[part.box][part.array].max() <= _OWN_REACH_MM * around.step_mm)
