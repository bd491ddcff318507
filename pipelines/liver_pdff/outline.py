"""The liver and its falciform ligament, from whichever image sets there are."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Model, Volume

SETS = ("water", "fat", "in_phase", "opposed_phase", "fat_fraction", "r2star")
"""The network's channels."""
ABSENT = -1.0
_FULL_SCALE = {"fat_fraction": 100.0, "r2star": 400.0}
_UNSURE_LOGIT = 1.75


def channel(name: str, values: Array, seen: Array) -> Array:
    """One image set as the network takes it. No signal stays well above `ABSENT`.

    The root spreads the dark end, in which a lean liver's fat image differs from lung.
    """
    full = _FULL_SCALE.get(name) or float(np.percentile(values[seen][::7], 98)) or 1.0
    level = np.sqrt(np.clip(values * np.float32(1 / full), 0, 1.5))
    return np.where(seen, 2.2 * level - np.float32(0.6), np.float32(ABSENT))


@dataclass(frozen=True)
class Outline:
    """What the network sees, as logits on its own grid."""

    liver: Volume
    """Positive in one piece, which has no enclosed hole."""
    left: Volume
    """Positive in segments II and III, so the ligament lies where it changes sign."""
    doubt: float
    """The voxels that may or may not be liver, as a share of those that are."""

    def liver_on(self, grid: Grid) -> Mask:
        """The liver on a scan's own grid."""
        return self.liver.above(0, on=grid).largest()

    def left_of(self, liver: Mask) -> Mask:
        """The part of a liver, or of a slice of it, that lies left of the ligament."""
        side = self.left.on(liver.grid.crop(liver.box)).array
        return Mask.from_array(liver.array & (side > 0), liver.grid, liver.box).largest()


def outline(sets: Mapping[str, Volume], model: Model) -> Outline:
    """Run the V-Net on some of the six sets, with the fat fraction in percent and R2* in 1/s."""
    grid = model.grid_over(next(iter(sets.values())).grid)
    channels = dict.fromkeys(SETS, np.full(grid.shape, ABSENT, np.float32))
    for name, volume in sets.items():
        values = volume.on(grid, window=(0, 1.5 * _FULL_SCALE.get(name, np.inf)), outside=-1).array
        channels[name] = channel(name, values, values >= 0)
    logits = model.logits(list(channels.values()), grid)
    logit = logits["liver"].array
    body = ndimage.binary_fill_holes(Mask.from_array(logit > 0, grid).largest().full())
    doubt = np.count_nonzero(np.abs(logit) < _UNSURE_LOGIT) / max(int(body.sum()), 1)
    whole = np.where(body == (logit > 0), logit, np.where(body, 4, -4)).astype(np.float32)
    return Outline(Volume(whole, grid), logits["left_of_ligament"], float(doubt))


def unmoved_by_a_swap(sets: Mapping[str, Volume]) -> dict[str, Volume]:
    """The sets in forms that stay the same if fat and water change places; none if all do."""
    if not ("fat_fraction" in sets or {"water", "fat"} <= sets.keys()):
        return {}
    grid, arrays = next(iter(sets.values())).grid, {n: v.array for n, v in sets.items()}
    water, fat = arrays.pop("water", None), arrays.pop("fat", None)
    if water is not None and fat is not None:
        arrays = {"in_phase": water + fat, "opposed_phase": np.abs(water - fat), **arrays}
    if "fat_fraction" in arrays:
        arrays["fat_fraction"] = 50 - np.abs(arrays["fat_fraction"] - 50)
    return {name: Volume(array, grid) for name, array in arrays.items()}
