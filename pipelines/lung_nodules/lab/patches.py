"""The outline and the signs on real nodules, with those stages called directly."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from dicomnode.learning.lab import Split
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Mask, Volume, long_axis_of
from dicomnode.worker.models import load_model
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.lab.rows import Row
from pipelines.lung_nodules import signs
from pipelines.lung_nodules.density import density_of
from pipelines.lung_nodules.lab.sources import Patch
from pipelines.lung_nodules.outlining import outline
from pipelines.lung_nodules.surroundings import Surroundings

Outlined = Sequence[tuple[Patch, Mask]]
_FIRST_GUESS_MM = 15.0
PATCH_SLICE_MM = 2.0
"""The patches were resampled from slices of 1 to 3 mm, and don't say which."""


def outlined(data: Path, split: Split, folder: Path) -> Outlined:
    """Each patch as a model outlines it, told no size and a point 2 to 5 mm off its centre."""
    rng, model, found = np.random.default_rng(0), load_model(folder), []
    for patch in map(Patch, scans(data, split, "nodule_patches")):
        way = rng.standard_normal(3)
        start = patch.centre_lps + way / np.linalg.norm(way) * rng.uniform(2, 5)
        chest = Chest(Volume(patch.ct.array, patch.ct.grid, {"Modality": "CT"}))
        found.append((patch, outline(chest, start, _FIRST_GUESS_MM, model).mask))
    return found


def agreement(found: Outlined) -> Row:
    """Over the nodules that three or four radiologists marked. No outline is wrong by all of it."""
    pairs = [(mask, patch.nodule) for patch, mask in found if patch.is_sure]
    errors = [(long_axis_of(m).value if m else 0) - long_axis_of(truth).value for m, truth in pairs]
    ratios = [mask.volume_ml / truth.volume_ml for mask, truth in pairs]
    return {
        "nodules": len(pairs),
        "dice": float(np.mean([dice(*pair) for pair in pairs])),
        "median_diameter_error_mm": float(np.median(np.abs(errors))),
        "median_volume_bias_percent": float(100 * np.median(ratios) - 100),
    }


def sign_rows(found: Outlined, ratings: Mapping[str, Mapping[str, float]]) -> list[Row]:
    """Spearman's correlation of each score with the mean rating, beside that of size alone."""
    some = [(patch, signs.features_of(Surroundings.of(patch.ct, m))) for patch, m in found if m]
    rows, volumes_ml = [], [mask.volume_ml for _, mask in found if mask]
    for sign in signs.RATED:
        rated = [ratings[patch.name][sign] for patch, _ in some]
        scores = [signs.ratings_of(features)[sign] for _, features in some]
        rows.append(
            {
                "sign": sign,
                "nodules": len(some),
                "rank_correlation": float(stats.spearmanr(scores, rated).statistic),
                "of_size_alone": float(stats.spearmanr(volumes_ml, rated).statistic),
                "mean_error": float(np.mean(np.abs(np.subtract(scores, rated)))),
            }
        )
    return rows


def texture_rows(found: Outlined, ratings: Mapping[str, Mapping[str, float]]) -> list[Row]:
    """Ours, for each class of the mean rating: 1 is ground-glass, 3 part-solid and 5 solid."""
    names = ("ground-glass", "part-solid", "solid")
    counts = {rated: dict.fromkeys((*names, "indeterminate"), 0) for rated in names}
    for patch, mask in found:
        if mask:
            rated = names[int(np.digitize(ratings[patch.name]["texture"], (7 / 3, 11 / 3)))]
            counts[rated][density_of(Surroundings.of(patch.ct, mask), PATCH_SLICE_MM).texture] += 1
    return [{"radiologists": rated} | ours for rated, ours in counts.items()]
