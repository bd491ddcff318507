"""Patches from a site's scans, for any network that outlines structures on one grid."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from dicomnode.errors import UsageError
from dicomnode.learning.augmentation import Warp
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.site import Labelled, Site, naming
from dicomnode.sdk.grid import Array, Grid, triple

_POINTS = 500
_EMPTY = -1.0


@dataclass(frozen=True)
class View:
    """A scan, or part of one, as the network takes it."""

    grid: Grid
    channels: Sequence[Array]
    shares: Mapping[str, Array]
    """By output, how much of each voxel its label fills. An output may be left out."""


Views = Callable[[Labelled, TrainedModel], Iterable[View]]


def whole_scan(case: Labelled, model: TrainedModel) -> list[View]:
    """For a network with one input, whose outputs are named as the labels are."""
    image, masks = case.image(), case.masks()
    grid = model.grid_over(image.grid)
    shares = {name: masks[name].share_on(grid) for name in model.spec.outputs if name in masks}
    return [View(grid, [model.read(image, grid)], shares)]


class _Scene:
    """An output without a label keeps the answer that the model gave before it was tuned."""

    def __init__(self, view: View, model: TrainedModel) -> None:
        self.grid, self.inputs = view.grid, np.stack(view.channels, dtype=np.float32)
        logits = model.logits(view.channels, view.grid)
        self.labelled = {name: list(logits).index(name) for name in view.shares}
        self.targets = np.stack(
            [
                view.shares[n] if n in view.shares else special.expit(logits[n].array)
                for n in logits
            ],
            dtype=np.float32,
        )
        true = {name: share > 0.5 for name, share in view.shares.items()}
        wrong = [mask != (logits[name].array > 0) for name, mask in true.items()]
        seen = self.inputs.max(axis=0) > _EMPTY
        self.places = [_spread(where) for where in (*true.values(), *wrong, seen) if where.any()]


def _scenes(case: Labelled, model: TrainedModel, views: Views) -> list[_Scene]:
    with naming(case.name):
        return [_Scene(view, model) for view in views(case, model)]


def _spread(where: Array) -> Array:
    """Some of its voxels, among which a small part counts for more than its size."""
    parts, _ = ndimage.label(where)
    points = np.argwhere(where)
    weights = np.bincount(parts.ravel())[parts[where]] ** -0.7
    return np.random.default_rng(0).choice(points, _POINTS, p=weights / weights.sum())


class SiteCases:
    """Implements `Cases`. Patches lie on the labels, where the model is wrong, or anywhere."""

    def __init__(
        self,
        site: Site,
        model: TrainedModel,
        *,
        patch: tuple[int, int, int],
        views: Views = whole_scan,
        targets: Callable[[Generator, Array], Array] = lambda _, shares: shares,
    ) -> None:
        self._patch, self._targets = patch, targets
        self._train, self._validation = (
            [scene for case in cases for scene in _scenes(case, model, views)]
            for cases in (site.train, site.validation)
        )
        check_both(
            self._train, self._validation, "a scan that this model reads, with a label in it"
        )

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        scene = self._train[rng.integers(len(self._train))]
        centre = rng.choice(scene.places[rng.integers(len(scene.places))])
        centre = centre + rng.uniform(-0.3, 0.3, 3) * self._patch
        spacing_mm = triple(scene.grid.spacing_mm)
        warp = Warp(rng, scene.grid.shape, spacing_mm, centre, self._patch, bend_mm=spacing_mm[1])
        inputs = warp(scene.inputs)
        signal = np.where(warp.inside, inputs - _EMPTY, 0) * rng.uniform(0.94, 1.06)
        signal *= 1 + rng.uniform(0, 0.02) * rng.standard_normal(inputs.shape, np.float32)
        targets = self._targets(rng, warp(scene.targets))
        return np.minimum(signal + _EMPTY, max(inputs.max(), 1)), np.where(
            warp.inside, targets, IGNORE
        )

    def validate(self, model: TrainedModel) -> float:
        """The Dice of each labelled output over all the validation scans, averaged."""
        counts: dict[str, Array] = {}
        for scene in self._validation:
            logits = model.logits(list(scene.inputs), scene.grid)
            for name, number in scene.labelled.items():
                found, true = logits[name].array > 0, scene.targets[number] > 0.5
                own = np.array([2 * (found & true).sum(), found.sum() + true.sum()])
                counts[name] = counts.get(name, 0) + own
        return float(np.mean([shared / both if both else 1.0 for shared, both in counts.values()]))


def check_both(train: Sequence[object], validation: Sequence[object], what: str) -> None:
    """Refuse cases that give nothing to learn from, or nothing to validate on."""
    for name, some in (("training", train), ("validation", validation)):
        if not some:
            raise UsageError(
                f"No {name} case has {what}. Add one, or choose the cases in splits.json."
            )
