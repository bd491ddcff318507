"""Synthetic liver lesions, planted in real livers."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicomnode.learning.augmentation import smooth_noise
from dicomnode.sdk.grid import Array, Triple

Look = Literal["dark", "cyst", "bright", "rim", "mosaic", "embolised", "ablated", "washout"]
_SHARES: dict[Look, float] = {
    "dark": 0.42,
    "cyst": 0.07,
    "bright": 0.11,
    "rim": 0.12,
    "mosaic": 0.14,
    "embolised": 0.08,
    "ablated": 0.06,
}


def plant(
    rng: Generator,
    image: Array,
    liver: Array,
    spacing_mm: Triple,
    centre: Array,
    diameter_mm: float,
    parenchyma_hu: float,
    look: Look | None = None,
) -> Array:
    """Paint one lesion into `image`, within the liver (shares from 0 to 1), and return its mask."""
    look = look or list(_SHARES)[rng.choice(len(_SHARES), p=list(_SHARES.values()))]
    if look == "bright" and (diameter_mm > 50 or parenchyma_hu > 130):
        look = "mosaic"  # large enhancing tumours are mottled, and the window hides the brightest
    spacing = np.array(spacing_mm)
    reach = (0.8 * diameter_mm + 4) / spacing
    box = tuple(
        slice(max(int(c - r), 0), min(int(c + r) + 2, n))
        for c, r, n in zip(centre, reach, image.shape, strict=True)
    )
    tissue, organ = image[box], liver[box]
    offsets_mm = [(a - c) * s for a, c, s in zip(np.ogrid[box], centre, spacing, strict=True)]
    smooth = look in ("cyst", "ablated")
    depth_mm = _depth_mm(
        rng, offsets_mm, spacing, diameter_mm, 0.03 if smooth else rng.uniform(0.04, 0.15)
    )
    edge_mm = 0.6 * spacing.mean() + (0 if smooth else rng.uniform(0, min(2.5, diameter_mm / 10)))
    blend = np.clip(0.5 + depth_mm / (2 * edge_mm), 0, 1) * np.clip(2 * organ - 0.6, 0, 1)
    # The scan's own grain is kept, without its vessels, or texture would give a lesion away.
    grain = tissue - ndimage.gaussian_filter(tissue, (0, 1.2, 1.2), truncate=2.5)
    limit = 3 * np.median(np.abs(grain[organ > 0.5])) if (organ > 0.5).any() else 0
    inner = _attenuation(rng, look, depth_mm, spacing, diameter_mm, parenchyma_hu)
    image[box] += blend * (inner + np.clip(grain, -limit, limit) - tissue)
    mask = np.zeros(image.shape, bool)
    mask[box] = (depth_mm > 0) & (organ > 0.5)
    return mask


def _depth_mm(
    rng: Generator, offsets_mm: list[Array], spacing: Array, diameter_mm: float, lobulation: float
) -> Array:
    """About how far each voxel lies inside a lobulated ellipsoid."""
    axes = Rotation.random(rng=rng).as_matrix() / np.array([[1], *rng.uniform(0.7, 1, (2, 1))])
    z, y, x = (offset.astype(np.float32) for offset in offsets_mm)
    radius = np.sqrt(sum((a * z + b * y + c * x) ** 2 for a, b, c in axes.tolist()))
    lobes = smooth_noise(rng, radius.shape, np.maximum(diameter_mm / 3 / spacing, 1))
    return np.asarray(
        diameter_mm / 2 * (1 + lobulation * np.clip(lobes, -2, 2)) - radius, np.float32
    )


def _attenuation(
    rng: Generator, look: Look, depth_mm: Array, spacing: Array, diameter_mm: float, liver_hu: float
) -> Array:
    def texture(cell_mm: float) -> Array:
        return smooth_noise(rng, depth_mm.shape, np.maximum(cell_mm / spacing, 1))

    patches = texture(max(diameter_mm / rng.uniform(3, 8), 3))
    least = 14 if diameter_mm > 15 else 22  # a small lesion needs more contrast to be seen at all
    darker = rng.uniform(least, max(least + 10, 0.7 * liver_hu))
    core = np.clip(depth_mm / (0.2 * diameter_mm) - 1 + 0.5 * patches, 0, 1)
    if look == "cyst":
        return np.full(depth_mm.shape, min(rng.uniform(-5, 20), liver_hu - 20))
    if look == "ablated":
        return np.asarray(min(rng.uniform(25, 45), liver_hu - 18) + core * rng.uniform(0, 25))
    if look == "embolised":
        dense = np.clip(2 * (patches + rng.uniform(-0.3, 3)), 0, 1)
        return np.asarray(liver_hu - darker + dense * rng.uniform(150, 400))
    if look == "rim":
        rim = np.clip(1.5 - depth_mm / rng.uniform(1.5, 2 + diameter_mm / 10), 0, 1)
        return np.asarray(liver_hu - darker + rim * (darker + rng.uniform(12, 45)) + 4 * patches)
    if look == "washout":  # a hepatocellular carcinoma after the arterial phase, with its capsule
        capsule = np.exp(-(((depth_mm - 0.5) / rng.uniform(1.2, 2.5)) ** 2)) * rng.uniform(0, 22)
        mottle = rng.uniform(2, 9) * (patches + 0.5 * texture(4))
        return np.asarray(liver_hu - rng.uniform(8, 22) + capsule + mottle)
    if look == "mosaic":
        spread = rng.uniform(12, 28)
        mottle = spread * (np.tanh(1.5 * patches) + 0.35 * texture(4))
        return np.asarray(liver_hu + rng.uniform(-30, 15) + mottle - core * rng.uniform(0, darker))
    level = liver_hu + (rng.uniform(least + 4, 60) if look == "bright" else -darker)
    necrosis = rng.uniform(0, max(level - 15, 0)) if diameter_mm > 25 and rng.random() < 0.5 else 0
    return np.asarray(level + rng.uniform(2, 9) * (patches + 0.6 * texture(4)) - core * necrosis)
