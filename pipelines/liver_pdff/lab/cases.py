"""Training patches for the V-Net: a new patient and scanner for each."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.augmentation import Warp, shorter_scan
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy.lab.datasets import LIVER_COLLECTIONS, other_body_parts, scans
from pipelines.liver_pdff.lab.body import Body, body_of, labelled_body
from pipelines.liver_pdff.lab.scanner import Scanner, image_set, swapped
from pipelines.liver_pdff.lab.tissue import Patient, Tissue, field, tissue_of
from pipelines.liver_pdff.outline import ABSENT, SETS, channel, outline

PATCH = (48, 64, 80)
_ANY_CONTRAST = 0.1
# Which sets a patch has, and how often. The empty one stands for a random choice.
_CHOICES = {
    SETS: 0.12, SETS[:4]: 0.1, SETS[:2]: 0.04, (): 0.16, ("water",): 0.09, ("fat",): 0.23,
    ("in_phase",): 0.1, ("opposed_phase",): 0.07, ("fat_fraction",): 0.06, SETS[4:]: 0.03,
}  # fmt: skip


class DixonCases:
    """Implements `Cases`."""

    def __init__(self, data: Path, spec: Spec) -> None:
        self._spacing_mm = spec.spacing_mm

        def coarse(body: Body, grid: Grid) -> tuple[Body, Grid]:
            target = Grid.axial(grid.bounds_lps, spec.spacing_mm)
            return body.on(grid, target), target

        self._livers, self._validation = (
            [coarse(*labelled_body(scan)) for scan in scans(data, split, *LIVER_COLLECTIONS)]
            for split in ("train", "validation")
        )
        self._others = [
            coarse(*body_of(ct, bounds, {}))
            for scan in other_body_parts(data)
            for ct in [scan.image()]
            for bounds in scan.liver_free_bounds(ct.grid)
        ]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        bodies = self._others if rng.random() < 0.04 else self._livers
        source, grid = bodies[rng.integers(len(bodies))]
        centre = np.array(grid.shape) / 2
        if (points := np.argwhere(source.liver > 0.5)).size:
            centre += (rng.choice(points) - centre) * (0.9, 0.4, 0.5)
        centre += rng.normal(0, (6, 3, 4))
        warp = Warp(rng, grid.shape, self._spacing_mm, centre, PATCH, zoom=0.17, bend_mm=12)
        body = source.warped(warp)
        inside = warp.inside
        if rng.random() < 0.5 and source.liver[-1].max() < 0.5:
            # The top slice is repeated, or the end of the scan would tell where the dome is.
            inside = np.logical_or.accumulate(inside)
        sets, seen = self._scan(rng, body), _coverage(rng, inside)
        absent = np.full(PATCH, ABSENT, np.float32)
        inputs = [channel(name, sets[name], seen) if name in sets else absent for name in SETS]
        left = np.where(body.liver > 0.2, body.left, IGNORE)
        return np.stack(inputs), np.where(seen, np.stack([body.liver, left]), np.float32(IGNORE))

    def validate(self, model: TrainedModel) -> float:
        scores = []
        for number, (body, grid) in enumerate(self._validation * 4):
            sets = self._scan(np.random.default_rng(number), body)
            found = outline({name: Volume(array, grid) for name, array in sets.items()}, model)
            scores.append(dice(found.liver_on(grid), Mask.from_array(body.liver > 0.5, grid)))
        return float(np.mean(scores))

    def _scan(self, rng: Generator, body: Body) -> dict[str, Array]:
        spacing = np.array(self._spacing_mm)
        any_contrast = rng.random() < _ANY_CONTRAST
        names = list(_CHOICES)[rng.choice(len(_CHOICES), p=list(_CHOICES.values()))]
        if any_contrast:
            names = (("water", "in_phase")[rng.integers(2)],)
        names = names or tuple(rng.choice(SETS, rng.integers(1, 6), replace=False).tolist())
        tissue = tissue_of(rng, body, spacing, _patient(rng), any_contrast)
        if any_contrast:
            tissue = replace(tissue, water=tissue.water + tissue.fat * rng.random())
        tissue = _blurred(rng, tissue, spacing)
        if len(names) > 1 and rng.random() < 0.2:
            tissue = swapped(tissue, field(rng, body, spacing, 110) > rng.uniform(-2.5, 1.5))
        scanner = _scanner(rng, body, spacing)
        sets = {name: image_set(rng, name, tissue, scanner) for name in names}
        masked = tissue.water + tissue.fat < rng.uniform(-0.2, 0.2)
        for name in sets.keys() & {"fat_fraction", "r2star"}:
            if name == "fat_fraction" and rng.random() < 0.2:  # a magnitude fit
                sets[name] = 50 - np.abs(sets[name] - 50)
            sets[name][masked] = 0
        return sets


def _patient(rng: Generator) -> Patient:
    iron = rng.uniform(25, 90) if rng.random() < 0.85 else np.exp(rng.uniform(4.5, 7))
    return Patient(
        pdff_percent=rng.uniform(0, 5) if rng.random() < 0.55 else rng.uniform(3, 42),
        variation=rng.uniform(0, 0.25),
        r2star_per_s=float(iron),
        added_fat_mm=rng.uniform(0, 35) * rng.random() + 3,
    )


def _blurred(rng: Generator, tissue: Tissue, spacing_mm: Array) -> Tissue:
    """Thick slices, or a coarse matrix."""
    if rng.random() < 0.5:
        return tissue
    sigma = np.r_[rng.uniform(1.5, 4), [rng.uniform(2, 3.5) * (rng.random() < 0.25)] * 2]
    water, fat = (
        ndimage.gaussian_filter(array, sigma / spacing_mm, truncate=2.5)
        for array in (tissue.water, tissue.fat)
    )
    return replace(tissue, water=water, fat=fat)


def _scanner(rng: Generator, body: Body, spacing_mm: Array) -> Scanner:
    """Surface coils are dim in the middle; a scanner that evens that out raises the noise there."""
    _, rows, columns = (np.linspace(-1, 1, n, dtype=np.float32) for n in body.liver.shape)
    middle = np.exp(-2 * rows[:, None] ** 2 - 1.5 * columns**2) - 0.5
    uneven = rng.uniform(0, 0.3) * field(rng, body, spacing_mm, 140)
    amplified = rng.uniform(0, 1.5) * middle + rng.uniform(0, 0.3) * field(
        rng, body, spacing_mm, 90
    )
    return Scanner(
        coil=np.exp(uneven - rng.uniform(-0.2, 0.9) * middle),
        noise=np.exp(amplified + rng.uniform(np.log(0.01), np.log(0.17))),
        averaged=rng.uniform(0.2, 0.7),
        opposed_ms=rng.uniform(1.1, 2.4),
        corrected=rng.random() < 0.5,
    )


def _coverage(rng: Generator, inside: Array) -> Array:
    """The whole view, a shorter one, or a slab."""
    luck, seen = rng.random(), inside.copy()
    if luck < 0.06:
        start = rng.integers(8, 24)
        seen[:start] = seen[start + rng.integers(8, 20) :] = False
    elif luck < 0.3:
        seen = shorter_scan(rng, inside)
    return seen if seen.any() else inside
