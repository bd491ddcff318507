"""The liver on CT: found at 5 mm over the whole scan, then outlined at 2 mm where it lies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from dicomnode.sdk import Array, Grid, Mask, Model, Volume
from pipelines.anatomy import MODELS, planar

LIVER_MODELS = {name: MODELS / name for name in ("liver_coarse", "liver")}
_MARGIN_MM = 20.0
_SURE_LOGIT, _UNSURE_LOGIT = 4.0, 1.75
# Mirrored; prone taken for supine; feet first for head first; and both.
_MISTAKES = ((-1, 1, 1), (-1, -1, 1), (-1, 1, -1), (1, -1, -1))


@dataclass(frozen=True)
class Survey:
    """What the coarse network sees."""

    logits: Mapping[str, Volume]
    """For liver, spleen, kidneys, aorta, portal_vein and stomach."""
    liver: Mask
    """On the coarse grid."""

    @cached_property
    def doubt(self) -> float:
        """See `doubt_of`. About 0.2."""
        return doubt_of(self.logits["liver"].array, self.liver.array)


def survey(ct: Volume, coarse: Model) -> Survey:
    """Look for the liver and its neighbours in a whole scan."""
    logits = coarse.predict(ct)
    return Survey(logits, logits["liver"].above(0).largest())


def other_ways_round(ct: Volume, coarse: Model) -> Iterator[Survey]:
    """Surveys of the scan as it would lie had its header been wrong in each common way."""
    grid = coarse.grid_over(ct.grid)
    small = ct.on(grid, window=coarse.window, outside=coarse.window[0])
    for signs in _MISTAKES:
        turned = replace(grid, origin_lps=grid.origin_lps * signs, steps_lps=grid.steps_lps * signs)
        yield survey(Volume(small.array, turned), coarse)


def prior_channel(logit: Array) -> Array:
    """The coarse answer as the fine network takes it."""
    return np.clip(logit / _SURE_LOGIT, -1, 1)


def refine(ct: Volume, found: Survey, fine: Model) -> Volume:
    """The logit above the threshold: positive in one piece, which has no enclosed hole."""
    grid = fine.grid_over(ct.grid, found.liver.bounds_lps(_MARGIN_MM))
    prior = prior_channel(found.logits["liver"].on(grid).array)
    logit = fine.logits([fine.read(ct, grid), prior], grid)["liver"].array
    logit -= special.logit(fine.threshold)
    return in_one_piece(logit, grid)


def in_one_piece(logit: Array, grid: Grid) -> Volume:
    """A liver's logit, changed to be positive in its largest piece alone, and all through it."""
    # A tumour that the networks take for something else still lies within the liver.
    body = planar.filled(Mask.from_array(logit > 0, grid).largest().full())
    sure = np.where(body, _SURE_LOGIT, -_SURE_LOGIT)
    return Volume(np.where(body == (logit > 0), logit, sure).astype(np.float32), grid)


def doubt_of(logit: Array, liver: Array) -> float:
    """The voxels that may or may not be liver, as a share of those that are."""
    return int(np.count_nonzero(np.abs(logit) < _UNSURE_LOGIT)) / max(int(liver.sum()), 1)
