"""Section 2.3: RUNet outlines each nodule, in a cube that is fitted to it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Mask, Model, Volume
from pipelines.anatomy.chest import Chest
from pipelines.lung_nodules.views import (
    MIRRORS,
    OUTLINE_VIEW,
    Mirrors,
    from_all_sides,
    size_of,
    with_size,
)

_FITTINGS = 5
_LARGEST_MM, _TRUSTED_MM = 160.0, 120.0


@dataclass(frozen=True)
class Outline:
    """A mask on the scan's grid, empty if RUNet sees no nodule there."""

    mask: Mask
    is_sure: bool = False
    """It lies within RUNet's cube, and is no larger than what RUNet learnt from."""


def outline(chest: Chest, centre_lps: Array, size_mm: float, model: Model) -> Outline:
    """The nodule near a point."""
    for fitting in range(_FITTINGS):
        logit = _logit(chest, centre_lps, size_mm, model, MIRRORS[:1])
        part = _central(logit, size_mm)
        if not part and fitting == 0:  # a cube that lies within a mass shows no edge of it
            size_mm *= 2
            continue
        if not part:
            return Outline(Mask.empty(chest.volume.grid))
        middle, found_mm = part.bounds_lps().mean(axis=0), min(size_of(part), _LARGEST_MM)
        step_mm, wanted_mm = (
            OUTLINE_VIEW.spacing_mm(mm, chest.is_ct)[0] for mm in (size_mm, found_mm)
        )
        fits = abs(wanted_mm / step_mm - 1) < 0.15 and not part.touches_edge()
        centre_lps, size_mm = middle, found_mm
        if fits:
            break
    logit = _logit(chest, centre_lps, size_mm, model, MIRRORS)
    part = _central(logit, size_mm)
    near = ndimage.binary_dilation(part.full(), iterations=2) & ~(logit.above(0) - part).full()
    own = Volume(special.expit(logit.array) * near, logit.grid)
    is_sure = size_of(part) <= _TRUSTED_MM and not part.touches_edge()
    return Outline(own.above(model.threshold, on=chest.volume.grid), is_sure)


def _logit(
    chest: Chest, centre_lps: Array, size_mm: float, model: Model, mirrors: Mirrors
) -> Volume:
    grid = OUTLINE_VIEW.grid(centre_lps, size_mm, chest.is_ct)
    cube = with_size(chest.read(grid), grid.spacing_mm)
    return Volume(from_all_sides(model, cube, mirrors), grid)


def _central(logit: Volume, size_mm: float) -> Mask:
    """The part that has the most voxels within the nodule's supposed reach."""
    grid = logit.grid
    offsets = np.indices(grid.shape) - (OUTLINE_VIEW.side - 1) / 2
    near = np.linalg.norm(offsets, axis=0) * grid.spacing_mm[0] < max(size_mm / 2, 4)
    reach = Mask.from_array(near, grid)
    parts = logit.above(0).components(touching=reach)
    return max(parts, key=lambda part: (part & reach).volume_ml, default=Mask.empty(grid))
