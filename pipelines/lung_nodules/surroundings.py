"""A nodule on CT with the lung around it, on cubic voxels, so that scanners can be compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy.chest import TISSUE_HU
from pipelines.lung_nodules.views import size_of

REACH_MM = 20.0
_USUAL_LUNG_HU, _MOST_UNDERCUT_HU = -850.0, 90.0


@dataclass(frozen=True)
class Surroundings:
    """Arrays on one grid."""

    sampled_hu: Array
    share: Array
    """How much of each voxel the nodule fills."""
    grid: Grid

    @classmethod
    def of(cls, ct: Volume, nodule: Mask) -> "Surroundings":
        """The box that reaches `REACH_MM` beyond a nodule."""
        step = max(1.0, size_of(nodule) / 35)
        grid = Grid.axial(nodule.bounds_lps(REACH_MM), (step, step, step))
        return cls(ct.on(grid, window=(-1500, 2000)).array, nodule.share_on(grid, outside=0), grid)

    @property
    def step_mm(self) -> float:
        """The side of a voxel."""
        return self.grid.spacing_mm[0]

    @cached_property
    def inside(self) -> Array:
        """The nodule."""
        return np.asarray(self.share >= self.share.max() / 2)

    @cached_property
    def away_mm(self) -> Array:
        """The distance to the nodule."""
        return np.asarray(ndimage.distance_transform_edt(~self.inside, self.step_mm))

    @cached_property
    def hu(self) -> Array:
        """As a soft kernel shows it: smoothed until noise and ringing no longer undercut lung."""
        near = (self.away_mm > 0) & (self.away_mm < 6 * self.step_mm)
        for blur_mm in (0.5, 0.7, 0.9, 1.1, 1.4):
            hu = ndimage.gaussian_filter(
                self.sampled_hu, np.array([0.5, blur_mm, blur_mm]) / self.step_mm
            )
            if np.percentile(hu[near], 1) > self.lung_hu - _MOST_UNDERCUT_HU:
                break
        return np.asarray(hu)

    @cached_property
    def nodule(self) -> Mask:
        """`inside`, as a mask."""
        return Mask.from_array(self.inside, self.grid)

    @cached_property
    def lung_hu(self) -> float:
        """The attenuation of this patient's lung."""
        smooth = ndimage.uniform_filter(self.sampled_hu, 3)
        aerated = smooth[(smooth < -600) & (smooth > -1100) & ~self.inside]
        return float(np.median(aerated)) if aerated.size else _USUAL_LUNG_HU

    @cached_property
    def opacity(self) -> Array:
        """0 in lung and 1 in soft tissue."""
        return np.asarray((self.hu - self.lung_hu) / (TISSUE_HU - self.lung_hu))

    @cached_property
    def wall(self) -> Array:
        """Tissue too thick for a vessel of the outer lung: the chest wall or the mediastinum."""
        dense = (self.opacity > 0.5) & (self.away_mm > self.step_mm)
        side = 2 * round(4 / self.step_mm) + 1
        return np.asarray(
            ndimage.maximum_filter(ndimage.minimum_filter(dense, side), side + 2) & dense
        )
