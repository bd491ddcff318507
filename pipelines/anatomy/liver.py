"""The liver on CT: found at 5 mm over the whole scan, then outlined at 2 mm where it lies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Mask, Model, Volume
from pipelines.anatomy import MODELS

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
        """The voxels that may or may not be liver, as a share of those that are. About 0.2."""
        unsure = np.count_nonzero(np.abs(self.logits["liver"].array) < _UNSURE_LOGIT)
        return int(unsure) / max(int(self.liver.array.sum()), 1)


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
    body = Mask.from_array(logit > 0, grid).largest().full()
    # A tumour that the networks take for something else still lies within the liver.
    outside, _ = ndimage.label(np.pad(~body, 1, constant_values=True))
    body = outside[1:-1, 1:-1, 1:-1] != 1
    return Volume(
        np.where(body == (logit > 0), logit, np.where(body, 1, -1) * _SURE_LOGIT).astype(
            np.float32
        ),
        grid,
    )
