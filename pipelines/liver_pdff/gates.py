"""Checks that stop a doubtful number."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, Refusal, Volume
from pipelines.liver_pdff.maps import Maps, signal_percent
from pipelines.liver_pdff.outline import Outline
from pipelines.liver_pdff.physics import fat_gain, t1_bias_points

MOST_R2STAR_PER_S = 300
"""Beyond it, the later echoes of an ordinary protocol hold little but noise."""
MOST_T1_BIAS_POINTS = 2.0
_LIVER_ML = (150, 7000)
_MOST_DOUBT = 0.6
_SWAPPED_ML, _SWAPPED_MM, _SWAPPED_SLICE_MM = 4.0, 11.0, 30.0
_MOST_MISFIT, _MOST_SD_POINTS, _MOST_DISAGREEMENT_POINTS = 0.15, 12.0, 8.0
_MOST_FOLDED_FIT_PERCENT = 40.0
_CUT_FACES_MM2 = 2500
_SWAP = (
    "Fat and water are swapped in {} the liver. Reconstruct or repeat the scan, shimmed over the "
    "liver."
)
_IRON = "The liver holds too much iron for a valid fat fraction: {}. Use an iron protocol."


_UNFITTED = (
    "Much of the liver is blank in the scanner's maps, so its fit failed, as it does with iron "
    "overload. Check the source images."
)
_MOST_UNFITTED = 0.3


def is_liver(found: Outline, liver: Mask) -> bool:
    """Whether an outline is sure enough, and of a size that a liver or a slab of one has."""
    return _LIVER_ML[0] <= liver.volume_ml <= _LIVER_ML[1] and found.doubt <= _MOST_DOUBT


def no_liver() -> Refusal:
    """For a scan in which no outline passes."""
    return Refusal(
        "No liver could be outlined with confidence. Check that the scan covers the upper abdomen "
        "and has no heavy artefact; if so, measure by hand."
    )


def is_whole(liver: Mask) -> bool:
    """Whether enough of the liver is in the scan to tell its segments from its shape."""
    return liver.end_faces_mm2() <= _CUT_FACES_MM2


def check_iron(maps: Maps, liver: Mask) -> None:
    """By R2*, or else by a liver that fades between the opposed and the in-phase echo."""
    if "r2star" in maps.sets:
        rates = maps.volume("r2star").values(liver)
        if np.mean(rates == 0) > _MOST_UNFITTED:
            raise Refusal(_UNFITTED)
        rate = float(np.median(rates))
        if rate > MOST_R2STAR_PER_S:
            raise Refusal(_IRON.format(f"R2* is about {rate:.0f}/s, past {MOST_R2STAR_PER_S}/s"))
    elif {"in_phase", "opposed_phase"} <= maps.sets.keys():
        later, first = (
            np.median(maps.volume(n).values(liver)) for n in ("in_phase", "opposed_phase")
        )
        if later < 0.8 * first:
            raise Refusal(_IRON.format("it is darker in phase than opposed"))


def check_swap(maps: Maps, liver: Mask) -> None:
    """No liver is more than half fat, so a thick or wide patch that is has been swapped."""
    inner = ndimage.binary_erosion(liver.array, np.ones((1, 3, 3)))
    between = ndimage.binary_erosion(inner, np.ones((3, 1, 1)))
    # A map that ends at 50 % shows a swap, if at all, by reaching its end.
    limits = (
        (maps.sets["fat_fraction"], 49.5 if maps.folded else 50.5),
        (signal_percent(maps.sets), 50.5),
    )
    for percent, limit in ((percent, limit) for percent, limit in limits if percent is not None):
        fatty = ndimage.uniform_filter((percent[liver.box] > limit).astype("f4"), (1, 3, 3)) > 0.5
        thick = _patches(fatty & inner, liver, (_SWAPPED_MM,) * 3)
        wide = _patches(fatty & between, liver, (0, _SWAPPED_SLICE_MM, _SWAPPED_SLICE_MM))
        if wide or thick.volume_ml >= _SWAPPED_ML:
            raise Refusal(_SWAP.format("all of" if fatty[inner].mean() > 0.9 else "part of"))


def _patches(where: Array, liver: Mask, sides_mm: tuple[float, ...]) -> Mask:
    """The parts of an array over the liver's box that hold a block of some size."""
    sides = np.maximum(np.round(np.divide(sides_mm, liver.grid.spacing_mm)), 1).astype(int).tolist()
    kept = ndimage.maximum_filter(ndimage.minimum_filter(where, sides, mode="constant"), sides)
    return Mask.from_array(kept, liver.grid, liver.box)


def check_not_blank(maps: Maps, liver: Mask) -> None:
    """A scanner writes 0 where its fit fails. A true 0 has an R2* beside it, or no fat signal."""
    if maps.source != "scanner" or np.mean(maps.volume("fat_fraction").values(liver) == 0) < 0.8:
        return
    expected = signal_percent(maps.sets)
    if expected is None:
        is_borne_out = "r2star" in maps.sets
    else:
        is_borne_out = bool(np.median(Volume(expected, maps.grid).values(liver)) < 4)
    if not is_borne_out:
        raise Refusal(_UNFITTED)


def check_agreement(maps: Maps, liver: Mask) -> None:
    """The scanner's map and its water and fat images must tell the same story."""
    expected = signal_percent(maps.sets)
    if maps.source != "scanner" or expected is None:
        return
    stated, seen = (
        float(np.median(Volume(percent, maps.grid).values(liver)))
        for percent in (maps.sets["fat_fraction"], expected)
    )
    if abs(stated - seen) > _MOST_DISAGREEMENT_POINTS + 0.15 * min(stated, seen):
        raise Refusal(
            "The fat fraction map contradicts the water and fat images in the liver, so its unit "
            "is wrong or they are from different acquisitions. Send the sets of one."
        )


def check_fit(maps: Maps, liver: Mask) -> None:
    """Refuse echoes that the signal model does not explain, or can't resolve."""
    if maps.misfit is None:
        return
    if np.median(Volume(maps.misfit, maps.grid).values(liver)) > _MOST_MISFIT:
        raise Refusal(
            "The echoes do not fit a mix of water and fat. Check them for motion, noise and wrong "
            "echo times, or send the scanner's own fat fraction map."
        )
    percent = maps.volume("fat_fraction").values(liver)
    if maps.folded and np.median(percent) > _MOST_FOLDED_FIT_PERCENT:
        raise Refusal(
            f"The liver is over {_MOST_FOLDED_FIT_PERCENT:.0f} % fat, which magnitude echoes can't "
            "measure. Send the phase images too, or the scanner's own fat fraction map."
        )


def is_too_noisy(percent: Array) -> bool:
    """Whether the values in an ROI scatter so widely that their mean says nothing."""
    return bool(percent.std() > _MOST_SD_POINTS)


def is_noise_floor(maps: Maps, liver: Mask) -> bool:
    """Whether a two-point fat image holds far more than the in and opposed phases bear out."""
    if maps.source != "two_point" or not {"in_phase", "opposed_phase"} <= maps.sets.keys():
        return False
    percent, in_phase, opposed = (
        maps.volume(name).values(liver).mean()
        for name in ("fat_fraction", "in_phase", "opposed_phase")
    )
    return bool(percent - 50 * (1 - opposed / in_phase) > _MOST_DISAGREEMENT_POINTS)


def t1_bias(maps: Maps, percent: float) -> float | None:
    """In points, at the measured fat fraction or at 10 %, whichever is more; None if unknown."""
    if not {"FlipAngle", "RepetitionTime"} <= maps.protocol.keys():
        return None
    field_t = maps.protocol.get("MagneticFieldStrength", 3.0)
    gain = fat_gain(maps.protocol["FlipAngle"], maps.protocol["RepetitionTime"], field_t)
    return t1_bias_points(max(percent, 10), gain)
