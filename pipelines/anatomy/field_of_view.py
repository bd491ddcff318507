"""Where a scan ends: at its first and last slice, its sides, and its reconstruction circle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, Volume


@dataclass(frozen=True)
class FieldOfView:
    """Of one scan. Keep it for all of the scan's findings, since it reads many slices."""

    scan: Volume

    @cached_property
    def _unseen(self) -> Array:
        """Outside the circle, a pixel has one value in every slice, whatever the padding tag."""
        some = self.scan.array[:: max(len(self.scan.array) // 24, 1)]
        return np.asarray((some.max(axis=0) == some.min(axis=0)) & (some[0] <= -1000))

    @cached_property
    def clearance_mm(self) -> Volume:
        """One slice that stands for all: the distance to the edge."""
        unseen, grid = self._unseen, self.scan.grid
        rows, columns = np.indices(unseen.shape) - (np.array(unseen.shape)[:, None, None] - 1) / 2
        # Within the circle, what never varies is air without noise.
        seen = ~(unseen & (np.hypot(rows, columns) > 0.48 * max(unseen.shape)))
        distance = ndimage.distance_transform_edt(np.pad(seen, 1), grid.spacing_mm[1:])
        return Volume(distance[None, 1:-1, 1:-1], grid)

    @cached_property
    def _at_edge(self) -> Array:
        beside = ndimage.maximum_filter(self._unseen, 3, mode="constant", cval=True)
        reach = max(round(2 / self.scan.grid.spacing_mm[2]), 1)  # an outline stops short of air
        return np.asarray(ndimage.maximum_filter(self._unseen, 2 * reach + 1) | beside)

    def cut_face_mm2(self, mask: Mask) -> float:
        """The area over which a mask on the scan's grid meets any of its edges."""
        touching = np.count_nonzero(mask.array[:, self._at_edge[mask.box[1:]]], axis=1)
        sides = touching @ mask.grid.slab_mm[mask.box[0]] * mask.grid.spacing_mm[2]
        return mask.end_faces_mm2() + float(sides)
