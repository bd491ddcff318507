"""Training shapes for the Couinaud network."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.imaging.nifti import read_nifti
from dicomnode.learning.augmentation import Warp, smooth_noise
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Labelled, Site
from dicomnode.sdk import Array, Mask
from pipelines.anatomy.couinaud import NUMERALS, grid_around, segments_of, shape_channels
from pipelines.anatomy.lab.datasets import Scan, labelled

SEGMENTS = tuple(f"segment_{n}" for n in range(1, len(NUMERALS) + 1))
_PATCH = (40, 40, 48)


def true_segments(scan: Scan | Labelled) -> dict[str, Mask]:
    """The labelled segments of a `liver_ct` case, or of a site's."""
    if isinstance(scan, Labelled):
        masks = scan.masks()
        return {numeral: masks[name] for numeral, name in zip(NUMERALS, SEGMENTS, strict=True)}
    labels = read_nifti(scan.folder / "couinaud.nii.gz")
    return {
        n: Mask.from_array(labels.array == v, labels.grid) for v, n in enumerate(NUMERALS, start=1)
    }


class CouinaudCases:
    """Implements `Cases`."""

    def __init__(self, data: Path | Site, spec: Spec) -> None:
        self._spec = spec
        self._shapes = []
        for scan in labelled(data, "train", "liver_ct"):
            liver = scan.masks()["liver"]
            grid = grid_around(liver)
            shares = np.stack(
                [part.share_on(grid, outside=0) for part in true_segments(scan).values()]
            )
            self._shapes.append((liver.share_on(grid, outside=0), shares))
        self._validation = [
            (s.masks()["liver"], true_segments(s)) for s in labelled(data, "validation", "liver_ct")
        ]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        liver, shares = self._shapes[rng.integers(len(self._shapes))]
        centre = np.array(liver.shape) / 2 + rng.normal(0, 1, 3)
        warp = Warp(
            rng, liver.shape, self._spec.spacing_mm, centre, _PATCH, degrees=(12, 8, 8), bend_mm=11
        )
        # A mask from a network or from thick MR slices is rounder, and has lost its fissures.
        rounded = ndimage.gaussian_filter(warp(liver), rng.uniform(0, 0.9))
        rough = rounded + smooth_noise(rng, _PATCH, (4, 4, 4)) * rng.uniform(0, 0.1) * (
            rounded > 0.05
        )
        seen = np.clip((rough - 0.5) * rng.uniform(1, 1.8) + 0.5, 0, 1).astype(np.float32)
        parts = np.stack([warp(share) for share in shares])
        total = parts.sum(axis=0)
        return np.stack(shape_channels(seen)), np.where(
            total > 0.2, parts / np.maximum(total, 0.2), IGNORE
        )

    def validate(self, model: TrainedModel) -> float:
        scores = [
            dice(part, truth[numeral])
            for liver, truth in self._validation
            for numeral, part in segments_of(liver, model).split(liver).items()
        ]
        return float(np.mean(scores))
