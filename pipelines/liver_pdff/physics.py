"""The chemical-shift signal model, and what T1 weighting does to a fat fraction."""

from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Array

MHZ_PER_TESLA = 42.577
# Liver and fat T1 in ms at 1.5 T and at 3 T (de Bazelaire et al., Radiology 2004).
_T1_MS = {"water": (586.0, 809.0), "fat": (343.0, 382.0)}


@dataclass(frozen=True)
class Spectrum:
    """The peaks of fat, relative to water."""

    shifts_ppm: tuple[float, ...]
    shares: tuple[float, ...]

    def signal(self, echo_times_ms: Array, field_t: float) -> Array:
        """The complex signal of pure fat at each echo time, water being 1."""
        hertz = np.array(self.shifts_ppm) * MHZ_PER_TESLA * field_t
        turns = np.exp(2j * np.pi * np.outer(echo_times_ms / 1000, hertz))
        return np.asarray(turns @ self.shares / sum(self.shares))


LIVER_FAT = Spectrum((0.6, -0.5, -1.95, -2.6, -3.4, -3.8), (0.047, 0.039, 0.006, 0.12, 0.7, 0.088))
"""Hamilton et al., NMR in Biomedicine 2011."""


def turned(radians: Array) -> Array:
    """exp(i x) in single precision, several times as fast as numpy's complex exponential."""
    single = radians.astype(np.float32, copy=False)
    return np.stack([np.cos(single), np.sin(single)], axis=-1).view(np.complex64)[..., 0]


def fat_gain(flip_degrees: float, repetition_ms: float, field_t: float) -> float:
    """How much brighter a spoiled gradient echo makes fat than liver water, proton for proton."""

    def recovered(tissue: str) -> float:
        low, high = _T1_MS[tissue]
        left = np.exp(-repetition_ms / (low + (high - low) * (field_t - 1.5) / 1.5))
        return float((1 - left) / (1 - left * np.cos(np.radians(flip_degrees))))

    return recovered("fat") / recovered("water")


def t1_bias_points(signal_percent: float, gain: float) -> float:
    """By how many points a measured fat fraction exceeds the true one."""
    share = float(np.clip(signal_percent, 0, 100)) / 100
    return 100 * (share - share / (share + gain * (1 - share)))
