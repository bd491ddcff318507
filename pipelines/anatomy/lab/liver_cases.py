"""Training patches for the coarse and the fine liver network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning import augmentation
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel, scaled
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Labelled
from dicomnode.sdk.grid import Array, Grid
from pipelines.anatomy.lab.datasets import LIVER_COLLECTIONS, Scan, other_body_parts, scans
from pipelines.anatomy.lab.tumours import plant


@dataclass(frozen=True)
class Prepared:
    """A scan on the network's grid."""

    grid: Grid
    image: Array
    liver: Array
    """The share of each voxel that is liver."""
    organs: Array | None
    """The number of each voxel's output, where other organs are labelled."""
    points: Array
    """Voxels on which patches are centred."""
    liver_hu: float


def prepare(scan: Scan | Labelled, spec: Spec) -> Prepared:
    """Resample a labelled scan."""
    source, masks = scan.image(), scan.masks()
    grid = Grid.axial(source.grid.bounds_lps, spec.spacing_mm)
    image, liver = source.on(grid, window=spec.window).array, masks["liver"].share_on(grid)
    organs = None
    if "spleen" in masks:
        organs = np.zeros(grid.shape, np.float32)
        for number, name in enumerate(spec.outputs[1:], start=1):
            organs[masks[name].share_on(grid) > 0.4] = number
    inside = liver > 0.5
    return Prepared(
        grid, image, liver, organs, np.argwhere(inside), float(np.median(image[inside]))
    )


def vary(
    rng: Generator, case: Prepared, image: Array, liver: Array, spec: Spec, noise_hu: float
) -> Array:
    """A patch as it might look with tumours, in another contrast phase and on another scanner."""
    low, _ = spec.window
    inside = np.flatnonzero(liver > 0.5)
    if inside.size and rng.random() < 0.45:
        for _ in range(rng.integers(1, 4)):
            centre = np.array(np.unravel_index(rng.choice(inside), liver.shape))
            diameter_mm = float(np.exp(rng.uniform(np.log(20), np.log(140))))
            plant(rng, image, liver, spec.spacing_mm, centre, diameter_mm, case.liver_hu)
    if rng.random() < 0.25:  # a fatty liver, or one that contrast has not reached yet
        gain = (rng.uniform(0, 80) - low) / (case.liver_hu - low)
        image = low + (image - low) * (1 + (gain - 1) * ndimage.uniform_filter(liver, 3))
    elif rng.random() < 0.25:  # no contrast: soft tissues close up, and bone stays white
        top = rng.uniform(55, 85)
        image = np.interp(image, (low, 35, 150, 160), (low, 35, top, 160)).astype(np.float32)
    image = augmentation.tone_curve(rng, image, spec.window, 10)
    return augmentation.other_scanner(rng, image, spec.spacing_mm, low, noise_hu)


class CoarseCases:
    """Most of the abdomen at once, with scans of other body parts mixed in."""

    patch = (48, 64, 64)

    def __init__(self, data: Path, spec: Spec) -> None:
        self._spec = spec
        self._livers = [prepare(scan, spec) for scan in scans(data, "train", *LIVER_COLLECTIONS)]
        self._others = [
            part for scan in other_body_parts(data) for part in _liver_free_parts(scan, spec)
        ]
        self._validation = [
            (scan.image(), scan.masks()["liver"])
            for scan in scans(data, "validation", *LIVER_COLLECTIONS)
        ]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        spec, low = self._spec, self._spec.window[0]
        cases = self._others if rng.random() < 0.08 else self._livers
        case = cases[rng.integers(len(cases))]
        middle = np.array(case.grid.shape) / 2
        centre = (rng.choice(case.points) + middle) / 2 + rng.normal(0, (7, 4, 5))
        warp = augmentation.Warp(
            rng, case.grid.shape, spec.spacing_mm, centre, self.patch, bend_mm=9
        )
        image, liver = warp(case.image), warp(case.liver)
        targets = np.full((len(spec.outputs), *self.patch), IGNORE, np.float32)
        targets[0] = liver
        if case.organs is not None:
            organs = warp(case.organs, nearest=True)
            targets[1:] = organs == np.arange(1, len(spec.outputs))[:, None, None, None]
            if rng.random() < 0.35:  # each organ enhances in its own time
                gains = np.r_[1, rng.uniform(0.45, 1.15, len(spec.outputs) - 1)].astype(np.float32)
                image = low + (image - low) * gains[organs.astype(int)]
        elif not liver.any():
            targets[1:3] = 0
        image = vary(rng, case, image, liver, spec, noise_hu=7)
        seen = augmentation.shorter_scan(rng, warp.inside) if rng.random() < 0.25 else warp.inside
        inputs = scaled(np.where(seen, image, low), spec.window)
        return inputs[None], np.where(seen, targets, np.float32(IGNORE))

    def validate(self, model: TrainedModel) -> float:
        scores = [dice(model.segment(image).largest(), truth) for image, truth in self._validation]
        return float(np.mean(scores))


def _liver_free_parts(scan: Scan, spec: Spec) -> list[Prepared]:
    source, parts = scan.image(), []
    for bounds in scan.liver_free_bounds(source.grid):
        grid = Grid.axial(bounds, spec.spacing_mm)
        image = source.on(grid, window=spec.window).array
        parts.append(
            Prepared(grid, image, np.zeros_like(image), None, np.argwhere(image > 0), 60.0)
        )
    return parts
