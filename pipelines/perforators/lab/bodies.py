"""The bodies of a split, real and phantom, with arteries grown in them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.lab import Split
from dicomnode.sdk import Volume
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.legs import legs_in
from pipelines.anatomy.planar import values_at
from pipelines.anatomy.tissues import BONE_FROM_HU, tissues_of
from pipelines.perforators.lab.thighs import Thigh, measured
from pipelines.perforators.lab.trees import Bolus, Tree

SEEDS: dict[Split, int] = {"train": 1, "validation": 2, "test": 3}
_MOST_LENGTH_MM = 330.0


@dataclass(frozen=True)
class Body:
    """Tissue without contrast. A real one's thighs, if it has any, are as `anatomy` finds them."""

    name: str
    ct: Volume
    thighs: list[Thigh]


def real_bodies(data: Path, split: Split) -> list[Body]:
    """The limbs and pelves of a split."""
    bodies = []
    for scan in scans(data, split, "limb_ct"):
        ct = scan.image()
        bounds = ct.grid.bounds_lps
        bounds[1, 2] = min(bounds[1, 2], bounds[0, 2] + _MOST_LENGTH_MM)
        box = ct.grid.box_around(bounds)
        ct = Volume(np.ascontiguousarray(ct.array[box]), ct.grid.crop(box))
        # No crop holds a whole thigh, so the tree starts where the shaft does, as if at the hip.
        thighs = [
            measured(leg, leg.side, leg.shaft.span_mm[1] + 12)
            for leg in legs_in(tissues_of(ct))
            if leg.side
        ]
        bodies.append(Body(scan.folder.name, ct, thighs))
    return bodies


def stray_vessels(rng: Generator, ct: Volume, bolus: Bolus, count: int) -> Tree:
    """Arteries of any size and course in soft tissue, so that no network learns the usual tree."""
    tree = Tree()
    starts = ct.grid.to_lps(rng.uniform(0, np.array(ct.grid.shape) - 1, (20 * count, 3)))
    starts = starts[np.abs(values_at(ct, starts)) < 130][:count]
    for start in starts:
        radius = 0.25 * 20 ** rng.random() ** 2
        for _ in range(rng.integers(1, 4)):
            turns = ndimage.gaussian_filter1d(rng.normal(size=(70, 3)), 2 + 3 * radius, axis=0)
            ways = rng.normal(size=3) + turns * rng.uniform(0, 7)
            points = start + np.cumsum(ways / np.linalg.norm(ways, axis=1, keepdims=True), axis=0)
            around = values_at(ct, points[:, None] + (radius + 1) * np.r_[np.eye(3), -np.eye(3)])
            free = np.logical_and.accumulate((np.abs(around) < BONE_FROM_HU).all(axis=1))
            if free.sum() < 8 + 3 * radius:
                break
            artery = bolus.artery(points[free], radius * np.linspace(1, 0.75, free.sum()))
            tree.arteries.append(artery)
            if rng.random() < 0.6:
                tree.veins += bolus.veins_beside(rng, artery)
            start, radius = rng.choice(points[free]), max(radius * rng.uniform(0.3, 0.9), 0.25)
    return tree
