"""Training patches for the lung network: CT and simulated MR, with masses pasted in."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning import augmentation
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Labelled
from dicomnode.learning.site_cases import SiteCases, View
from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lab import chest_mr
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.lab.lung_rules import LEFT, RIGHT
from pipelines.anatomy.lab.scenes import Host, Scene, Stamps, hosts
from pipelines.anatomy.lungs import SIDES

_PATCH = (48, 48, 64)
_MASS_ML = 8
_LUNG_BASES = slice(-16, None)


def _layers(host: Host, spec: Spec) -> Array:
    """Right, left, height in the lung (0 to 1), mass, HU and each tissue, on the network's grid."""
    height = np.zeros(host.grid.shape, np.float32)
    for side in (RIGHT, LEFT):
        if (slices := np.flatnonzero((host.sides == side).any(axis=(1, 2)))).size:
            own = np.interp(np.arange(len(height)), slices[[0, -1]], (0, 1))[:, None, None]
            height += own * (host.sides == side)
    grid = Grid.axial(host.grid.bounds_lps, spec.spacing_mm)
    mass = sum(m.share_on(grid, outside=0) for m in host.nodules.components(least_ml=_MASS_ML))
    fine = [host.sides == RIGHT, host.sides == LEFT, height, host.hu, *host.tissues]
    right, left, height, *rest = (Volume(array, host.grid).on(grid).array for array in fine)
    height /= np.maximum(right + left, 0.01)
    return np.array([right, left, height, mass + np.zeros_like(right), *rest], np.float32)


class LungCases:
    """Implements `Cases`. Other body parts teach it what is not a lung."""

    def __init__(self, data: Path, spec: Spec) -> None:
        self._spec, self._stamps = spec, Stamps(data, "train", made=60)
        self._chests = [_layers(host, spec) for host in hosts(data, "train")]
        self._others = []
        for scan in scans(data, "train", "limb_ct", "aorta_ct"):
            layers = _layers(Host(scan), spec)
            if layers[0].any():
                self._chests.append(layers)
                self._others.append(layers[:, : np.nonzero(layers[:2])[1].min()].copy())
            else:  # the rule does not label the bases of lungs at the top of an abdomen
                abdomen = scan.folder.parent.name == "aorta_ct"
                self._others.append(layers[:, : _LUNG_BASES.start].copy() if abdomen else layers)
        self._validation = hosts(data, "validation")

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        spacing = self._spec.spacing_mm
        pool = self._chests if rng.random() < 0.85 else self._others
        layers = pool[rng.integers(len(pool))]
        shape, lungs = layers.shape[1:], np.argwhere(layers[0] + layers[1] > 0.5)
        centre = lungs.mean(axis=0) if len(lungs) else np.array(shape) / 2
        centre = centre + rng.uniform(-1, 1, 3) * (26, 10, 12)
        warp = augmentation.Warp(rng, shape, spacing, centre, _PATCH, zoom=0.2, bend_mm=12)
        contrast, image = None, layers[4]
        if rng.random() < 0.6:
            contrast = chest_mr.draw_contrast(rng, chest_mr.WEIGHTINGS[rng.integers(3)], 0.15)
            image = np.einsum("t,tzyx->zyx", contrast.signals, layers[5:])
        right, left, height, mass, image = warp(np.concatenate([layers[:4], image[None]]))
        scene = Scene(image, right + left, mass, spacing, contrast)
        places = np.argwhere(scene.lung > 0.6)
        for _ in range(rng.integers(4) if len(places) else 0):
            stamp, turn = self._stamps.draw(rng, rng.uniform(25, 95), solid=True)
            scene.paste(stamp, places[rng.integers(len(places))].astype(float), turn)
        seen = _field_of_view(rng, warp.inside)
        lung = scene.lung > 0.5
        zones = [np.where(lung, zone, IGNORE) for zone in (height > 2 / 3, height < 1 / 3)]
        targets = np.array([right, left, *zones, scene.label]).clip(max=1)
        return np.where(seen, scene.channels(rng), -1), np.where(seen, targets, IGNORE)

    def validate(self, model: TrainedModel) -> float:
        scores = []
        for host in self._validation:
            grid, rng = model.grid_over(host.grid), np.random.default_rng(0)
            for contrast in (None, *(chest_mr.draw_contrast(rng, w) for w in chest_mr.WEIGHTINGS)):
                logits = model.logits(
                    host.scene(grid, grid.spacing_mm, contrast).channels(rng), grid
                )
                for name, side in (("right", RIGHT), ("left", LEFT)):
                    truth = Mask.from_array(host.sides == side, host.grid)
                    scores.append(dice(logits[name].above(0, on=host.grid), truth))
        return float(np.mean(scores))


def _site_views(case: Labelled, model: TrainedModel) -> list[View]:
    chest, masks = Chest(case.image()), case.masks()
    grid = model.grid_over(chest.volume.grid)
    shares: dict[str, Array] = {side: masks[f"{side}_lung"].share_on(grid) for side in SIDES}
    return [View(grid, chest.read(grid, air_beyond=True), shares)]


lung_site_cases = partial(SiteCases, patch=_PATCH, views=_site_views)


def _field_of_view(rng: Generator, inside: Array) -> Array:
    """Some scans are short, and some are narrow, as of the heart or the spine."""
    seen = inside
    for axis, share in enumerate((0.3, 0.12, 0.2)):
        if rng.random() < share:
            seen = augmentation.shorter_scan(rng, seen.swapaxes(0, axis)).swapaxes(0, axis)
    return seen
