"""Views of real chests, as CT or simulated MR, into which nodules are pasted."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning import augmentation
from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Grid, Mask, Triple, Volume
from pipelines.anatomy import chest
from pipelines.anatomy.lab import chest_mr, lung_rules
from pipelines.anatomy.lab.datasets import Scan, scans
from pipelines.anatomy.lab.stamps import Stamp, cut_out, hollowed, made_up

STEP_MM = 2.0
_BLUR_MM = np.array([0.9, 0.55, 0.55])


@dataclass
class Scene:
    """Arrays of one shape, with voxels of `spacing_mm` as far as a network can tell."""

    image: Array
    lung: Array
    label: Array
    """The share of a voxel that is nodule. Below 0, it is not known."""
    spacing_mm: Triple
    contrast: chest_mr.Contrast | None = None
    """None for CT."""

    def paste(self, stamp: Stamp, centre: Array, turn: Array) -> Mask:
        """Add a stamp, whose millimetres are ours times `turn`. Returns the nodule's voxels."""
        spacing, shape = np.array(self.spacing_mm), self.image.shape
        corners = np.array(list(itertools.product(*stamp.opacity.grid.bounds_lps.T)))[:, ::-1]
        reach = np.abs(corners @ np.linalg.inv(turn)).max(axis=0) / spacing + 1
        low = np.clip(np.floor(centre - reach), 0, np.array(shape) - 1).astype(int)
        high = np.clip(np.ceil(centre + reach), low + 1, shape).astype(int)
        box = tuple(slice(int(a), int(b)) for a, b in zip(low, high, strict=True))
        steps = (np.diag(spacing) @ turn)[:, ::-1]
        grid = Grid.regular(tuple(high - low), (low - centre) @ steps, steps)
        opacity = stamp.opacity.on(grid, outside=0).array
        if not stamp.is_real:
            opacity = ndimage.gaussian_filter(opacity, _BLUR_MM / spacing, truncate=2.5)
        image, lung = self.image[box], np.clip(3 * self.lung[box] - 1, 0, 1)
        share = stamp.mask.on(grid, outside=0).array * lung
        if self.contrast:
            image += np.clip(opacity, 0, 1) * lung * (self.contrast.lesion - image)
        else:  # the pleura's partial volume is filled too, or a dark line would give the paste away
            near = ndimage.maximum_filter(lung, 3)
            image += (
                opacity * np.maximum(chest.TISSUE_HU - image, 0) * np.maximum(near, image < -200)
            )
        self.label[box] = np.where(
            share > 0.05, np.maximum(self.label[box], share), self.label[box]
        )
        return Mask.from_array(share > 0.5, Grid.regular(shape, (0, 0, 0), np.diag(spacing)), box)

    def channels(self, rng: Generator) -> list[Array]:
        """What a network is shown, after the scan has been made on some other scanner."""
        spacing = self.spacing_mm
        if self.contrast is None:
            return chest.channels(_other_ct(rng, self.image, spacing), True)
        image = chest_mr.moved(rng, self.image, spacing)
        if rng.random() < 0.85:
            axis, thickness_mm = int(rng.choice(3, p=[0.8, 0.15, 0.05])), rng.uniform(3.5, 6.5)
            sizes = np.array([thickness_mm, thickness_mm + rng.uniform(0, 1.2)]) / spacing[axis]
            image = augmentation.through_slices(rng, image, axis, *np.maximum(sizes, 1))
        averaged = rng.uniform(0.3, 1) * min(1.0, 2 / spacing[1])
        image = chest_mr.with_noise(rng, image, rng.uniform(0.006, 0.06), averaged)
        return chest.channels(image * np.float32(np.exp(rng.uniform(-0.5, 0.25))), False)


def _other_ct(rng: Generator, hu: Array, spacing_mm: Triple) -> Array:
    """Another depth of breath, slice thickness, kernel and dose."""
    denser = rng.uniform(-50, 130) * rng.random()
    hu = hu + np.float32(denser) * np.clip(-hu / 850, 0, 1) + np.float32(rng.normal(0, 12))
    if rng.random() < 0.2 and (thickness := rng.uniform(2.5, 5) / spacing_mm[0]) > 1:
        hu = augmentation.through_slices(rng, hu, 0, thickness, thickness)
    if rng.random() < 0.55:
        sigma = rng.uniform(0.7, 1.2) / spacing_mm[1]
        depth = sigma * spacing_mm[1] / spacing_mm[0] * (rng.random() < 0.4)
        soft = ndimage.gaussian_filter(hu, (depth * 1.4, sigma, sigma), truncate=2.5)
        hu = hu + np.float32(rng.uniform(-0.7, 1.3)) * (hu - soft)
    if rng.random() < 0.7:
        grain = rng.standard_normal(hu.shape, dtype=np.float32)
        if spacing_mm[1] < 1.1:
            grain = 2.5 * ndimage.gaussian_filter(grain, 0.5 / spacing_mm[1], truncate=2)
        hu = hu + grain * np.float32(70 * rng.random() ** 2 * min(1.0, 1.4 / spacing_mm[1]))
    return hu


class Host:
    """A real CT, with its lungs found by rule."""

    def __init__(self, scan: Scan) -> None:
        self.name, self.ct = scan.folder.name, scan.image()
        self.grid = grid = Grid.axial(self.ct.grid.bounds_lps, (STEP_MM,) * 3)
        empty = Mask.empty(self.ct.grid)
        masks = scan.masks() if scan.folder.parent.name == "lung_ct" else {}
        self.nodules, self.doubtful = masks.get("nodule", empty), masks.get("doubtful", empty)
        self.hu = self.ct.on(grid).array
        self.marked = self.nodules | self.doubtful
        self._tumours = self.marked.share_on(grid, outside=0) > 0.4
        self._body = lung_rules.body_of(self.hu)
        self.sides = lung_rules.sides_of(self.hu, self._body, self._tumours, STEP_MM)
        self.lung = Volume((self.sides > 0).astype(np.float32), grid)

    @cached_property
    def label(self) -> Volume:
        """Doubtful nodules are unknown, and so is the collapsed lung around a mass."""
        unknown = self.doubtful.grown(3)
        for mass in self.nodules.components(least_ml=30):
            unknown |= mass.grown(25)
        array = self.nodules.full().astype(np.int16) - (unknown - self.nodules).full()
        return Volume(array, self.ct.grid)

    @cached_property
    def tissues(self) -> Array:
        """As `chest_mr.tissues_of` gives them."""
        return chest_mr.tissues_of(self.hu, self._body, self.sides > 0, self._tumours, STEP_MM)

    @cached_property
    def depth_mm(self) -> Array:
        """How far each voxel lies within the lungs."""
        return np.asarray(ndimage.distance_transform_edt(self.sides > 0, STEP_MM), np.float32)

    @cached_property
    def _places(self) -> dict[str, Array]:
        free, depth = self.label.on(self.grid).array == 0, self.depth_mm
        near = ndimage.maximum_filter(self.sides > 0, 9)
        places = {
            "anywhere": depth > 3,
            "pleura": (depth > 0) & (depth < 5),
            "vessel": (depth > 3) & (self.hu > -500),
            "hilum": (self.hu > -200) & (ndimage.uniform_filter(self.lung.array, 15) > 0.5),
            "outside": near & (depth == 0),
        }
        return {name: np.argwhere(where & free).astype(np.int16) for name, where in places.items()}

    def somewhere(self, rng: Generator, **shares: float) -> Array:
        """A point `anywhere` in the lungs, at the `pleura`, a `vessel` or `hilum`, or `outside`."""
        points = self._places[rng.choice(list(shares), p=list(shares.values()))]
        return self.grid.to_lps(points[rng.integers(len(points))] + rng.uniform(-0.5, 0.5, 3))

    def scene(self, grid: Grid, spacing_mm: Triple, contrast: chest_mr.Contrast | None) -> Scene:
        """The view on a grid."""
        if contrast is None:
            image = self.ct.on(grid).array
        else:
            box = self.grid.box_around(grid.bounds_lps)
            signal = np.einsum("t,tzyx->zyx", contrast.signals, self.tissues[:, *box])
            image = Volume(signal, self.grid.crop(box)).on(grid).array
        return Scene(
            image, self.lung.on(grid).array, self.label.on(grid).array, spacing_mm, contrast
        )


def hosts(data: Path, split: Split) -> list[Host]:
    """The chest CTs of a split."""
    return [Host(scan) for scan in scans(data, split, "lung_ct")]


class Stamps:
    """The real nodules of a split with their blanks, and made-up ones."""

    def __init__(self, data: Path, split: Split, made: int = 250) -> None:
        rng = np.random.default_rng(["train", "validation", "test"].index(split))
        pairs = [cut_out(rng, patch) for patch in scans(data, split, "nodule_patches")]
        self.real, self.blanks = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        self.made = [made_up(rng) for _ in range(made)]
        self._hollow = [hollowed(rng, stamp) for stamp in self.made[:80] if stamp.is_solid]

    def draw(self, rng: Generator, size_mm: float, solid: bool = False) -> tuple[Stamp, Array]:
        """A stamp, and the `turn` that makes it about this large."""
        fitting = [s for s in self.real if 0.7 < min(size_mm, 26) / s.diameter_mm < 1.45]
        pool = fitting if fitting and rng.random() < 0.6 else self.made
        pool = [stamp for stamp in pool if stamp.is_solid or not solid] or self.made
        if not solid and size_mm > 14 and rng.random() < 0.15:
            pool = self._hollow
        stamp = pool[rng.integers(len(pool))]
        return stamp, any_way(rng) * stamp.diameter_mm / size_mm

    def blank(self, rng: Generator) -> tuple[Stamp, Array]:
        """A piece of lung without a nodule, and a `turn`."""
        return self.blanks[rng.integers(len(self.blanks))], any_way(rng)


def any_way(rng: Generator, zoom: float = 0.12) -> Array:
    """A mirrored and spun `turn`. Most keep the slice axis, along which scans are blurred."""
    turn = augmentation.random_turn(rng, 180, 90 if rng.random() < 0.15 else 12, zoom)
    return np.asarray(turn * rng.choice([-1, 1], (3, 1)))
