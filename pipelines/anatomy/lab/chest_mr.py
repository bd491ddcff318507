"""MR of the chest, simulated from what CT shows each voxel to be made of."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from skimage.morphology import convex_hull_image

from dicomnode.learning.augmentation import smooth_noise
from dicomnode.sdk import Array, Triple

Weighting = Literal["t1", "t2", "bright_blood"]
WEIGHTINGS: tuple[Weighting, ...] = ("t1", "t2", "bright_blood")
_Range = tuple[float, float]
# Signal over that of muscle, in the order of `tissues_of`.
_SIGNALS: dict[Weighting, dict[str, _Range]] = {
    "t1": {
        "muscle": (1, 1), "fat": (2.2, 4.0), "marrow": (1.0, 2.2), "organs": (0.9, 1.7),
        "blood": (0.1, 1.2), "vessels": (0.2, 1.1), "enhanced": (-0.3, 0.3), "lesion": (0.75, 1.5),
    },
    "t2": {
        "muscle": (1, 1), "fat": (2.5, 5.5), "marrow": (1.0, 2.8), "organs": (0.9, 2.6),
        "blood": (0.1, 1.3), "vessels": (0.3, 2.5), "enhanced": (-0.4, 1.0), "lesion": (1.4, 3.8),
    },
    "bright_blood": {
        "muscle": (1, 1), "fat": (0.4, 3.5), "marrow": (0.4, 1.6), "organs": (1.0, 4.0),
        "blood": (2.0, 6.0), "vessels": (2.0, 6.0), "enhanced": (0.0, 2.0), "lesion": (1.1, 3.2),
    },
}  # fmt: skip


def tissues_of(hu: Array, body: Array, lungs: Array, tumours: Array, step_mm: float) -> Array:
    """The share of each tissue in each voxel, on an upright cubic grid."""
    matter = np.clip((hu + 900) / 800, 0, 1) * ndimage.binary_dilation(body)
    # Where air meets tissue, CT passes through the HU of fat, which would outline the lungs.
    beside_air = ndimage.maximum_filter(hu < -400, 3)
    fat = np.clip((-10 - hu) / 70, 0, 1) * ~beside_air
    fat = np.where(beside_air, ndimage.uniform_filter(fat, 5) * 1.5, fat).clip(0, 1) * ~lungs
    hull = np.array([convex_hull_image(plane) if plane.sum() > 9 else plane for plane in lungs])
    below = np.logical_or.accumulate(lungs[::-1])[::-1]
    inner = ndimage.distance_transform_edt(hull | below, step_mm) > 7
    rows = np.nonzero(lungs if lungs.any() else body)[1]
    behind = np.arange(hu.shape[1])[:, None] > np.percentile(rows, 62)
    columns = np.nonzero(body)[2]
    spine = behind & (np.abs(np.arange(hu.shape[2]) - columns.mean()) * step_mm < 24)
    bone = np.clip((hu - 120) / 80, 0, 1) * (~inner | spine) * ~lungs
    soft = matter * (1 - fat) * (1 - bone) * ~lungs
    abdomen = ndimage.gaussian_filter((below & ~hull).astype(np.float32), 3)
    viscera = soft * ndimage.gaussian_filter((inner & ~spine).astype(np.float32), 1)
    cavity = np.clip(ndimage.distance_transform_edt(viscera > 0.5, step_mm) / 3 - 0.5, 0, 1)
    blood = np.maximum(cavity, ndimage.maximum_filter(lungs, 3) * viscera * 0.7)
    blood = np.minimum(blood, viscera) * np.clip(1 - 2 * abdomen, 0, 1)
    shares = [
        soft - viscera,
        matter * fat,
        bone * np.clip((700 - hu) / 450, 0, 1),
        viscera - blood,
        blood,
        matter * lungs * ~tumours,
        viscera * np.clip((ndimage.gaussian_filter(hu, 0.7) - 50) / 100, 0, 1.5),
        matter * tumours,
    ]
    return np.array(shares, np.float32)


@dataclass(frozen=True)
class Contrast:
    """How bright each tissue is, where bright tissue is about 1."""

    signals: Array

    @property
    def lesion(self) -> float:
        """The signal of a solid lesion."""
        return float(self.signals[-1])


def draw_contrast(rng: Generator, weighting: Weighting, wider: float = 0.0) -> Contrast:
    """One sequence's contrast. `wider` stretches each range by that share at both ends."""
    low, high = np.array(list(_SIGNALS[weighting].values())).T
    signals = rng.uniform(low - wider * np.abs(low), high + wider * np.abs(high))
    signals[0] = 1
    if weighting == "bright_blood":
        signals[5] = signals[4] * rng.uniform(0.7, 1.1)
    elif rng.random() < 0.3:  # fat suppression
        signals[1:3] = rng.uniform(0.3, 1.0, 2)
    return Contrast((signals / max(1.1, signals[1], 0.9 * signals[3:5].max())).astype(np.float32))


def moved(rng: Generator, signal: Array, spacing_mm: Triple, wider: float = 0.0) -> Array:
    """With coil shading, blur from breathing, and ghosts along the phase direction."""
    shading = smooth_noise(rng, signal.shape, 110 / np.array(spacing_mm))
    texture = smooth_noise(rng, signal.shape, np.maximum(18 / np.array(spacing_mm), 2))
    gain = shading * rng.uniform(0, 0.3 + wider / 4) + texture * rng.uniform(0, 0.12)
    blur_mm = rng.uniform((0.5, 0.4, 0.4), np.array((2.0, 1.5, 1.2)) * (1 + wider))
    image = ndimage.gaussian_filter(signal * np.exp(gain), blur_mm / spacing_mm, truncate=2.5)
    axis = 1 + int(rng.random() < 0.3)
    shift = round(rng.uniform(12, 70) / spacing_mm[axis])
    ghosts = np.roll(image, shift, axis) - np.roll(image, -shift, axis)
    strength = rng.uniform(0, 0.05 * (1 + wider)) * rng.standard_normal((len(image), 1, 1))
    return np.asarray(image + strength * ghosts, np.float32)


def with_noise(rng: Generator, signal: Array, spread: float, averaged: float = 1.0) -> Array:
    """A magnitude image. Resampling leaves the share `averaged` of the spread, and the floor."""
    grain = rng.standard_normal(signal.shape, dtype=np.float32)
    return np.asarray(np.abs(np.hypot(signal, spread) + np.float32(spread * averaged) * grain))
