"""Separating the echoes, phases and time points that share a series."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from dicomnode.imaging.instances import Frame
from dicomnode.imaging.spacing import SAME_POSITION_MM

# Frames that differ in one of these show different things.
_CONTRASTS = (
    "ImageType", "ComplexImageComponent", "EchoTime", "EchoNumbers", "InversionTime", "FlipAngle",
    "DiffusionBValue", "ConvolutionKernel", "KVP", "StackID", "TemporalPositionIdentifier",
)  # fmt: skip
# These also advance within one volume, so they only give an order in time.
_CLOCKS = ("AcquisitionNumber", "TriggerTime", "AcquisitionTime", "ContentTime")
_SEAM_SLICES, _RANGE_SLICES = 3, 8


@dataclass(frozen=True)
class Placed:
    """A frame and its distance along the slice normal."""

    frame: Frame
    offset_mm: float


def repeats(slices: list[Placed]) -> int:
    """How many slices lie where another does."""
    return int((np.diff(np.sort([s.offset_mm for s in slices])) < SAME_POSITION_MM).sum())


def is_seam(slices: list[Placed]) -> bool:
    """Whether so few positions repeat that passes merely overlap, and one of each can go."""
    return repeats(slices) <= min(_SEAM_SLICES, (len(slices) - repeats(slices)) // 3)


def split(slices: list[Placed]) -> list[list[Placed]]:
    """Parts in which no two acquisitions are mixed, as far as the headers tell them apart."""
    if repeats(slices) == len(slices) - 1:
        return [slices]
    # MR may fill one volume from interleaved passes. Interleaved CT passes are separate scans.
    is_ct = slices[0].frame.get("Modality") == "CT"
    if not repeats(slices):
        keywords: tuple[str, ...] = (
            ("AcquisitionNumber", "ConvolutionKernel", "AcquisitionTime")
            if is_ct
            else ("EchoNumbers",)
        )
    else:
        keywords = (*_CONTRASTS, *_CLOCKS)
    for keyword in keywords:
        groups: dict[Hashable, list[Placed]] = defaultdict(list)
        for one in slices:
            groups[one.frame.get(keyword)].append(one)
        if len(groups) == 1 or (keyword in _CLOCKS[1:] and repeats(slices) and is_seam(slices)):
            continue
        order = sorted(
            groups, key=lambda v: (0, v, "") if isinstance(v, int | float) else (1, 0, str(v))
        )
        parts = [groups[value] for value in order]
        if keyword in _CLOCKS or not repeats(slices):
            parts = _joined_in_turn(parts, interleaving_clashes=is_ct or keyword not in _CLOCKS)
        elif sum(map(repeats, parts)) == repeats(slices):
            continue
        if len(parts) > 1:
            return [piece for part in parts for piece in split(part)]
    return [slices]


def _joined_in_turn(parts: list[list[Placed]], interleaving_clashes: bool) -> list[list[Placed]]:
    """Join each part to the one before, until a part covers the same ground again."""
    joined = [list(parts[0])]
    for part in parts[1:]:
        earlier = np.array([s.offset_mm for s in joined[-1]])
        later = np.array([s.offset_mm for s in part])
        if interleaving_clashes:
            again = (later > earlier.min() - SAME_POSITION_MM) & (
                later < earlier.max() + SAME_POSITION_MM
            )
            if len(part) == 1:  # a lone slice that fills a gap belongs in it
                again &= np.abs(earlier - later[0]).min() < SAME_POSITION_MM
        else:
            again = np.abs(later[:, None] - earlier).min(axis=1) < SAME_POSITION_MM
        if again.sum() > min(_SEAM_SLICES, len(part) // 2) or _is_another_range(joined[-1], part):
            joined.append([])
        joined[-1] += part
    return joined


def _is_another_range(earlier: list[Placed], later: list[Placed]) -> bool:
    """Whether two scans lie apart although no image number between them is missing."""
    if min(len(earlier), len(later)) < _RANGE_SLICES:
        return False
    numbers = [s.frame.tags.whole("InstanceNumber") for s in (earlier[-1], later[0])]
    gaps = np.diff(np.sort([s.offset_mm for s in earlier + later]))
    return numbers[1] - numbers[0] == 1 and bool(
        gaps.max() > 3 * np.median(gaps) and _apart(earlier, later) >= gaps.max()
    )


def _apart(first: list[Placed], second: list[Placed]) -> float:
    a, b = ([s.offset_mm for s in part] for part in (first, second))
    return max(min(b) - max(a), min(a) - max(b))
