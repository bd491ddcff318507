"""Section 2.2: a U-Net proposes candidates, and a classifier removes the false ones."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from dicomnode.sdk import Array, Grid, Model, Volume
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import Lungs
from pipelines.lung_nodules.views import (
    CLASSIFIER_VIEW,
    MIRRORS,
    from_all_sides,
    size_of,
    with_size,
)

_MARGIN_MM, _BESIDE_LUNG_MM = 12.0, 7.0
_LEAST_MASS_ML = 6.0
# Set on the validation chest, so that even odds fall at one or two false findings a scan.
_UNET_WEIGHT, _CLASSIFIER_WEIGHT = 0.125, 0.5
_CT_OFFSET, _MR_OFFSET = 2.7, 1.9


@dataclass(frozen=True)
class Candidate:
    """Where a nodule may be."""

    centre_lps: Array
    size_mm: float
    logit: float

    @property
    def confidence(self) -> float:
        """From 0 to 1. It ranks findings, and is not a calibrated probability."""
        return float(special.expit(self.logit))


def search_grid(chest: Chest, lungs: Lungs, model: Model) -> Grid:
    """The U-Net's grid over the lungs."""
    bounds = chest.volume.grid.bounds_lps + np.array([[-_MARGIN_MM], [_MARGIN_MM]])
    within = np.clip(lungs.both.bounds_lps(_MARGIN_MM), *bounds)
    return Grid.axial(within, model.grid_over(chest.volume.grid).spacing_mm)


def propose(chest: Chest, lungs: Lungs, model: Model) -> list[Candidate]:
    """The U-Net's candidates, and masses too large for it, which the lung network sees whole."""
    grid = search_grid(chest, lungs, model)
    image = chest.read(grid)[not chest.is_ct]
    # What is false is seldom false in each mirror image.
    looks = (np.flip(model.logits([np.flip(image, a)], grid)["nodule"].array, a) for a in MIRRORS)
    logit = Volume(functools.reduce(np.add, looks) / len(MIRRORS), grid)
    found = [
        *peaks(logit, float(special.logit(model.threshold))),
        *peaks(lungs.logits["mass"], 0, _LEAST_MASS_ML),
    ]
    return [one for one in found if _is_in_lung(one, chest, lungs)]


def peaks(logit: Volume, above: float, least_ml: float = 0.0) -> list[Candidate]:
    """One candidate for each connected part above a logit."""
    return [
        Candidate(np.array(part.centroid_lps), size_of(part), float(logit.values(part).max()))
        for part in logit.above(above).components(least_ml=least_ml)
    ]


def judge(chest: Chest, candidates: Sequence[Candidate], classifier: Model) -> list[Candidate]:
    """The same candidates, with the classifier's view weighed in."""
    judged, offset = [], _CT_OFFSET if chest.is_ct else _MR_OFFSET
    for one in candidates:
        grid = CLASSIFIER_VIEW.grid(one.centre_lps, one.size_mm, chest.is_ct)
        cube = with_size(chest.read(grid), grid.spacing_mm)
        verdict = from_all_sides(classifier, cube).item()
        logit = _UNET_WEIGHT * one.logit + _CLASSIFIER_WEIGHT * float(verdict) - offset
        judged.append(replace(one, logit=logit))
    return judged


def _is_in_lung(candidate: Candidate, chest: Chest, lungs: Lungs) -> bool:
    scan, point = chest.volume.grid, Grid.regular((1, 1, 1), candidate.centre_lps, np.eye(3))
    index = scan.to_index(candidate.centre_lps)
    in_scan = ((index > -0.5) & (index < np.array(scan.shape) - 0.5)).all()
    return bool(in_scan and lungs.outside_mm.on(point).array.item() < _BESIDE_LUNG_MM)
