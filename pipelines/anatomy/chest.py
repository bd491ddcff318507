"""A CT or MR scan as the lung networks take it: one channel for each, the other left empty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicomnode.learning.inference import scaled
from dicomnode.sdk import Array, Grid, Volume
from pipelines.anatomy.field_of_view import FieldOfView

CHANNELS = ("ct", "mr")
WINDOW_HU = (-1000.0, 400.0)
TISSUE_HU = 30.0
_ROOT_WINDOW = (0.0, 1.25)


def channels(values: Array, is_ct: bool) -> list[Array]:
    """For HU, or for MR signal over `bright_level`, whose root is taken to lift dark lesions."""
    empty = np.full(values.shape, -1, np.float32)
    if is_ct:
        return [scaled(values, WINDOW_HU), empty]
    return [empty, scaled(np.sqrt(np.maximum(values, 0)), _ROOT_WINDOW)]


def bright_level(signal: Array) -> float:
    """The signal of an MR scan's bright tissue, however much air is in view."""
    sample = signal[:, ::2, ::2]
    return max(float(np.percentile(sample[sample >= sample.mean()], 97)), 1e-6)


@dataclass(frozen=True)
class Chest:
    """A scan that may show lungs."""

    volume: Volume

    @property
    def is_ct(self) -> bool:
        """Else it is MR."""
        return str(self.volume.acquisition["Modality"]).upper() == "CT"

    @cached_property
    def slice_mm(self) -> float:
        """The coarsest of the slices' thickness, their distance and their pixels."""
        grid, stated = self.volume.grid, self.volume.acquisition.get("SliceThickness")
        thickness = stated if isinstance(stated, int | float) else 0.0
        return max(grid.coarsest_mm, thickness)

    @cached_property
    def view(self) -> FieldOfView:
        """Where the scan ends."""
        return FieldOfView(self.volume)

    @cached_property
    def _level(self) -> float:
        return 1.0 if self.is_ct else bright_level(self.volume.array)

    def read(self, grid: Grid, air_beyond: bool = False) -> list[Array]:
        """The channels on a grid. Beyond the scan lies air, or else its edge is repeated."""
        window = (-1500.0, 1500.0) if self.is_ct else (0.0, np.inf)
        air = WINDOW_HU[0] if self.is_ct else 0.0
        values = self.volume.on(grid, window=window, outside=air if air_beyond else None).array
        return channels(values / self._level, self.is_ct)
