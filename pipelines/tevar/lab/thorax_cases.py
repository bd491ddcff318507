"""Training patches for the 3D U-Net that outlines the aorta, its branches and bone."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.augmentation import Warp, other_scanner
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel, scaled
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Labelled
from dicomnode.learning.site_cases import SiteCases, View
from dicomnode.sdk import Array, Grid, Mask
from pipelines.anatomy.lab.datasets import scans
from pipelines.tevar.lab.arches import VARIANTS, angiogram
from pipelines.tevar.lab.chests import STEP_MM, Chest, chests

_PATCH = (48, 64, 48)
_SPACING_MM = (STEP_MM,) * 3
_ARCHES_A_CHEST, _ABDOMENS = 24, 14
_NOT_SCORED = 255


@dataclass(frozen=True)
class _Scene:
    hu: Array
    targets: Array
    """Aorta, branches and bone, in hundredths."""
    places: list[Array]
    """Indices in the aorta, and near the top of it."""

    @classmethod
    def of(cls, hu: Array, *shares: Array | None) -> "_Scene":
        unknown = np.full(hu.shape, _NOT_SCORED)
        targets = np.array([unknown if s is None else s * 100 for s in shares], np.uint8)
        inside = np.argwhere(targets[0] > 50)[::20]
        return cls(
            hu.astype(np.int16), targets, [inside, inside[inside[:, 0] > inside[:, 0].max() - 10]]
        )


class ThoraxCases:
    """Simulated CTAs, the one real CTA with labels, unenhanced chests, and abdomens."""

    def __init__(self, data: Path, spec: Spec) -> None:
        rng, self._window = np.random.default_rng(0), spec.window
        every = chests(data, "train")
        plain = [chest for chest in every if chest.branches is None]
        self._groups = [
            [_simulated(rng, chest, n) for chest in plain for n in range(_ARCHES_A_CHEST)],
            [
                _dosed(rng, chest)
                for chest in every
                if chest.branches is not None
                for _ in range(12)
            ],
            [_Scene.of(chest.ct.array, chest.aorta, None, chest.bone) for chest in plain],
            [],
        ]
        for scan in scans(data, "train", "organs_ct")[:_ABDOMENS]:
            image = scan.image()
            grid = Grid.axial(image.grid.bounds_lps, _SPACING_MM)
            aorta = scan.masks()["aorta"].share_on(grid)
            self._groups[-1].append(_Scene.of(image.on(grid).array, aorta, 0 * aorta, None))
        self._held = [
            angiogram(rng, chest.name, chest.ct, chest.bone, variant)
            for chest in chests(data, "validation")
            for variant in VARIANTS[:2]
        ]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        """The CT, and the three targets."""
        group = self._groups[rng.choice(4, p=(0.55, 0.23, 0.12, 0.1))]
        scene, kind = group[rng.integers(len(group))], rng.choice(3, p=(0.35, 0.45, 0.2))
        centre = rng.uniform(0, scene.hu.shape)
        if kind < 2:
            centre = rng.choice(scene.places[kind]) + rng.normal((4 * kind, 0, 0), 9)
        low = np.clip(np.round(centre) - 56, 0, None).astype(int)
        box = tuple(slice(first, first + 112) for first in low)
        hu = scene.hu[box].astype(np.float32)
        warp = Warp(rng, hu.shape, _SPACING_MM, centre - low, _PATCH, zoom=0.18, bend_mm=9)
        targets = warp(scene.targets[:, *box].astype(np.float32))
        targets = np.where(targets > 100.5, IGNORE, targets / 100) * warp.inside
        image = other_scanner(
            rng, warp(hu) * np.float32(rng.uniform(0.85, 1.2)), _SPACING_MM, -1000, 30
        )
        return scaled(np.where(warp.inside, image, -1000), self._window)[None], targets

    def validate(self, model: TrainedModel) -> float:
        """The mean Dice of aorta and branches, on CTAs simulated in the validation chest."""
        scores = []
        for case in self._held:
            found = model.predict(case.ct)
            for name, share in (("aorta", case.aorta), ("branches", case.branches)):
                true = Mask.from_array(share > 0.5, case.ct.grid)
                scores.append(dice(found[name].above(0, on=case.ct.grid), true))
        return float(np.mean(scores))


def _site_views(case: Labelled, model: TrainedModel) -> list[View]:
    ct, masks = case.image(), case.masks()
    grid = model.grid_over(ct.grid)
    names = {"aorta": "aorta", "branches": "branch", "bone": "bone"}
    shares = {own: masks[name].share_on(grid) for own, name in names.items() if name in masks}
    return [View(grid, [model.read(ct, grid)], shares)]


thorax_site_cases = partial(SiteCases, patch=_PATCH, views=_site_views)


def _simulated(rng: Generator, chest: Chest, number: int) -> _Scene:
    case = angiogram(rng, chest.name, chest.ct, chest.bone, VARIANTS[number % 5 % 4])
    hu = ndimage.gaussian_filter(case.ct.array, rng.uniform(0.25, 0.6))
    return _Scene.of(hu, case.aorta, case.branches, chest.bone)


def _dosed(rng: Generator, chest: Chest) -> _Scene:
    """A real CTA with more or less contrast, and more or less of it outside the aorta."""
    assert chest.branches is not None
    arterial = ndimage.gaussian_filter(chest.aorta + chest.branches, 1.0).clip(0, 0.5) * 2
    gain = rng.uniform(0.35, 1.3) * (arterial + (1 - arterial) * rng.uniform(0.5, 1.15))
    contrast = np.clip(chest.ct.array - 50, 0, None) * ~ndimage.maximum_filter(chest.bone, 3)
    return _Scene.of(
        chest.ct.array + contrast * (gain - 1), chest.aorta, chest.branches, chest.bone
    )
