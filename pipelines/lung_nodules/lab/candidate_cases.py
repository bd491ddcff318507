"""Training patches for the two networks that propose candidates."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.augmentation import turned_grid
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.sdk import Array
from pipelines.anatomy.lab.scenes import Scene, any_way
from pipelines.lung_nodules.lab.sources import Sources, draw_size, patch_dice

_VOXELS_SCORED = 120


def patch_shape(spec: Spec) -> tuple[int, int, int]:
    """For CT, or for MR."""
    return (24, 40, 40) if spec.inputs == ("ct",) else (24, 48, 48)


class CandidateCases:
    """Implements `Cases`, for CT or for MR."""

    def __init__(self, data: Path, spec: Spec) -> None:
        self._spacing_mm, self._is_ct = spec.spacing_mm, spec.inputs == ("ct",)
        self._shape = patch_shape(spec)
        self._train, self._validation = Sources(data, "train"), Sources(data, "validation")

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        return self._sample(rng, self._train)

    def validate(self, model: TrainedModel) -> float:
        return patch_dice(model, lambda rng: self._sample(rng, self._validation), 150)

    def _sample(self, rng: Generator, sources: Sources) -> tuple[Array, Array]:
        if self._is_ct and rng.random() < 0.3:
            patch = sources.patch(rng)
            centre = patch.centre_lps + rng.uniform(-13, 13, 3)
            grid = turned_grid(centre, self._shape, self._spacing_mm, any_way(rng, 0.2))
            scene = patch.scene(grid, self._spacing_mm)
        else:
            host = sources.host(rng)
            centre = host.somewhere(
                rng, anywhere=0.2, pleura=0.2, vessel=0.2, hilum=0.3, outside=0.1
            )
            grid = turned_grid(centre, self._shape, self._spacing_mm, any_way(rng, 0.22))
            scene = host.scene(grid, self._spacing_mm, sources.contrast(rng, self._is_ct))
            self._fill(rng, scene, sources)
        return scene.channels(rng)[not self._is_ct][None], target_of(rng, scene.label)[None]

    def _fill(self, rng: Generator, scene: Scene, sources: Sources) -> None:
        lung = scene.lung > 0.7
        dense = scene.image > (-600 if self._is_ct else np.percentile(scene.image, 60))
        pleura = lung & ndimage.maximum_filter(scene.lung < 0.3, 3)
        choices = [np.argwhere(where) for where in (lung, lung, lung & dense, pleura)]
        if min(map(len, choices)) < 10:
            return
        for _ in range(rng.integers(4)):
            nodule = sources.stamps.draw(rng, draw_size(rng, self._is_ct, 45), not self._is_ct)
            for stamp, turn in (nodule, sources.stamps.blank(rng)):
                places = choices[rng.integers(len(choices))]
                scene.paste(
                    stamp, places[rng.integers(len(places))] + rng.uniform(-0.5, 0.5, 3), turn
                )


def target_of(rng: Generator, label: Array) -> Array:
    """Nodules without their rims. A large one is scored at no more voxels than a middling one."""
    inside = label > 0.35
    unknown = (label < -0.05) | ndimage.binary_dilation(label > 0.15)
    parts, _ = ndimage.label(inside)
    kept = rng.random(label.shape, np.float32) * np.bincount(parts.ravel())[parts] < _VOXELS_SCORED
    return np.where(inside & kept, 1, np.where(unknown, IGNORE, 0))
