"""The lobe of a point, where it lies so far from the usual fissures that there is no doubt."""

from typing import Literal

import numpy as np

from dicomnode.sdk import Array
from pipelines.anatomy.lungs import Lungs, Side

Lobe = Literal["upper", "lower"]
# Seen from the side, the oblique fissure runs from the back at three quarters of the lung's height
# to the diaphragm near the front. The horizontal one lies near the middle of the height.
_FISSURE_AT_FRONT, _FISSURE_AT_BACK = 0.0, 0.78
_DOUBT = 0.24
_ABOVE_MIDDLE_LOBE = 0.7
# After a lobectomy, or with a collapsed lobe, the rest moves.
_USUAL_RIGHT_SHARE = (0.49, 0.59)


def lobe_of(lungs: Lungs, point_lps: Array) -> Lobe | None:
    """Never the middle lobe, all of which lies near a fissure."""
    low, high = _USUAL_RIGHT_SHARE
    if not (all(lungs.whole.values()) and low <= lungs.right_share <= high):
        return None
    side = lungs.side_of(point_lps)
    return lobe_at(side, lungs.place_in(side, point_lps))


def lobe_at(side: Side, place: Array) -> Lobe | None:
    """For a place as `Lungs.place_in` gives it."""
    _, backward, height = place
    above = height - np.interp(backward, (0.1, 1), (_FISSURE_AT_FRONT, _FISSURE_AT_BACK))
    if above < -_DOUBT:
        return "lower"
    if above > _DOUBT and (side == "left" or height > _ABOVE_MIDDLE_LOBE):
        return "upper"
    return None
