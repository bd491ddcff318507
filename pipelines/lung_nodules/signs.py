"""Section 2.6's signs: lobulation and spiculation on LIDC's scale, and pleural indentation."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from dicomnode.sdk import Array
from pipelines.lung_nodules.surroundings import REACH_MM, Surroundings

RATED = ("lobulation", "spiculation")
CALIBRATION = Path(__file__).parent / "models" / "signs" / "calibration.json"
_STRAND_OPACITY = 0.22


def features_of(around: Surroundings) -> Array:
    """A constant, how far from an ellipsoid and from convex, and strands in the lung.

    Size goes with the ratings too, but would give a large smooth mass a high score.
    """
    points = np.argwhere(around.inside)
    centred = points - points.mean(axis=0)
    spread = np.cov(centred.T, bias=True) + np.eye(3) / 12
    # The second moments of a solid ellipsoid are a fifth of its half-axes squared.
    uneven = np.mean((centred @ np.linalg.inv(spread) * centred).sum(axis=1) > 5)
    rim = np.argwhere(around.inside & ~ndimage.binary_erosion(around.inside))
    corners = np.vstack([rim + side * axis for axis in np.eye(3) for side in (-0.5, 0.5)])
    hollow = 1 - len(points) / ConvexHull(corners).volume
    lung = ~ndimage.maximum_filter(around.wall, 5)
    strands = np.clip(around.opacity - ndimage.minimum_filter(around.opacity, (1, 5, 5)), 0, 0.5)
    near, far = (
        strands[lung & (around.away_mm > low) & (around.away_mm < high)]
        for low, high in ((3, 7), (10, 16))
    )
    excess = float(near.mean() - far.mean()) if near.size and far.size else 0.0
    return np.array([1, uneven, hollow, excess])


@functools.cache
def _shipped() -> dict[str, list[float]]:
    weights: dict[str, list[float]] = json.loads(CALIBRATION.read_bytes())
    return weights


def ratings_of(
    features: Array, weights: Mapping[str, Sequence[float]] | None = None
) -> dict[str, float]:
    """Each of `RATED`, from 1 (none) to 5 (marked)."""
    weights = weights or _shipped()
    return {sign: float(np.clip(features @ weights[sign], 1, 5)) for sign in RATED}


def indents_pleura(around: Surroundings) -> bool | None:
    """Whether an unbroken strand joins the nodule to the pleura. None if it lies against it."""
    pleura = around.wall & ~ndimage.minimum_filter(around.wall, 3) & (around.away_mm < REACH_MM)
    if not pleura.any():
        return False
    if around.away_mm[pleura].min() < 4:
        return None
    ends, middle = np.argwhere(pleura), np.argwhere(around.inside).mean(axis=0)
    paths = middle + np.linspace(0, 1, 48)[:, None, None] * (ends - middle)
    filled = np.maximum(around.opacity, around.inside)
    along = ndimage.map_coordinates(filled, np.moveaxis(paths, -1, 0), order=1)
    return bool(along.min(axis=0).max() > _STRAND_OPACITY)
