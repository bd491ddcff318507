"""What the pixels say of a scan, whatever the organ."""

import numpy as np

from dicomnode.sdk import Mask, Refusal, Volume


def check_hounsfield(ct: Volume) -> float | None:
    """Refuse values that can't be HU. Returns the value at which they were clipped, if any."""
    sample = ct.array[:, ::4, ::4]
    if sample.min() > -30:
        raise Refusal("The values are not HU: none is as low as fat or air. Send the original CT.")
    highest = float(sample.max())
    return highest if highest < 500 and (sample == highest).mean() > 1e-3 else None


def check_not_projected(ct: Volume, organ: Mask) -> None:
    """Refuse a sliding MIP that its header hides: its maxima last for several slices."""
    step = max(len(organ.array) // 16, 1)
    image, inside = ct.array[organ.box], organ.array[:-1:step, :, :-1]
    here = image[:-1:step, :, :-1][inside]
    across = np.count_nonzero(here == image[1::step, :, :-1][inside])
    along = np.count_nonzero(here == image[:-1:step, :, 1:][inside])
    if across > 0.3 * here.size and across > 3 * along:
        raise Refusal("Values repeat from slice to slice, as in a MIP. Send the source series.")
