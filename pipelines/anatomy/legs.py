"""Each leg in a CT: its layers from skin to bone, and which leg it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask
from pipelines.anatomy import planar
from pipelines.anatomy.femur import Shaft, shafts_in
from pipelines.anatomy.tissues import BONE_FROM_HU, PIXEL_MM, SKIN_MM, Tissues

RIGHT, LEFT = -1, 1
"""The sign of LPS x towards each side."""
_NEIGHBOURS_MM = 8.0
_FEMORAL_MM2, _WIDEST_ARTERY_MM = 20.0, 14.0
_BRIDGED_MM = 20.0
_CROSS = ndimage.generate_binary_structure(2, 1)


@dataclass(frozen=True)
class Artery:
    """Its attenuation, its section, and how far to the left of the femur it lies."""

    hu: float
    area_mm2: float
    leftward_mm: float


@dataclass(frozen=True)
class Leg:
    """One leg, with its half of the pelvis, on the grid of `Tissues`."""

    tissues: Tissues
    shaft: Shaft
    territory: Array
    """The part of the grid that is nearer to this femur than to the other."""
    compartment: Mask
    """All that lies under the deep fascia."""
    in_pair: int | None
    """`RIGHT` or `LEFT`, where both femora are in view."""

    @cached_property
    def fascia(self) -> planar.Surface:
        """The deep fascia: stretched over the muscles, and across the clefts between them."""
        grid = self.compartment.grid
        box = grid.widened(self.compartment.box, (0, 30, 30))
        return planar.Surface.around(self.compartment.within(box), grid.crop(box))

    @cached_property
    def bone(self) -> Mask:
        """Its share of `Tissues.bone`."""
        return self.tissues.bone & Mask.from_array(self.territory, self.compartment.grid)

    @property
    def thick_bone(self) -> Mask:
        """What no artery of the leg is wide enough to be."""
        radius_px = _WIDEST_ARTERY_MM / 2 / PIXEL_MM
        thick = planar.each_slice(lambda dense: planar.opened(dense, radius_px), self.bone.array)
        return Mask.from_array(thick, self.bone.grid, self.bone.box)

    @property
    def muscle(self) -> Mask:
        """The muscles."""
        flesh = Mask.from_array(self.tissues.flesh, self.compartment.grid)
        return (self.compartment & flesh) - self.bone

    @property
    def fat(self) -> Mask:
        """The subcutaneous fat."""
        under_skin = (self.tissues.skin.height.array < -SKIN_MM) & self.territory
        return Mask.from_array(under_skin, self.compartment.grid) - self.compartment

    @cached_property
    def artery(self) -> Artery:
        """The brightest vessel beside the shaft."""
        ct, box = self.tissues.ct, self.compartment.box
        grid, found = ct.grid.crop(box), []
        for centre in self.shaft.centres_lps:
            k, _, column = np.round(grid.to_index(centre)).astype(int)
            hu = ct.array[box][k]
            bone = planar.sizes(planar.filled(hu > 2 * BONE_FROM_HU)) * PIXEL_MM**2 > 160
            free = self.compartment.array[k] & ~ndimage.maximum_filter(bone, 7)
            # Eroded, so that a fleck of calcium does not pass for contrast.
            cores = ndimage.grey_erosion(hu, footprint=_CROSS)
            at = np.unravel_index(np.where(free, cores, -1000).argmax(), free.shape)
            area_mm2 = planar.sizes(hu > (hu[at] + 50) / 2)[at] * PIXEL_MM**2
            found.append(((cores[at] + hu[at]) / 2, area_mm2, (at[1] - column) * PIXEL_MM))
        levels, areas_mm2, leftward_mm = np.array(found).T
        bright = levels >= (level := float(np.percentile(levels, 65)))
        return Artery(
            level, float(np.median(areas_mm2[bright])), float(np.median(leftward_mm[bright]))
        )

    @cached_property
    def side(self) -> int | None:
        """`RIGHT` or `LEFT`; for a lone leg, None unless its signs settle it.

        The femoral artery and the other leg lie medially. So, less surely, do most of the muscle
        and the scanner's axis.
        """
        if self.in_pair:
            return self.in_pair
        levels, (low, high) = self.tissues.levels_mm, self.shaft.span_mm
        beside = (levels >= low) & (levels <= high)
        leftward_mm = self.tissues.columns_mm - self.shaft.at(levels[beside])[:, :1]
        own = self.compartment.full()[beside]
        other = (self.tissues.flesh[beside] & ~own).sum(axis=1)
        # Where the femoral artery is blocked, the brightest vessel may be a lateral branch.
        is_femoral = self.artery.hu > 150 and self.artery.area_mm2 > _FEMORAL_MM2
        others_mm = (leftward_mm * other).sum() / max(other.sum(), 0.05 * own.sum())
        muscle_mm = np.average(leftward_mm, weights=own.sum(axis=1))
        sure = _sign(-self.artery.leftward_mm * is_femoral, 12), _sign(-others_mm, 40)
        hints = _sign(-muscle_mm, 6) + _sign(self.shaft.centres_lps[:, 0].mean(), 30)
        return None if sure[0] * sure[1] < 0 else _sign(2 * sum(sure) + hints, 1) or None


def _sign(value: float, least: float) -> int:
    return int(np.sign(value)) if abs(value) > least else 0


def legs_in(tissues: Tissues) -> list[Leg]:
    """Each leg whose femur is in view, the right one first."""
    shafts, grid = shafts_in(tissues), tissues.ct.grid
    axes = [grid.to_index(shaft.at(tissues.levels_mm)) for shaft in shafts]
    sides = (RIGHT, LEFT) if len(shafts) == 2 else (None,) * len(shafts)
    legs = []
    for shaft, axis, side in zip(shafts, axes, sides, strict=True):
        territory = np.ones(grid.shape, bool)
        if side:
            middle = (axes[0][:, 2] + axes[1][:, 2]) / 2
            territory &= side * (np.arange(grid.shape[2]) - middle[:, None, None]) > 0
        own = Mask.from_array(tissues.flesh & territory, grid)
        inside = planar.each_slice(_under_fascia, own.array, (axis - own.corner)[own.box[0]])
        inside &= tissues.body[own.box]
        legs.append(Leg(tissues, shaft, territory, Mask.from_array(inside, grid, own.box), side))
    return legs


def _under_fascia(flesh: Array, femur: Array) -> Array:
    """The muscles that hang together around the femur, wrapped."""
    if not flesh.any():
        return flesh
    groups, _ = ndimage.label(planar.depth(~flesh) * PIXEL_MM <= _NEIGHBOURS_MM)
    rows, columns = np.nonzero(flesh)
    nearest = np.hypot(rows - femur[1], columns - femur[2]).argmin()
    own = flesh & (groups == groups[rows[nearest], columns[nearest]])
    return planar.closed(own, _BRIDGED_MM / PIXEL_MM)
