"""The liver and its falciform ligament, from whichever image sets there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Model, Volume
from pipelines.anatomy.couinaud import Segments
from pipelines.anatomy.liver import doubt_of, in_one_piece
from pipelines.liver_pdff.maps import Maps

SETS = ("water", "fat", "in_phase", "opposed_phase", "fat_fraction", "r2star")
"""The network's channels."""
ABSENT = -1.0
_FULL_SCALE = {"fat_fraction": 100.0, "r2star": 400.0}
_LIKENESS_LOGIT = 1.0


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

    def left_of(self, liver: Mask, segments: Segments | None) -> Mask:
        """The part of a liver left of the ligament. Segments, from its shape, get an equal say."""
        grid = liver.grid.crop(liver.box)
        side = self.left.on(grid).array
        if segments:
            logits = {name: logit.array for name, logit in segments.logits.items()}
            left = np.maximum(logits.pop("II"), logits.pop("III"))
            lead = replace(
                segments.logits["II"], array=left - np.max(list(logits.values()), axis=0)
            )
            side += lead.on(grid).array / 2
        return Mask.from_array(liver.array & (side > 0), liver.grid, liver.box).largest()


def channels_of(sets: Mapping[str, Volume], grid: Grid) -> dict[str, Array]:
    """All six channels for some of the sets, with the fat fraction in percent and R2* in 1/s."""
    channels = dict.fromkeys(SETS, np.full(grid.shape, ABSENT, np.float32))
    for name, volume in sets.items():
        values = volume.on(grid, window=(0, 1.5 * _FULL_SCALE.get(name, np.inf)), outside=-1).array
        channels[name] = channel(name, values, values >= 0)
    return channels


def looks_at(maps: Maps) -> list[dict[str, Volume]]:
    """The sets to outline. A swapped patch looks like body fat, so the first may leave it out."""
    # A ratio of two images adds nothing to them, and the network has not learnt it.
    sets = {
        n: maps.volume(n) for n in maps.sets if (n, maps.source) != ("fat_fraction", "two_point")
    }
    return [some for some in (sets, unmoved_by_a_swap(sets)) if some]


def outline(sets: Mapping[str, Volume], model: Model) -> Outline:
    """Run the V-Net on some of the six sets."""
    grid = model.grid_over(next(iter(sets.values())).grid)
    channels = channels_of(sets, grid)
    logits = model.logits(list(channels.values()), grid)
    logit = logits["liver"].array
    liver = in_one_piece(_weighed_by_looks(logit, [channels[name] for name in sets], grid), grid)
    return Outline(liver, logits["left_of_ligament"], doubt_of(logit, liver.array > 0))


def _weighed_by_looks(logit: Array, channels: Sequence[Array], grid: Grid) -> Array:
    """The logit, raised where a voxel looks like this liver's core and lowered where it does not.

    The network leans on shape, since most of what it learnt from has one set, and a noisy one.
    """
    near = Mask.from_array(logit > -_LIKENESS_LOGIT, grid).largest()
    core = ndimage.binary_erosion((logit[near.box] > 2) & near.array) if near else near.array
    if core.sum() < 100:
        return logit
    squares = np.zeros(core.shape, np.float32)
    for values in (one[near.box] for one in channels):
        off = values - np.median(values[core])
        plain = (core & (np.abs(off) < 4.5 * np.median(np.abs(off[core])) + 0.05)).astype(
            np.float32
        )
        # Less the shading of the coils, which varies over some 25 mm.
        off -= ndimage.gaussian_filter(off * plain, 6) / (ndimage.gaussian_filter(plain, 6) + 0.003)
        squares += (off / (1.48 * np.median(np.abs(off[core])) + 0.03)) ** 2
    weighed = logit.copy()
    # By the most liver-like neighbour, since a voxel on the edge is partly something else.
    unlike = ndimage.grey_erosion(
        np.sqrt(squares / len(channels)), footprint=ndimage.generate_binary_structure(3, 1)
    )
    weighed[near.box] += _LIKENESS_LOGIT - 2 * np.clip(unlike - 1, 0, 4)
    return weighed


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
