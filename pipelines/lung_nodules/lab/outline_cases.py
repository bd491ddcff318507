"""Training cubes for RUNet: one nodule each, off centre and at a misjudged size."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning.augmentation import turned_grid
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.sdk import Array, Grid, Triple
from pipelines.anatomy.lab.scenes import Host, Scene, any_way
from pipelines.lung_nodules.lab.sources import Patch, Sources, draw_size, patch_dice
from pipelines.lung_nodules.views import OUTLINE_VIEW, View, with_size


def cube_around(
    rng: Generator, centre_lps: Array, size_mm: float, view: View, is_ct: bool
) -> tuple[Grid, Triple]:
    """A turned cube, off centre and at a misjudged size, and its nominal spacing."""
    spacing = view.spacing_mm(size_mm * np.exp(rng.uniform(-0.35, 0.3)), is_ct)
    centre = centre_lps + _off_centre_mm(rng, size_mm)
    return turned_grid(centre, (view.side,) * 3, spacing, any_way(rng, 0.18)), spacing


def around_real(rng: Generator, patch: Patch, view: View) -> Scene:
    """A real nodule where it grew."""
    return patch.scene(*cube_around(rng, patch.centre_lps, patch.size_mm, view, True))


def around_pasted(
    rng: Generator, sources: Sources, host: Host, view: View, is_ct: bool, blank: bool = False
) -> Scene:
    """A nodule pasted into a chest, or a blank pasted the same way."""
    size_mm = draw_size(rng, is_ct, 25 if blank else 90)
    spacing = view.spacing_mm(size_mm * np.exp(rng.uniform(-0.35, 0.3)), is_ct)
    centre = host.somewhere(rng, anywhere=0.5, pleura=0.25, vessel=0.25)
    off_mm, turn = _off_centre_mm(rng, size_mm), any_way(rng, 0.18)
    grid = turned_grid(centre + off_mm, (view.side,) * 3, spacing, turn)
    scene = host.scene(grid, spacing, sources.contrast(rng, is_ct))
    stamp, turn = (
        sources.stamps.blank(rng) if blank else sources.stamps.draw(rng, size_mm, not is_ct)
    )
    scene.paste(stamp, grid.to_index(centre), turn)
    return scene


def _off_centre_mm(rng: Generator, size_mm: float) -> Array:
    """How far a candidate may lie from a nodule's centre."""
    return np.asarray(rng.uniform(-1, 1, 3) * (1 + 0.17 * size_mm))


class OutlineCases:
    """Implements `Cases`. It is validated on real nodules alone."""

    def __init__(self, data: Path, _: Spec) -> None:
        self._train, self._validation = Sources(data, "train"), Sources(data, "validation")

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        sources, lot = self._train, rng.random()
        if lot < 0.5:
            return _example(rng, around_real(rng, sources.patch(rng), OUTLINE_VIEW))
        return _example(
            rng, around_pasted(rng, sources, sources.host(rng), OUTLINE_VIEW, lot < 0.78)
        )

    def validate(self, model: TrainedModel) -> float:
        def score(patch: Patch) -> float:
            return patch_dice(
                model, lambda rng: _example(rng, around_real(rng, patch, OUTLINE_VIEW)), 4
            )

        return float(np.mean([score(patch) for patch in self._validation.patches]))


def _example(rng: Generator, scene: Scene) -> tuple[Array, Array]:
    inputs = np.array(with_size(scene.channels(rng), scene.spacing_mm))
    return inputs, np.where(scene.label < -0.05, IGNORE, np.clip(3 * scene.label - 1, 0, 1))[None]
