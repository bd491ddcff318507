"""Nodules that can be pasted into a lung: cut from real patches, or made up.

A stamp is an opacity: 0 leaves the lung as it is, 1 is soft tissue, and calcium is more.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.augmentation import smooth_noise
from dicomnode.sdk import Array, Grid, Mask, Volume, long_axis_of
from pipelines.anatomy.chest import TISSUE_HU
from pipelines.anatomy.lab.datasets import Scan

_RADIUS_VOXELS, _SIDE = 10, 40


@dataclass(frozen=True)
class Stamp:
    """Volumes whose coordinates are millimetres from the nodule's centre."""

    opacity: Volume
    mask: Volume
    """Empty for a blank, which brings a seam and no nodule."""
    diameter_mm: float
    is_solid: bool
    is_real: bool


def central_nodule(patch: Scan) -> tuple[Mask, bool]:
    """The nodule that a patch was cut around, and whether three or four radiologists marked it."""
    masks = patch.masks()
    parts = (masks["nodule"] | masks["doubtful"]).components()
    middle = parts[0].grid.bounds_lps.mean(axis=0)
    large = [part for part in parts if part.volume_ml > min(0.015, parts[0].volume_ml / 2)]
    nodule = min(large, key=lambda part: float(np.linalg.norm(part.centroid_lps - middle)))
    sure = nodule & masks["nodule"]
    return (sure, True) if sure else (nodule, False)


def cut_out(rng: Generator, patch: Scan) -> tuple[Stamp, Stamp]:
    """A patch's nodule with 5 mm of lung around it, and a blank cut the same way beside it."""
    ct, (nodule, _) = patch.image(), central_nodule(patch)
    masks, hu, inside = patch.masks(), ct.array, nodule.full()
    spacing = ct.grid.spacing_mm
    marked = (masks["nodule"] | masks["doubtful"]).full()
    away_mm = ndimage.distance_transform_edt(~inside, spacing)
    dense = (ndimage.gaussian_filter(hu, 0.7) > -400) & (away_mm > 1)
    wall = ndimage.binary_opening(np.pad(dense, 3, mode="edge"), iterations=3)[3:-3, 3:-3, 3:-3]
    clear_mm = ndimage.distance_transform_edt(~(wall | (marked & ~inside)), spacing)
    clear = np.clip((clear_mm - 2) / 2, 0, 1) if wall.any() else ~(marked & ~inside)
    lung_hu = float(np.median(hu[hu < -600]))
    opacity = (hu - lung_hu) / (TISSUE_HU - lung_hu)
    window = np.clip((5 - away_mm) / 3, 0, 1)
    weight = np.maximum(window * clear, ndimage.gaussian_filter(inside * 1.0, 0.5) > 0.3)
    centre, size_mm = ct.grid.to_index(nodule.centroid_lps), long_axis_of(nodule).value
    is_solid = bool(np.percentile(opacity[inside], 75) > 0.65)
    stamp = _stamp(opacity * weight, inside, centre, spacing[1], size_mm, is_solid, True)
    free = clear * np.clip((away_mm - 3) / 2, 0, 1)
    shifts = rng.integers(-16, 17, (12, 3))
    shift = max(shifts, key=lambda by: float((ndimage.shift(window, by, order=0) * free).sum()))
    beside = opacity * ndimage.shift(window, shift, order=0) * free
    nothing = np.zeros_like(inside)
    return stamp, _stamp(beside, nothing, centre + shift, spacing[1], size_mm, False, True)


def made_up(rng: Generator) -> Stamp:
    """A solid, part-solid or ground-glass nodule of 20 mm, to be scaled to any size."""
    shape = (_SIDE,) * 3
    at = (np.indices(shape, np.float32) - (_SIDE - 1) / 2) / _RADIUS_VOXELS
    stretch = np.exp(rng.normal(0, 0.13, (3, 1, 1, 1))).astype(np.float32)
    lobes = rng.uniform(0, 0.16) * smooth_noise(rng, shape, [rng.uniform(6, 14)] * 3)
    bumps = rng.uniform(0, 0.07) * smooth_noise(rng, shape, [3] * 3)
    radius = np.linalg.norm(at * stretch, axis=0) + lobes + bumps
    grain = smooth_noise(rng, shape, [rng.uniform(2, 6)] * 3)
    texture = rng.choice(["solid", "part-solid", "ground-glass"], p=[0.68, 0.14, 0.18])
    opacity = np.clip((1 - radius) * _RADIUS_VOXELS + 0.5, 0, 1)
    if texture == "solid":
        opacity *= rng.uniform(0.95, 1.06) + rng.uniform(0, 0.025) * grain
        opacity = np.maximum(opacity, _spicules(rng, at)) if rng.random() < 0.3 else opacity
        core = np.linalg.norm(at - rng.normal(0, 0.15, (3, 1, 1, 1)), axis=0) + lobes
        if rng.random() < 0.1:
            opacity *= 1 + rng.uniform(0.3, 1.0) * (core < rng.uniform(0.3, 1.3))  # calcium
        elif rng.random() < 0.08:
            opacity *= core + 0.1 * grain > rng.uniform(0.2, 0.6)  # a cavity
    else:
        haze = np.clip((1 - radius) / rng.uniform(0.1, 0.4) + 0.6, 0, 1)
        opacity = haze * rng.uniform(0.14, 0.5) * (1 + rng.uniform(0.05, 0.25) * grain)
        if texture == "part-solid":
            core = (rng.uniform(0.3, 0.65) - radius + 0.12 * grain) * 5 + 0.5
            opacity = np.maximum(opacity, np.clip(core, 0, 1))
    inside = Mask.from_array(radius < 1, Grid.regular(shape, (0, 0, 0), np.eye(3))).largest()
    centre = np.full(3, (_SIDE - 1) / 2)
    return _stamp(opacity, inside.full(), centre, 1, 2 * _RADIUS_VOXELS, texture == "solid", False)


def hollowed(rng: Generator, solid: Stamp) -> Stamp:
    """A cavitating nodule or mass, whose uneven wall takes 15 to 45 % of its radius."""
    depth = ndimage.distance_transform_edt(solid.mask.array > 0.5)
    uneven = 1 + 0.25 * smooth_noise(rng, depth.shape, [8] * 3)
    wall = np.clip(depth.max() * rng.uniform(0.15, 0.45) * uneven + 1 - depth, 0, 1)
    opacity = Volume((solid.opacity.array * wall).astype(np.float32), solid.opacity.grid)
    return replace(solid, opacity=opacity)


def _spicules(rng: Generator, at: Array) -> Array:
    spikes = np.zeros(at.shape[1:], np.float32)
    for direction in rng.standard_normal((rng.integers(4, 22), 3)):
        along = np.linspace(0.7, rng.uniform(1.3, 1.85), 24)[:, None]
        points = along * direction / np.linalg.norm(direction) * _RADIUS_VOXELS + _SIDE / 2
        spikes[tuple(points.astype(int).T)] = np.linspace(5, 1.5, 24)
    return np.asarray(np.minimum(ndimage.gaussian_filter(spikes, 0.7), 1))


def _stamp(
    opacity: Array,
    inside: Array,
    centre: Array,
    step_mm: float,
    size_mm: float,
    is_solid: bool,
    is_real: bool,
) -> Stamp:
    steps = np.eye(3)[::-1] * step_mm
    grid = Grid.regular(opacity.shape, -centre @ steps, steps)
    used = Mask.from_array((np.abs(opacity) > 0.01) | inside, grid)
    box = grid.widened(used.box, (1, 1, 1))
    volumes = [Volume(a[box].astype(np.float32), grid.crop(box)) for a in (opacity, inside)]
    return Stamp(volumes[0], volumes[1], size_mm, is_solid, is_real)
