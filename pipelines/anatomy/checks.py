"""What the pixels say of a scan, whatever the organ."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, Refusal, Volume


def check_hounsfield(ct: Volume) -> float | None:
    """Refuse values that can't be HU. Returns the value at which they were clipped, if any."""
    sample = ct.array[:, ::4, ::4]
    if sample.min() > -30:
        raise Refusal("The values are not HU: none is as low as fat or air. Send the original CT.")
    highest = float(sample.max())
    return highest if highest < 500 and (sample == highest).mean() > 1e-3 else None


def _unseen(ct: Volume) -> Array:
    """Outside the circle, a pixel holds one value in every slice, whatever the padding tag says."""
    some = ct.array[:: max(len(ct.array) // 24, 1)]
    return np.asarray((some.max(axis=0) == some.min(axis=0)) & (some[0] <= -1000))


def clearance_of(ct: Volume) -> Volume:
    """One slice that stands for all: millimetres to the edge of the field of view."""
    unseen = _unseen(ct)
    rows, columns = np.indices(unseen.shape) - (np.array(unseen.shape)[:, None, None] - 1) / 2
    # Within the circle, what never varies is air without noise.
    seen = ~(unseen & (np.hypot(rows, columns) > 0.48 * max(unseen.shape)))
    distance = ndimage.distance_transform_edt(np.pad(seen, 1), ct.grid.spacing_mm[1:])
    return Volume(distance[None, 1:-1, 1:-1], ct.grid)


def cut_face_mm2(mask: Mask, ct: Volume) -> float:
    """The area over which a mask meets the scan's ends, its sides or the reconstruction circle."""
    _, rows, columns = mask.grid.shape
    unseen = _unseen(ct)
    beside = ndimage.maximum_filter(np.pad(unseen, 1, constant_values=True), 3)[
        1 : rows + 1, 1 : columns + 1
    ]
    reach = max(round(2 / mask.grid.spacing_mm[2]), 1)  # an outline stops a little short of air
    near = ndimage.maximum_filter(unseen, 2 * reach + 1) | beside
    touching = np.count_nonzero(mask.array[:, near[mask.box[1:]]], axis=1)
    sides = touching @ mask.grid.slab_mm[mask.box[0]] * mask.grid.spacing_mm[2]
    return mask.end_faces_mm2() + float(sides)


def check_not_projected(ct: Volume, organ: Mask) -> None:
    """Refuse a sliding MIP that its header hides: its maxima last for several slices."""
    step = max(len(organ.array) // 16, 1)
    image, inside = ct.array[organ.box], organ.array[:-1:step, :, :-1]
    here = image[:-1:step, :, :-1][inside]
    across = np.count_nonzero(here == image[1::step, :, :-1][inside])
    along = np.count_nonzero(here == image[:-1:step, :, 1:][inside])
    if across > 0.3 * here.size and across > 3 * along:
        raise Refusal("Values repeat from slice to slice, as in a MIP. Send the source series.")
