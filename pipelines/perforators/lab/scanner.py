"""Scans a body with vessels in it. Blur and noise come last, and fall on everything alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Triple, Volume
from pipelines.anatomy.lab.tubes import drawn, segments_of
from pipelines.perforators.lab.trees import Tree

_SLAB, _OVERLAP = 48, 4


@dataclass(frozen=True)
class Scanner:
    """A protocol. `blur_mm` is the spread of a point, between slices and within them."""

    spacing_mm: Triple
    blur_mm: tuple[float, float]
    noise_hu: float
    grain: float
    """How far noise is alike in neighbouring pixels, as a share of the blur."""
    sharpening: float = 0.0

    @classmethod
    def random(cls, rng: Generator, wide: bool = False) -> "Scanner":
        """From a thin, quiet scan to a coarse, noisy one."""
        pixel_mm = rng.uniform(0.48, 0.85 if wide else 0.8)
        slice_mm = rng.uniform(0.45, 1.0 if wide else 0.9)
        blur = slice_mm * rng.uniform(0.3, 0.6), rng.uniform(0.25, 0.42) + 0.15 * pixel_mm
        noise = rng.uniform(6, 32) if wide else rng.uniform(4, 28)
        sharpening = (rng.random() < 0.25) * rng.uniform(0, 0.8)
        return cls((slice_mm, pixel_mm, pixel_mm), blur, noise, rng.uniform(0, 1.2), sharpening)


@dataclass(frozen=True)
class Scene:
    """A body and its vessels, as rows of `segments_of`."""

    body: Volume
    arteries: Array
    veins: Array
    calcium: Array

    @classmethod
    def of(cls, body: Volume, trees: Sequence[Tree]) -> "Scene":
        """Some trees in a body."""
        kinds = zip(*((tree.arteries, tree.veins, tree.calcium) for tree in trees), strict=True)
        return cls(body, *(segments_of([tube for own in kind for tube in own]) for kind in kinds))

    def view(self, rng: Generator, scanner: Scanner, grid: Grid) -> tuple[Array, Array]:
        """The image on a grid, and the share of each voxel that is the lumen of an artery."""
        image = self.body.on(grid).array
        in_body = image > -400
        lumen = image
        for layer in (self.veins, self.arteries, self.calcium):
            share, hu = drawn(layer, grid)
            share *= in_body
            image += (hu - image) * share
            lumen = share if layer is self.arteries else np.minimum(lumen, 1 - share)
        spacing = np.linalg.norm(grid.steps_lps, axis=1)
        blur = np.array(scanner.blur_mm)[[0, 1, 1]] / spacing
        noise = rng.standard_normal(grid.shape, dtype=np.float32)
        noise = ndimage.gaussian_filter(noise, blur * scanner.grain, truncate=2.5)
        image = ndimage.gaussian_filter(image, blur, truncate=3)
        if scanner.sharpening:
            soft = ndimage.gaussian_filter(image, (0, 1, 1), truncate=2)
            image += np.float32(scanner.sharpening) * (image - soft)
        return image + noise * (scanner.noise_hu / noise[::2, ::2, ::2].std()), lumen

    def scan(
        self, rng: Generator, scanner: Scanner, grid: Grid | None = None
    ) -> tuple[Volume, Mask]:
        """A whole series, and the voxels that are mostly artery."""
        grid = grid or Grid.axial(self.body.grid.bounds_lps, scanner.spacing_mm)
        image, arteries = np.empty(grid.shape, np.int16), np.empty(grid.shape, bool)
        for first in range(0, grid.shape[0], _SLAB):
            box = (slice(first, first + _SLAB), *(slice(0, n) for n in grid.shape[1:]))
            wider = grid.widened(box, (_OVERLAP, 0, 0))
            hu, lumen = self.view(rng, scanner, grid.crop(wider))
            kept = slice(first - wider[0].start, first - wider[0].start + _SLAB)
            image[box], arteries[box] = hu[kept].round().clip(-1024), lumen[kept] >= 0.5
        return Volume(image, grid, {"Modality": "CT"}), Mask.from_array(arteries, grid)
