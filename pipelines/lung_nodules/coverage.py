"""What a search can be said to have covered.

A job with no nodule stores nothing but its warnings, so they are also the record that `report`
reads. Stored jobs begin them with `_PARTIAL` and `_TOO_MANY`: those words must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.sdk.grid import is_at_most
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import Lungs

THIN_CT_MM = 2.5
MOST_LISTED = 50
_PARTIAL, _TOO_MANY = "Partial coverage", "Too many nodules"
_LEAST_CT_MM, _LEAST_MR_MM = 4.0, 10.0
_USUAL_MR_MM = 6.0  # the paper's slices and their gap
_SHORT_MM, _UNEVEN_RIGHT_SHARE = 150, (0.43, 0.65)


@dataclass(frozen=True)
class Coverage:
    """What a finished search left out."""

    lacks_lung: bool
    lacks_nodules: bool

    @classmethod
    def of(cls, warnings: Sequence[str]) -> "Coverage":
        """From the warnings that this module wrote."""
        topics = {warning.partition(":")[0] for warning in warnings}
        return cls(_PARTIAL in topics, _TOO_MANY in topics)


def count_warning(count: int) -> str | None:
    """What was found, but is not listed."""
    if count <= MOST_LISTED:
        return None
    return f"{_TOO_MANY}: only the largest {MOST_LISTED} of {count} are given."


def smallest_mm(chest: Chest) -> float:
    """The smallest nodule that is searched for. Through thick slices it must fill two."""
    least_mm, up_to_mm = (_LEAST_CT_MM, THIN_CT_MM) if chest.is_ct else (_LEAST_MR_MM, _USUAL_MR_MM)
    return least_mm if is_at_most(chest.slice_mm, up_to_mm) else round(2 * chest.slice_mm)


def lung_warning(lungs: Lungs) -> str | None:
    """What was not searched."""
    absent = [side for side, mask in lungs.sides.items() if not mask]
    cut = [side for side, whole in lungs.whole.items() if not whole and side not in absent]
    parts = [f"no {side} lung was found" for side in absent]
    if cut:
        parts.append(f"the scan cuts off {'both lungs' if len(cut) > 1 else f'the {cut[0]} lung'}")
    if not parts:
        return _airless_warning(lungs)
    return (
        f"{_PARTIAL}: {' and '.join(parts)}. Only the {lungs.both.volume_ml / 1000:.1f} L "
        "of lung in view was searched, and zones are estimates."
    )


def _airless_warning(lungs: Lungs) -> str | None:
    heights_mm = [np.ptp(mask.bounds_lps()[:, 2]) for mask in lungs.sides.values()]
    low, high = _UNEVEN_RIGHT_SHARE
    if min(heights_mm) >= _SHORT_MM and low <= lungs.right_share <= high:
        return None
    return (
        "A lung is short or much smaller than the other, as with effusion, collapse, surgery or a "
        "shallow breath. Airless lung was not searched, and zones are thirds of what holds air."
    )
