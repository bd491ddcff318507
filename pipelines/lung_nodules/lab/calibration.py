"""Fits the signs to the radiologists' ratings: `python -m` this module with the data folder."""

import json
import sys
from pathlib import Path

import numpy as np

from pipelines.lung_nodules import signs
from pipelines.lung_nodules.lab.patches import outlined
from pipelines.lung_nodules.lab.ratings import mean_ratings
from pipelines.lung_nodules.pipeline import LungNodules
from pipelines.lung_nodules.surroundings import Surroundings

_RIDGE = 10.0


def fit(data: Path) -> dict[str, list[float]]:
    """Ridge regression from the features of RUNet's outlines of the training patches."""
    found = outlined(data, "train", LungNodules.model_folders()["nodule_outline"])
    found = [(patch, mask) for patch, mask in found if mask]
    features = np.array([signs.features_of(Surroundings.of(p.ct, mask)) for p, mask in found])
    ratings, penalty = mean_ratings(data), _RIDGE * np.diag(features.var(axis=0))
    rated = np.array([[ratings[patch.name][sign] for sign in signs.RATED] for patch, _ in found])
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ rated)
    return dict(zip(signs.RATED, weights.T.round(4).tolist(), strict=True))


if __name__ == "__main__":
    signs.CALIBRATION.write_text(json.dumps(fit(Path(sys.argv[1]))) + "\n", encoding="utf-8")
