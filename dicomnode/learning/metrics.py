"""How well masks agree."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from dicomnode.sdk.volume import Mask

FOUND_AT_DICE = 0.2


def dice(found: Mask, truth: Mask) -> float:
    """Twice the overlap over the summed volumes; 1 when both are empty."""
    total = found.volume_ml + truth.volume_ml
    return 2 * (found & truth).volume_ml / total if total else 1.0


def overlap_figures(found: Mask, truth: Mask) -> dict[str, float]:
    """Dice, Jaccard, sensitivity, voxel accuracy and AUC, for a truth that is not empty.

    A mask is one point of a ROC curve, so its AUC is the mean of sensitivity and specificity
    (Taha and Hanbury's definition).
    """
    hit, claimed, true = (int(mask.array.sum()) for mask in (found & truth, found, truth))
    voxels = int(np.prod(truth.grid.shape))
    return {
        "dice": dice(found, truth),
        "jaccard": hit / (claimed + true - hit),
        "sensitivity": hit / true,
        "accuracy": 1 - (claimed + true - 2 * hit) / voxels,
        "auc": (hit / true + 1 - (claimed - hit) / (voxels - true)) / 2,
    }


def average_hausdorff_mm(found: Mask, truth: Mask) -> float:
    """The mean distance from one mask's voxels to the other mask, averaged over both directions."""
    means = [
        KDTree(to.points_lps, balanced_tree=False).query((start - to).points_lps)[0].sum()
        / np.count_nonzero(start.array)
        for start, to in ((found, truth), (truth, found))
    ]
    return float(np.mean(means))


def matches(found: list[Mask], truth: list[Mask]) -> dict[int, int]:
    """For each true object that was found, the index of its finding, matched one to one."""
    scores = np.array([[dice(f, t) for f in found] for t in truth]).reshape(len(truth), len(found))
    good = scores >= FOUND_AT_DICE
    rows, columns = linear_sum_assignment(good * (1 + scores), maximize=True)
    return {int(t): int(f) for t, f in zip(rows, columns, strict=True) if good[t, f]}
