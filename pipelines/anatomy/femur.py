"""The shafts of the femora, which tell a thigh from any other part of the body."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array
from pipelines.anatomy import planar
from pipelines.anatomy.tissues import AIR_BELOW_HU, PIXEL_MM, SLICE_MM, Tissues

LEAST_SHAFT_MM = 45.0
_CORTEX_HU, _DENSEST_HU = 450.0, 560.0
_SHAFT_MM2 = (230.0, 1400.0)
_LEAST_MUSCLE_MM2 = 4000.0
_LEAST_COVER_MM = 12.0


@dataclass(frozen=True)
class Shaft:
    """The centre of a femur's shaft in each slice that shows it, from the feet up."""

    centres_lps: Array

    @property
    def span_mm(self) -> tuple[float, float]:
        """Its lowest and highest level."""
        return float(self.centres_lps[0, 2]), float(self.centres_lps[-1, 2])

    def at(self, z_mm: Array | float) -> Array:
        """The centre at any levels; beyond the shaft, straight above or below its end."""
        x, y, z = self.centres_lps.T
        return np.stack([np.interp(z_mm, z, x), np.interp(z_mm, z, y), np.asarray(z_mm)], axis=-1)


def shafts_in(tissues: Tissues) -> list[Shaft]:
    """None, one or two shafts, from the patient's right to left."""
    stacks = tissues.ct.array, tissues.flesh, tissues.skin.height.array
    bulk = planar.each_slice(_shaft_sections, *stacks)
    # A few slices may fail the tests, where a vessel or a streak touches the bone.
    runs, _ = ndimage.label(ndimage.maximum_filter1d(bulk > 0, 9, axis=0))
    runs[bulk == 0] = 0
    boxes = ndimage.find_objects(runs)
    weights = np.bincount(runs.ravel(), bulk.ravel())[1:]
    shafts: list[Shaft] = []
    for n in np.argsort(-weights):
        own = runs[boxes[n]] == n + 1
        seen = np.flatnonzero(own.any(axis=(1, 2)))
        if len(seen) * SLICE_MM < LEAST_SHAFT_MM:
            continue
        at = np.array([(k, *ndimage.center_of_mass(own[k])) for k in seen])
        at[:, 1:] = ndimage.gaussian_filter1d(at[:, 1:], 1.5, axis=0, mode="nearest")
        shaft = Shaft(tissues.ct.grid.to_lps(at + [part.start for part in boxes[n]]))
        if not shafts or (len(shafts) == 1 and _are_a_pair(shafts[0], shaft)):
            shafts.append(shaft)
    return sorted(shafts, key=lambda shaft: shaft.centres_lps[:, 0].mean())


def _are_a_pair(first: Shaft, second: Shaft) -> bool:
    low, high = max(first.span_mm[0], second.span_mm[0]), min(first.span_mm[1], second.span_mm[1])
    level = (low + high) / 2
    return bool(high > low and abs(first.at(level)[0] - second.at(level)[0]) > 60)


def _shaft_sections(hu: Array, flesh: Array, skin_height_mm: Array) -> Array:
    """Each round bone that lies deep in one of the slice's main masses of muscle, marked with
    that mass's area. A shin lies under the skin, and an arm beside a larger mass or a lung."""
    marked = np.zeros(hu.shape, np.float32)
    bones, _ = ndimage.label(planar.filled(hu > _CORTEX_HU))
    masses, _ = ndimage.label(planar.filled(flesh) | (bones > 0))
    areas_mm2 = np.bincount(masses.ravel()) * PIXEL_MM**2
    for number, tight in enumerate(ndimage.find_objects(bones), start=1):
        area_mm2 = np.count_nonzero(bones[tight] == number) * PIXEL_MM**2
        if not _SHAFT_MM2[0] < area_mm2 < _SHAFT_MM2[1]:
            continue
        box = tuple(slice(max(side.start - 6, 0), side.stop + 6) for side in tight)
        bone = bones[box] == number
        mass = masses[box][bone][0]
        away_px = planar.depth(~bone)
        if (
            (planar.depth(bone).max() * PIXEL_MM) ** 2 * np.pi > 0.5 * area_mm2
            and hu[box][bone].max() > _DENSEST_HU
            and areas_mm2[mass] > max(_LEAST_MUSCLE_MM2, 0.4 * areas_mm2[1:].max())
            and skin_height_mm[box][bone].max() < -_LEAST_COVER_MM
            and flesh[box][(away_px > 2) & (away_px < 6)].mean() > 0.6
            and (hu[masses == mass] < AIR_BELOW_HU).mean() < 0.01
            and areas_mm2[mass] > 5 * np.count_nonzero(bones[masses == mass]) * PIXEL_MM**2
        ):
            marked[box][bone] = areas_mm2[mass]
    return marked
