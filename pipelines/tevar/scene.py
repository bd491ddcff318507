"""The CT as an X-ray without contrast would show it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy import planar
from pipelines.tevar.camera import Pose, Screen
from pipelines.tevar.drr import Caster

_AROUND_ARCH_MM = np.array([[-230.0, -190.0, -270.0], [230.0, 190.0, 160.0]])
_STEP_MM = 1.5
_SPINE_MM = (35.0, 65.0)
"""From the middle of a vertebra: what moves with it wholly, and not at all."""
_BLOOD_HU, _METAL_HU = 60.0, 1600.0
_SOFT_SHARE = 0.3
"""Soft tissue counts for less than it absorbs, since it moves with the breath and the heart."""


@dataclass(frozen=True)
class Scene:
    """What is compared with the X-ray, and where in the CT it can be trusted."""

    density: Volume
    arch_lps: Array
    dome_mm: float
    """The level of the top of the diaphragm."""
    spine_lps: Array
    _casters: dict[float, Caster] = field(default_factory=dict)

    @classmethod
    def of(cls, ct: Volume, bone: Mask, arch_lps: Array) -> "Scene":
        """The upper chest."""
        grid = Grid.axial(np.clip(arch_lps + _AROUND_ARCH_MM, *ct.grid.bounds_lps), (_STEP_MM,) * 3)
        hu = ct.on(grid, window=(-1000, _METAL_HU), outside=-1000).array
        near_bone = bone.grown(2).share_on(grid, outside=0)
        density = (np.minimum(hu, _BLOOD_HU) + 1000) * _SOFT_SHARE
        density += np.maximum(hu - _BLOOD_HU, 0) * near_bone
        coarse = Grid.axial(grid.bounds_lps, (4.5, 4.5, 4.5))
        levels = coarse.to_lps([(n, 0, 0) for n in range(coarse.shape[0])])[:, 2]
        dome_mm = _dome_mm(Volume(hu, grid).on(coarse).array, levels, arch_lps[2])
        spine = _spine(bone.share_on(coarse, outside=0), coarse, arch_lps)
        return cls(Volume(density / 1000, grid), arch_lps, dome_mm, spine)

    def cast(self, pose: Pose, screen: Screen) -> Array:
        """See `Caster.cast`. Coarse pictures are made from a coarser copy."""
        step_mm = _STEP_MM if screen.pixel_mm[0] < 1.9 else 2.0 if screen.pixel_mm[0] < 3 else 3.5
        if step_mm not in self._casters:
            grid = Grid.axial(self.density.grid.bounds_lps, (step_mm,) * 3)
            self._casters[step_mm] = Caster(
                self.density if step_mm == _STEP_MM else self.density.on(grid)
            )
        return self._casters[step_mm].cast(pose, screen)

    @cached_property
    def spine(self) -> Caster:
        """Of the vertebrae alone, and what lies against them."""
        near = np.array(
            [self.spine_lps.min(axis=0) - _SPINE_MM[1], self.spine_lps.max(axis=0) + _SPINE_MM[1]]
        )
        box = self.density.grid.box_around(near)
        grid = self.density.grid.crop(box)
        centres = grid.to_index(self.spine_lps)
        rows, columns = (
            np.arange(grid.shape[n])
            - np.interp(range(grid.shape[0]), centres[:, 0], centres[:, n])[:, None]
            for n in (1, 2)
        )
        away_mm = np.hypot(rows[:, :, None], columns[:, None]) * _STEP_MM
        return Caster(Volume(self.density.array[box] * np.interp(away_mm, _SPINE_MM, (1, 0)), grid))

    def trusted(self, pose: Pose, screen: Screen) -> Array:
        """The pixels whose rays pass through the CT, and above the diaphragm."""
        right, down = (mm[..., None] / pose.source_mm for mm in screen.offsets_mm)
        ways = pose.axes[2] + right * pose.axes[0] + down * pose.axes[1]
        depth_mm = (self.arch_lps - pose.source_lps) @ pose.axes[2]
        middle, rise = pose.source_lps + ways * depth_mm, np.abs(ways[..., 2]) * 70
        low, high = self.density.grid.bounds_lps
        inside = ((middle > low + 8) & (middle < high - 8)).all(axis=-1)
        lowest_mm = max(self.dome_mm + 10, low[2] + 6)
        return np.asarray(
            inside & (middle[..., 2] + rise < high[2] - 6) & (middle[..., 2] - rise / 2 > lowest_mm)
        )


def _dome_mm(hu: Array, levels_mm: Array, arch_mm: float) -> float:
    """The highest level under the arch at which the lungs have lost a quarter of their area."""
    air = (planar.each_slice(planar.filled, hu > -400) & (hu < -400)).sum(axis=(1, 2))
    widest = int(np.where(levels_mm < arch_mm, air, 0).argmax())
    shrunk = np.flatnonzero(air[:widest] < 0.75 * air[widest])
    return min(float(levels_mm[shrunk[-1]]), arch_mm - 90) if len(shrunk) else -np.inf


def _spine(bone: Array, grid: Grid, arch_lps: Array) -> Array:
    """In each slice, the largest mass of bone behind the arch and near the middle."""
    places = grid.centres_lps()[0]
    near = (np.abs(places[..., 0] - arch_lps[0]) < 75) & (places[..., 1] > arch_lps[1] - 30)
    mass = ndimage.gaussian_filter(bone, (4, 3.5, 3.5)) * near
    rows, columns = np.unravel_index(mass.reshape(len(mass), -1).argmax(axis=1), mass.shape[1:])
    at = np.c_[np.arange(len(mass)), rows, columns].astype(float)
    return grid.to_lps(ndimage.gaussian_filter1d(at, 2, axis=0, mode="nearest"))
