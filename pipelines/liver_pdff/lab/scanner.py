"""The six image sets that a scanner would make of some tissue."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from dicomnode.sdk import Array
from pipelines.liver_pdff.lab.tissue import Tissue


@dataclass(frozen=True)
class Scanner:
    """How images are made."""

    coil: Array
    """The gain at each voxel."""
    noise: Array
    """The spread of each voxel's noise, where the liver's signal is about 1."""
    averaged: float = 1.0
    """The share of that spread which is left once voxels are averaged. Its floor stays."""
    opposed_ms: float = 1.15
    corrected: bool = True
    """Whether water and fat are freed of T2* decay, as they are with many echoes."""


def swapped(tissue: Tissue, where: Array) -> Tissue:
    """Fat taken for water and water for fat, in some or all voxels."""
    water, fat = (
        np.where(where, tissue.fat, tissue.water),
        np.where(where, tissue.water, tissue.fat),
    )
    return replace(tissue, water=water, fat=fat)


def image_set(rng: Generator, name: str, tissue: Tissue, scanner: Scanner) -> Array:
    """One set, with the fat fraction in percent and R2* in 1/s. In air, both maps are noise."""
    grain = rng.standard_normal(tissue.water.shape, dtype=np.float32) * scanner.averaged
    total = tissue.water + tissue.fat

    def decay(echoes: int) -> Array:
        return np.asarray(np.exp(tissue.r2star_per_s * (-echoes * scanner.opposed_ms / 1000)))

    if name in ("fat_fraction", "r2star"):
        doubt = scanner.noise / (total * scanner.coil * decay(1) + 1e-4)
        lost = np.clip(2 * doubt - 0.7, 0, 1)
        if name == "r2star":
            junk = rng.uniform(0, 300) * (1 + grain)
            value = tissue.r2star_per_s + 200 * np.minimum(doubt, 1) * grain
            return np.asarray(np.maximum(value + lost * (junk - value), 0))
        value = 100 * (tissue.fat / (total + 1e-6) + 0.5 * np.minimum(doubt, 1) * grain)
        return np.asarray(value + lost * (rng.uniform(30, 55) + 40 * grain - value))
    if name in ("water", "fat"):
        signal = getattr(tissue, name) * (1 if scanner.corrected else decay(1))
    elif name == "in_phase":
        signal = total * decay(2)
    else:
        signal = np.abs(tissue.water - tissue.fat) * decay(1)
    # The mean of a Rician value, and what is left of its spread.
    floor = 1.25 * scanner.noise
    return np.asarray(np.abs(np.hypot(signal * scanner.coil, floor) + 0.8 * scanner.noise * grain))
