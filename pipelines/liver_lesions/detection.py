"""Lesions within a liver: the network's, and deposits too dense for its window."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Grid, Mask, Model, Volume
from pipelines.anatomy.parenchyma import parenchyma_hu
from pipelines.liver_lesions.channels import lesion_channels

_MARGIN_MM = 12.0
_SURE = 0.9
"""A candidate needs one voxel this probable."""
_DEPOSIT_HU = 400.0
_DEPOSIT_LEAST_ML = 0.05


@dataclass(frozen=True)
class Region:
    """The liver's surroundings on the lesion network's grid."""

    image: Volume
    liver: Array
    liver_hu: float

    @classmethod
    def of(cls, ct: Volume, liver: Mask, model: Model) -> "Region":
        """Cut the region out of a scan."""
        grid = model.grid_over(ct.grid, liver.bounds_lps(_MARGIN_MM))
        image = ct.on(grid, window=(model.window[0], 1000), outside=model.window[0])
        inside = liver.share_on(grid) > 0.5
        return cls(image, inside, parenchyma_hu(image.array, inside))

    def logit(self, model: Model, head: str = "final") -> Volume:
        """The network's answer."""
        channels = lesion_channels(self.image.array, model.window, self.liver_hu)
        return model.logits(channels, self.image.grid, head)["lesion"]


def candidates(logit: Volume, region: Region, liver: Mask, threshold: float) -> list[Mask]:
    """Each connected part that the network is sure of, on the liver's own grid."""
    level = float(special.logit(threshold))
    labels, _ = ndimage.label((logit.array > level) & region.liver)
    lesions = []
    for number, tight in enumerate(ndimage.find_objects(labels), start=1):
        box = _widened(tight, (2, 2, 2), logit.grid)
        own, values = labels[box] == number, logit.array[box]
        if special.expit(values[own].max()) < _SURE:
            continue
        near = ndimage.maximum_filter(own, 3) & (own | (labels[box] == 0))
        field = Volume(np.where(near, values, np.minimum(values, level - 2)), logit.grid.crop(box))
        lesions.append(field.above(level, on=liver.grid) & liver)
    return [lesion for lesion in lesions if lesion]


def with_deposits(
    lesions: list[Mask], ct: Volume, liver: Mask, liver_hu: float, blood_hu: float
) -> list[Mask]:
    """Add dense deposits, outlined at half their height.

    The network sees nothing above 160 HU, so it can't tell a small deposit from a vessel, and a
    rim of liver inside its outline would pull a deposit's mean down by hundreds of HU.
    """
    box = _widened(liver.box, (2, 8, 8), liver.grid)
    dense = Mask.from_array(ct.array[box] > max(_DEPOSIT_HU, 1.3 * blood_hu), ct.grid, box)
    for core in dense.components() if dense & liver else ():
        if core.volume_ml < _DEPOSIT_LEAST_ML:
            break
        if (core & liver).volume_ml < 0.7 * core.volume_ml:  # a rib
            continue
        half = (float(np.median(ct.values(core))) + liver_hu) / 2
        around = grown(core, 2.0)
        deposit = Mask.from_array(around.array & (ct.array[around.box] > half), ct.grid, around.box)
        halo, merged = grown(deposit, 3.0), deposit
        for lesion in [lesion for lesion in lesions if lesion & halo]:
            lesions = [other for other in lesions if other is not lesion]
            # More than a thin rim beyond the deposit is tumour that took up none of it.
            if (lesion - halo).volume_ml > 0.15 * lesion.volume_ml or (
                ct.values(lesion - deposit) > half
            ).any():
                merged = merged | lesion
        lesions = [*lesions, merged]
    return lesions


def grown(mask: Mask, by_mm: float) -> Mask:
    """A mask with a margin of at least one voxel."""
    reach = [max(round(by_mm / step), 1) for step in mask.grid.spacing_mm]
    box = _widened(mask.box, tuple(reach), mask.grid)
    return Mask.from_array(
        ndimage.maximum_filter(mask.within(box), [2 * n + 1 for n in reach]), mask.grid, box
    )


def _widened(box: tuple[slice, ...], by: tuple[int, ...], grid: Grid) -> tuple[slice, ...]:
    return tuple(
        slice(max(s.start - n, 0), min(s.stop + n, size))
        for s, n, size in zip(box, by, grid.shape, strict=True)
    )
