"""Training patches for the two passes and their fusion, each scanned afresh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning.augmentation import random_turn, turned_grid
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel, scaled
from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Grid, Triple, Volume
from dicomnode.sdk.grid import triple
from pipelines.anatomy.lab.tubes import drawn
from pipelines.anatomy.tissues import BONE_FROM_HU
from pipelines.perforators import MODELS
from pipelines.perforators.arteries import (
    COARSE_MM,
    COARSE_TILE,
    FINE_MM,
    FINE_TILE,
    coarse_pass,
    fine_tiles,
    grid_within,
    tiles_near,
)
from pipelines.perforators.lab.bodies import SEEDS, Body, real_bodies, stray_vessels
from pipelines.perforators.lab.phantom import phantom
from pipelines.perforators.lab.scanner import Scanner, Scene
from pipelines.perforators.lab.trees import Bolus, grow

FINE_COURSE_MM, COARSE_COURSE_MM = 0.75, 1.2


@dataclass(frozen=True)
class _Ground:
    """A scene, and points in its bone and soft tissue."""

    scene: Scene
    bone_lps: Array
    soft_lps: Array

    def centre(self, rng: Generator) -> Array:
        """Mostly by a fine artery; else by what might be taken for one."""
        arteries, veins = self.scene.arteries, self.scene.veins
        kinds = [arteries[arteries[:, 6] < 1.1], arteries, veins, self.bone_lps, self.soft_lps]
        for _ in range(20):
            point = rng.choice(kinds[rng.choice(5, p=(0.5, 0.14, 0.14, 0.12, 0.1))])[:3]
            low, high = self.scene.body.grid.bounds_lps
            if (point > low).all() and (point < high).all():
                break
        return np.asarray(point + rng.normal(0, 3, 3))


def _grounds(data: Path, split: Split, phantoms: int, trees: int) -> list[_Ground]:
    rng = np.random.default_rng(SEEDS[split])
    made = [phantom(rng, 30) for _ in range(phantoms)]
    bodies = real_bodies(data, split) + [Body("phantom", one.body, one.thighs) for one in made]
    grounds = []
    for body in bodies:
        hu = body.ct.array
        bone, soft = (
            body.ct.grid.to_lps(rng.choice(np.argwhere(kind), 3000))
            for kind in (np.abs(hu - 400) < 400 - BONE_FROM_HU, np.abs(hu) < 150)
        )
        for _ in range(trees):
            bolus = Bolus.random(rng)
            grown = [grow(rng, thigh, bolus) for thigh in body.thighs]
            grown.append(stray_vessels(rng, body.ct, bolus, 14 if grown else 30))
            grounds.append(_Ground(Scene.of(body.ct, grown), bone, soft))
    return grounds


def _dice(model: TrainedModel, patches: list[tuple[Array, Array]]) -> float:
    """Of the last output, the course, in which fine arteries weigh most."""
    found = model.each(np.array([inputs for inputs, _ in patches]))[:, -1] > 0
    truth = np.array([targets[-1] > 0.5 for _, targets in patches])
    axes = (1, 2, 3)
    return float(
        np.mean((2 * (found & truth).sum(axes) + 20) / (found.sum(axes) + truth.sum(axes) + 20))
    )


class FineCases:
    """Tiles at the spacings of thin-slice scans."""

    def __init__(self, data: Path, spec: Spec) -> None:
        self._window = spec.window
        self._train = _grounds(data, "train", phantoms=6, trees=24)
        rng, held = np.random.default_rng(0), _grounds(data, "validation", phantoms=1, trees=6)
        self._held = [self._patch(rng, ground) for ground in held * 12]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        """The CT, and a share of each voxel for each output."""
        return self._patch(rng, self._train[rng.integers(len(self._train))])

    def validate(self, model: TrainedModel) -> float:
        """The mean Dice of the course over tiles of a real thigh and a phantom."""
        return _dice(model, self._held)

    def _patch(self, rng: Generator, ground: _Ground) -> tuple[Array, Array]:
        scanner = Scanner.random(rng)
        grid = _tile(rng, ground, FINE_TILE, triple(np.clip(scanner.spacing_mm, *FINE_MM)))
        image, lumen = ground.scene.view(rng, scanner, grid)
        course = _course(ground.scene, grid, FINE_COURSE_MM, image)
        return self._input(rng, image), np.stack([lumen, course])

    def _input(self, rng: Generator, image: Array) -> Array:
        gain, offset = rng.uniform(0.9, 1.12), rng.normal(0, 8)
        return scaled(image * np.float32(gain) + np.float32(offset), self._window)[None]


class CoarseCases(FineCases):
    """Larger tiles, in which a scan's voxels have been averaged."""

    def _patch(self, rng: Generator, ground: _Ground) -> tuple[Array, Array]:
        grid = _tile(rng, ground, COARSE_TILE, (COARSE_MM,) * 3)
        scanner = Scanner.random(rng)
        blur = np.array(scanner.blur_mm) + rng.uniform(0.1, 0.2)  # interpolation adds to it
        noise_hu = scanner.noise_hu * rng.uniform(0.3, 0.8)
        scanner = replace(scanner, blur_mm=(blur[0], blur[1]), noise_hu=noise_hu, sharpening=0.0)
        image, _ = ground.scene.view(rng, scanner, grid)
        return self._input(rng, image), _course(ground.scene, grid, COARSE_COURSE_MM, image)[None]


def _tile(rng: Generator, ground: _Ground, side: int, spacing_mm: Triple) -> Grid:
    turn = random_turn(rng, 180, 15, 0) * rng.choice([-1, 1], (3, 1))
    return turned_grid(ground.centre(rng), (side,) * 3, spacing_mm, turn)


def _course(scene: Scene, grid: Grid, radius_mm: float, image: Array) -> Array:
    return np.asarray(drawn(scene.arteries, grid, radius_mm)[0] * (image > -400))


class FusionTiles:
    """What the shipped passes make of small scans, in the tiles that the coarse one proposes."""

    def __init__(self) -> None:
        self._coarse = TrainedModel.load(MODELS / "arteries_coarse")
        self._fine = TrainedModel.load(MODELS / "arteries")
        self.train: list[tuple[Array, Array]] = []
        self.held: list[tuple[Array, Array]] = []

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        """Each pass's logits, and the lumen and course."""
        return self.train[rng.integers(len(self.train))]

    def validate(self, model: TrainedModel) -> float:
        """The mean Dice of the course."""
        return _dice(model, self.held)

    def tiles(
        self, ct: Volume, bounds_lps: Array, targets_on: Callable[[Grid], Array]
    ) -> list[tuple[Array, Array]]:
        """Those that lie within bounds."""
        grid = grid_within(bounds_lps, ct.grid, -1)
        everywhere = Volume(np.broadcast_to(np.float32(-1), ct.grid.shape), ct.grid)
        coarse = coarse_pass(ct, grid, self._coarse, everywhere)
        corners = tiles_near(coarse, grid, self._coarse.threshold, everywhere)
        tiles = []
        for some, logits in fine_tiles(ct, grid, coarse, corners, self._fine):
            for corner, inputs in zip(some, logits, strict=True):
                if (corner + inputs.shape[1:] <= grid.shape).all():
                    core = Grid.regular(inputs.shape[1:], grid.to_lps(corner), grid.steps_lps)
                    tiles.append((inputs, targets_on(core)))
        return tiles


class FusionCases(FusionTiles):
    """Of simulated scans."""

    def __init__(self, data: Path, spec: Spec) -> None:
        super().__init__()
        rng = np.random.default_rng(0)
        self.train, self.held = (
            [tile for ground in grounds for tile in self._scanned(rng, ground)]
            for grounds in (_grounds(data, "train", 6, 6), _grounds(data, "validation", 1, 6))
        )

    def _scanned(self, rng: Generator, ground: _Ground) -> list[tuple[Array, Array]]:
        scanner, scene = Scanner.random(rng), ground.scene
        bounds = ground.centre(rng) + np.array([[-22.0], [22.0]])
        ct, _ = scene.scan(rng, scanner, Grid.axial(bounds, scanner.spacing_mm))

        def targets_on(core: Grid) -> Array:
            image, lumen = scene.view(rng, scanner, core)
            return np.stack([lumen, _course(scene, core, FINE_COURSE_MM, image)])

        return self.tiles(ct, bounds, targets_on)
