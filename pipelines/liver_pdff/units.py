"""What a scanner's map is counted in: stated by its header, and checked against its pixels."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, Refusal, Volume

_FACTORS = {1.0: "percent", 0.1: "per mille", 0.01: "hundredths of a percent", 100.0: "fractions"}
_STATED_FAT = {r"%|percent|pct": 1.0, r"\[ppth\]|‰|per.?mille?|0?\.1 ?%": 0.1}
_STATED_RATE = {r"1?/s|s-1|s\^-1|hz": 1.0, r"1?/ms|ms-1": 1000.0, r"0?\.1 ?(/s|hz)": 0.1}
_STATED_TIME = {"ms|msec|milliseconds?": 1.0, "s|sec|seconds?": 1000.0, "us|usec": 0.001}
_PURE_FAT_PERCENT = (75, 108)
_BODY_R2STAR_PER_S = (9, 85)  # the lower quartile of muscle, fat and bowel, at 1.5 and 3 T
_USUAL_R2STAR_PER_S = (15, 70)
_IMAGES = "the water and fat images"
_SEND = "Send the map as the scanner made it, with its water and fat images."
_UNSETTLED = f"The unit of the fat fraction map can't be settled from its header or pixels. {_SEND}"


@dataclass(frozen=True)
class FatScale:
    """How to read a fat fraction map."""

    factor: float
    """What turns its values into percent."""
    folded: bool
    """It spans 0 to 50 %, as a fit to magnitudes does, which shows 90 % as 10 %."""
    witness: str
    """What bears the factor out, besides the map's own range."""

    def __str__(self) -> str:
        basis = f"its range and {self.witness}" if self.witness else "its range"
        return f"The scanner's fat fraction map is in {_FACTORS[self.factor]}, by {basis}."


def fat_scale(scanned: Volume, signal_percent: Array | None, tissue: Array | None) -> FatScale:
    """`signal_percent` is the share of fat in the water and fat images, sound within `tissue`."""
    stated = _stated(scanned, _STATED_FAT)
    values = scanned.array if tissue is None else np.where(tissue, scanned.array, 0)
    plateau, peak = _plateau(values), float(np.percentile(values[:, ::2], 99.95))
    if signal_percent is not None and tissue is not None:
        seen = _by_comparison(scanned.array[tissue], signal_percent[tissue], peak)
        if seen and stated in (None, seen.factor):
            return seen
        if seen:
            raise _contradiction(scanned)
    for factor in [stated] if stated else _FACTORS:
        witness = "its header" if stated else ""
        # In air, the map is noise, which some scanners let run from -100 to 200 %.
        if _is_pure_fat(plateau * factor) and (stated or peak * factor <= 250):
            return FatScale(factor, False, witness)
        if 42 <= peak * factor <= 53:
            return FatScale(factor, True, witness)
        if stated and plateau * factor < _PURE_FAT_PERCENT[0] and peak * factor > 53:
            return FatScale(factor, plateau * factor < 53, witness)
    raise _contradiction(scanned) if stated else Refusal(_UNSETTLED)


def check_folded(percent: Volume, scale: FatScale, liver: Mask) -> None:
    """Refuse a map that spans 0 to 50 only because its unit is odd: its body fat is at the top."""
    if not scale.folded or scale.witness == _IMAGES:
        return
    body = np.where(liver.grown(10).full(), 0, percent.array)
    # Where the header bears the unit out, body fat that all reads 50 has merely been clipped.
    if _plateau(body, 97) > 39 and not (scale.witness and np.median(body[body > 39]) > 49.9):
        raise Refusal(_UNSETTLED)


def r2star_per_s(scanned: Volume, is_time: bool, tissue: Array) -> tuple[Array, str]:
    """An R2* or T2* map as R2*, and a sentence if its unit had to be inferred.

    That is the one unit which makes the tissues without iron plausible.
    """
    stated, values = _stated(scanned, _STATED_TIME if is_time else _STATED_RATE), scanned.array
    # These two write 1/s and ms, so a map that seems ten times too high is not rescaled.
    is_plain = re.match("ge|philips", str(scanned.acquisition.get("Manufacturer")), re.IGNORECASE)
    inside = values[tissue & (values > 0)]
    # A map of the liver alone has no such tissues to go by.
    may_infer = not (stated or is_plain) and inside.size > 0.6 * np.count_nonzero(tissue)
    typical = float(np.percentile(inside, 75 if is_time else 25)) if inside.size else np.nan
    for factor in (1.0, 0.1, 0.01, 1000.0) if may_infer else [stated or 1.0]:
        is_inferred = may_infer and factor != 1
        low, high = _USUAL_R2STAR_PER_S if is_inferred else _BODY_R2STAR_PER_S
        if low <= (1000 / (typical * factor) if is_time else typical * factor) <= high:
            rate = np.maximum(values * np.float32(factor), 0)
            if is_time:
                rate = np.where(rate > 0, 1000 / np.maximum(rate, 0.5), np.float32(0))
            unit = (
                f"T2* is in steps of {factor:g} ms"
                if is_time
                else f"R2* is in steps of {factor:g}/s"
            )
            return rate, f" {unit}, by its values in muscle and fat." if is_inferred else ""
    raise Refusal(
        f"The {'T2*' if is_time else 'R2*'} map is implausible for muscle and fat, so its unit "
        "can't be settled and iron overload can't be ruled out. Send it as the scanner made it."
    )


def _stated(scanned: Volume, spellings: dict[str, float]) -> float | None:
    text = str(scanned.acquisition.get("Units", "")).strip().lower()
    return next((factor for form, factor in spellings.items() if re.fullmatch(form, text)), None)


def _contradiction(scanned: Volume) -> Refusal:
    unit = scanned.acquisition["Units"]
    return Refusal(
        f'The header gives "{unit}" as the unit of the fat fraction map, but its pixels do not '
        f"fit that unit. {_SEND}"
    )


def _is_pure_fat(percent: float) -> bool:
    return _PURE_FAT_PERCENT[0] <= percent <= _PURE_FAT_PERCENT[1]


def _plateau(values: Array, percentile: float = 99.5) -> float:
    """The highest value that whole patches reach, as body fat does and noise does not."""
    return float(np.percentile(ndimage.minimum_filter(values[::2], (1, 3, 3)), percentile))


def _by_comparison(scanned: Array, signal_percent: Array, peak: float) -> FatScale | None:
    """The scale, if the map follows the water and fat images."""
    scanned, signal_percent = scanned[::5], signal_percent[::5]
    forms = [signal_percent, 50 - np.abs(signal_percent - 50), np.minimum(signal_percent, 50)]
    if scanned.size < 2 or min(values.std() for values in (scanned, *forms)) == 0:
        return None
    likeness = np.corrcoef([scanned, *forms])[0, 1:]
    if likeness.max() < 0.9:
        return None
    expected = forms[likeness.argmax()]
    slope = float(expected @ expected / (scanned @ expected))
    for factor in _FACTORS:
        if 0.85 <= factor / slope <= 1.15:
            return FatScale(factor, peak * factor <= 53, _IMAGES)
    raise Refusal(_UNSETTLED)
