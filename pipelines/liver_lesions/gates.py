"""Checks that stop a doubtful number. Each withholds as little as it can."""

from collections.abc import Iterable

from dicomnode.sdk import Mask, Refusal, Volume
from pipelines.anatomy.field_of_view import FieldOfView
from pipelines.anatomy.liver import Survey

_NO_LIVER = "No liver was found in this series. Send a CT that covers the upper abdomen."
_LEAST_IN_VIEW_ML = 250
_ADULT_ML = (500, 6000)
_LIVER_HU = (-35, 220)
# A tip with a smaller cut face holds about 1 mL, a thousandth of a liver.
_CUT_FACE_MM2 = 250
# Sound outlines of training and validation scans have a doubt of 0.16 to 0.27.
_CLEAR_DOUBT, _VOLUME_DOUBT, _MOST_DOUBT = 0.25, 0.31, 0.45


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


def is_cut_off(liver: Mask, ct: Volume) -> bool:
    """Whether the scan leaves out enough of the liver to change its volume."""
    return FieldOfView(ct).cut_face_mm2(liver) > _CUT_FACE_MM2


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
