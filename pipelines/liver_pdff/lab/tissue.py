"""Water, fat and R2* in each voxel of a body, for one made-up patient."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dicomnode.learning.augmentation import smooth_noise
from dicomnode.sdk import Array
from pipelines.liver_pdff.lab.body import ORGANS, Body

_HU_KNOTS = (20, 55, 90, 130, 160, 200)
# The signal of each of `ORGANS` relative to liver, from strong T1 weighting to none.
_ORGAN_SIGNAL = ((0.55, 1.2), (0.5, 1.2), (0.2, 1.5), (0.3, 1.3), *[(0.3, 1.3)] * 3)


@dataclass(frozen=True)
class Patient:
    """What a simulation is asked for."""

    pdff_percent: float
    variation: float
    """The spread of fat across the liver, as a share of its mean."""
    r2star_per_s: float
    added_fat_mm: float


@dataclass(frozen=True)
class Tissue:
    """Signals at an echo time of zero."""

    water: Array
    fat: Array
    r2star_per_s: Array
    pdff_percent: Array
    """What the parenchyma has, or would have, at each voxel."""


def field(rng: Generator, body: Body, spacing_mm: Array, cell_mm: float) -> Array:
    """Smooth noise of unit spread over a body."""
    return smooth_noise(rng, body.liver.shape, np.maximum(cell_mm / spacing_mm, 1))


def tissue_of(
    rng: Generator, body: Body, spacing_mm: Array, patient: Patient, any_contrast: bool = False
) -> Tissue:
    """With `any_contrast`, each kind of tissue gets a brightness that no sequence need give."""

    def level(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(-1.4, 1.2)) if any_contrast else rng.uniform(low, high))

    broad, patchy = field(rng, body, spacing_mm, 70), field(rng, body, spacing_mm, 18)
    added = np.clip((patient.added_fat_mm * (1 + 0.25 * broad) - body.outside_mm) / 3, 0, 1)
    added *= body.air * (body.outside_mm > 0)
    # Clipped CT shows no bowel gas, so some is put in the fat and in unlabelled organs.
    bubbles = np.clip(4 * (patchy + 0.6 * broad - rng.uniform(1.4, 3.5)), 0, 1)
    solid = 1 - bubbles * (1 - body.liver) * np.isin(body.organs, (0, 1 + ORGANS.index("stomach")))
    adipose = (body.fat + added) * solid
    soft = np.clip(1 - body.fat - body.air, 0, 1) * solid
    own = np.minimum(body.liver, soft)
    vessels, lesions = np.minimum(body.vessels, own), np.minimum(body.lesions, own)
    parenchyma, other = np.maximum(own - vessels - lesions, 0), soft - own

    muscle = level(0.45, 1.1)
    curve = [muscle * rng.uniform(0.8, 1.2), muscle, *(level(0.45, 1.15) for _ in _HU_KNOTS[2:])]
    signal = np.interp(np.arange(256), _HU_KNOTS, curve).astype(np.float32)[
        body.hu.astype(np.uint8)
    ]
    organs = np.array([0, *(level(*span) for span in _ORGAN_SIGNAL)], np.float32)
    signal = np.where(body.organs > 0, organs[body.organs.astype(np.uint8)], signal)
    signal *= 1 + rng.uniform(0, 0.1) * patchy
    marrow, bone = rng.uniform(0.1, 0.7), level(0.15, 0.8) * body.bone * other
    plain = signal * (1 - body.bone) * other
    muscle_fat = rng.uniform(0, 0.1) * np.clip(1 + 0.5 * patchy, 0, 2)

    spread = patient.variation * (0.9 * np.tanh(broad) + 0.15 * patchy)
    pdff = np.clip(patient.pdff_percent / 100 * (1 + spread), 0, 0.49)
    fat_signal, fat_share = adipose * level(0.9, 2.6), rng.uniform(0.88, 0.97)
    water = (
        parenchyma * (1 - pdff) + vessels * level(0.35, 1.15) + lesions * level(0.5, 1.1)
        + plain * (1 - muscle_fat) + bone * (1 - marrow) + fat_signal * (1 - fat_share)
        + (body.air - added) * (body.outside_mm == 0) * rng.uniform(0, 0.06)
    )  # fmt: skip
    fat = parenchyma * pdff + plain * muscle_fat + bone * marrow + fat_signal * fat_share
    r2star = (
        parenchyma * patient.r2star_per_s * (1 + 0.06 * broad) + vessels * rng.uniform(8, 22)
        + lesions * rng.uniform(12, 40) + adipose * rng.uniform(25, 60)
        + other * (rng.uniform(20, 55) * (1 + 0.25 * patchy) + body.bone * rng.uniform(50, 200))
    ) / np.maximum(soft + adipose, 1e-3)  # fmt: skip
    r2star += 4 * (soft + adipose) * (1 - soft - adipose) * rng.uniform(30, 200)  # beside air
    return Tissue(*(np.maximum(a, 0, dtype=np.float32) for a in (water, fat, r2star, 100 * pdff)))
