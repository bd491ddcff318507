"""Checks that stop a doubtful search."""

import numpy as np

from dicomnode.sdk import Array, Refusal
from dicomnode.sdk.grid import is_at_most
from pipelines.anatomy import checks
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import Lungs
from pipelines.lung_nodules.coverage import THIN_CT_MM

_NO_LUNGS = "No lungs were found in this series. Send a scan that covers the chest."
_THICKEST_CT_MM = 5.0
_LEAST_IN_VIEW_ML, _LEAST_ADULT_ML, _MOST_ML = 250, 1000, 11_000
_AERATED_HU = -500
_DARKER_THAN, _NOISY_SHARE = 0.5, 0.33


def check_scan(chest: Chest) -> None:
    """Refuse a CT whose slices are too thick, or whose values can't show lung."""
    if not chest.is_ct:
        if not chest.volume.frames and _is_shifted_ct(chest.volume.array[:, ::4, ::4]):
            raise Refusal("This looks like CT whose values are not in HU. Save it in HU.")
        return
    if not is_at_most(chest.slice_mm, _THICKEST_CT_MM):
        raise Refusal(
            f"The slices are {chest.slice_mm:.3g} mm thick or apart. Send a reconstruction of "
            f"{_THICKEST_CT_MM:g} mm or thinner, best {THIN_CT_MM:g} mm or thinner."
        )
    if chest.volume.array[:, ::4, ::4].min() > -850:
        raise Refusal(
            "No value is as low as that of lung, so the image is clipped or not in HU. "
            "Send the original CT."
        )


def _is_shifted_ct(sample: Array) -> bool:
    """NIfTI without its rescale has fat and muscle in two narrow peaks either side of 1000."""
    body = sample[sample > 500]
    fat, between, muscle = (int((abs(body - at) < 35).sum()) for at in (910, 985, 1060))
    return bool(min(fat, muscle) > max(between, 0.1 * body.size) and fat + muscle > body.size / 2)


def check_lungs(chest: Chest, lungs: Lungs) -> None:
    """Refuse a scan that shows no lungs, or something else in their place."""
    if lungs.both.volume_ml < _LEAST_IN_VIEW_ML or not lungs.on_sketch:
        raise Refusal(_NO_LUNGS)
    if lungs.both.volume_ml > _MOST_ML:
        raise Refusal("The lungs are larger than any patient's. Check the pixel spacing.")
    if all(lungs.whole.values()) and lungs.both.volume_ml < _LEAST_ADULT_ML:
        raise Refusal("The lungs hold less air than an adult's. Children can't be analysed.")
    within = float(np.median(lungs.sketch.values(lungs.on_sketch)))
    if chest.is_ct:
        if within > _AERATED_HU:
            raise Refusal(
                "The lungs hold too little air for nodules to be told apart. Read by eye."
            )
        checks.check_not_projected(lungs.sketch, lungs.on_sketch)
        return
    if within >= _DARKER_THAN * np.percentile(_around(lungs), 75):
        raise Refusal(_NO_LUNGS)


def noise_warning(chest: Chest, lungs: Lungs) -> str | None:
    """On MR a lung is as bright as the noise, and a lesion may be no brighter than muscle."""
    if chest.is_ct:
        return None
    within = np.median(lungs.sketch.values(lungs.on_sketch))
    if within < _NOISY_SHARE * np.median(_around(lungs)):
        return None
    return "The lungs are hardly darker than the chest wall, so even large lesions may be missed."


def _around(lungs: Lungs) -> Array:
    wall = lungs.on_sketch.grown(20) - lungs.on_sketch
    return lungs.sketch.values(wall or lungs.on_sketch)
