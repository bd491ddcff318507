"""The network's lesions within a liver."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Mask, Model, Volume
from pipelines.anatomy.parenchyma import parenchyma_hu
from pipelines.liver_lesions.channels import lesion_channels

_MARGIN_MM = 12.0
_VIEWS = ((), (0, 2), (1, 2))
_SURE = 0.98
"""A candidate needs one voxel this probable."""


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
        """The network's answer, averaged over three flips, which leaves fewer false lesions."""
        grid, total = self.image.grid, np.zeros_like(self.image.array)
        channels = lesion_channels(self.image.array, model.window, self.liver_hu)
        for axes in _VIEWS:
            flipped = [np.flip(channel, axes) for channel in channels]
            total += np.flip(model.logits(flipped, grid, head)["lesion"].array, axes)
        return Volume(total / len(_VIEWS), grid)


def candidates(logit: Volume, region: Region, liver: Mask, threshold: float) -> list[Mask]:
    """Each connected part that the network is sure of, on the liver's own grid."""
    level = float(special.logit(threshold))
    labels, _ = ndimage.label((logit.array > level) & region.liver)
    lesions = []
    for number, tight in enumerate(ndimage.find_objects(labels), start=1):
        box = logit.grid.widened(tight, (2, 2, 2))
        own, values = labels[box] == number, logit.array[box]
        if special.expit(values[own].max()) < _SURE:
            continue
        near = ndimage.maximum_filter(own, 3) & (own | (labels[box] == 0))
        field = Volume(np.where(near, values, np.minimum(values, level - 2)), logit.grid.crop(box))
        lesions.append(field.above(level, on=liver.grid) & liver)
    return [lesion for lesion in lesions if lesion]
