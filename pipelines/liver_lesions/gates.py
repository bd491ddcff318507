"""Checks that stop a doubtful number. Each withholds as little as it can."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Mask, Refusal, Volume
from pipelines.anatomy.liver import Survey

_NO_LIVER = "No liver was found in this series. Send a CT that covers the upper abdomen."
_LEAST_IN_VIEW_ML = 250
_ADULT_ML = (500, 6000)
_LIVER_HU = (-35, 220)
# A tip with a smaller cut face holds about 1 mL, a thousandth of a liver.
_CUT_FACE_MM2 = 250
# Sound outlines of training and validation scans have a doubt of 0.16 to 0.27.
_CLEAR_DOUBT, _VOLUME_DOUBT, _MOST_DOUBT = 0.25, 0.31, 0.45


def check_hounsfield(ct: Volume) -> float | None:
    """Refuse values that can't be HU. Returns the value at which they were clipped, if any."""
    sample = ct.array[:, ::4, ::4]
    if sample.min() > -30:
        raise Refusal("The values are not HU: none is as low as fat or air. Send the original CT.")
    highest = float(sample.max())
    return highest if highest < 500 and (sample == highest).mean() > 1e-3 else None


def check_in_view(liver: Mask) -> None:
    """Refuse a scan that shows no liver, or only a corner of one."""
    if liver.volume_ml >= _LEAST_IN_VIEW_ML:
        return
    if liver.volume_ml > _LEAST_IN_VIEW_ML / 5 and liver.touches_edge():
        raise Refusal(
            "No liver, or only its edge, is in this series. Send a CT of the upper abdomen."
        )
    raise Refusal(_NO_LIVER)


def check_orientation(found: Survey, others: Iterable[Survey]) -> None:
    """Refuse a scan whose liver is clearer when it is turned over. `others` is lazy."""
    if found.doubt <= _CLEAR_DOUBT:
        return
    least_ml = max(found.liver.volume_ml, _ADULT_ML[0])
    for other in others:
        if other.liver.volume_ml > least_ml and other.doubt < min(found.doubt, _VOLUME_DOUBT):
            raise Refusal(
                "The anatomy lies the other way round than the header says. Check the patient "
                "position entered at the scanner. Situs inversus can't be analysed."
            )


def is_uncertain(doubt: float) -> bool:
    """Whether the outline is too unsure for a volume. Refuses one too unsure for anything."""
    if doubt > _MOST_DOUBT:
        raise Refusal(
            "No liver could be outlined with confidence. Check that the series covers the upper "
            "abdomen and has no heavy artefact; if so, measure by hand."
        )
    return doubt > _VOLUME_DOUBT


def cut_face_mm2(mask: Mask, ct: Volume) -> float:
    """The area over which a mask meets the scan's ends, its sides or the reconstruction circle."""
    depth, rows, columns = mask.grid.shape
    # Outside the circle, a pixel holds one value in every slice, whatever the padding tag says.
    some = ct.array[:: max(depth // 24, 1)]
    unseen = (some.max(axis=0) == some.min(axis=0)) & (some[0] <= -1000)
    beside = ndimage.maximum_filter(np.pad(unseen, 1, constant_values=True), 3)[
        1 : rows + 1, 1 : columns + 1
    ]
    reach = max(round(2 / mask.grid.spacing_mm[2]), 1)  # an outline stops a little short of air
    near = ndimage.maximum_filter(unseen, 2 * reach + 1) | beside
    touching = np.count_nonzero(mask.array[:, near[mask.box[1:]]], axis=1)
    sides = touching @ mask.grid.slab_mm[mask.box[0]] * mask.grid.spacing_mm[2]
    return mask.end_faces_mm2() + float(sides)


def is_cut_off(liver: Mask, ct: Volume) -> bool:
    """Whether the scan leaves out enough of the liver to change its volume."""
    return cut_face_mm2(liver, ct) > _CUT_FACE_MM2


def check_size(volume_ml: float, cut_off: bool) -> None:
    """Refuse an outline that no adult liver has."""
    low, high = _ADULT_ML
    if volume_ml > high or (volume_ml < low and not cut_off):
        raise Refusal(
            f"The outline's size is implausible for an adult liver ({low} to {high} mL). "
            "Check the pixel spacing and the patient's age, and measure by hand."
        )


def check_attenuation(liver_hu: float) -> None:
    """Refuse a liver whose values no contrast phase gives, as on a material map or a MIP."""
    if not _LIVER_HU[0] <= liver_hu <= _LIVER_HU[1]:
        raise Refusal(
            "The liver's values are not those of an ordinary CT. Send the conventional series."
        )


def check_not_projected(ct: Volume, liver: Mask) -> None:
    """Refuse a sliding MIP that its header hides: its maxima last for several slices."""
    step = max(len(liver.array) // 16, 1)
    image, inside = ct.array[liver.box], liver.array[:-1:step, :, :-1]
    here = image[:-1:step, :, :-1][inside]
    across = np.count_nonzero(here == image[1::step, :, :-1][inside])
    along = np.count_nonzero(here == image[:-1:step, :, 1:][inside])
    if across > 0.3 * here.size and across > 3 * along:
        raise Refusal("Values repeat from slice to slice, as in a MIP. Send the source series.")
