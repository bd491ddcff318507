"""From candidates to nodules: each outlined once, and within the lungs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dicomnode.sdk import Mask, Model
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import Lungs
from pipelines.lung_nodules.detection import Candidate
from pipelines.lung_nodules.outlining import outline

_IN_LUNG_MM, _IN_LUNG_SHARE = 6.0, 0.5
_TOLD_FROM_CONFIDENCE, _TOLD_FROM_MM = 0.9, 10.0


@dataclass(frozen=True)
class Nodule:
    """`is_sure` is about its outline, and `confidence` about its being there."""

    mask: Mask
    is_sure: bool
    confidence: float


def nodules_of(
    chest: Chest,
    lungs: Lungs,
    candidates: Sequence[Candidate],
    runet: Model,
    warn: Callable[[str], None],
) -> list[Nodule]:
    """Largest first, without overlap. A clear candidate that can't be outlined is warned of."""
    outlines = [(outline(chest, one.centre_lps, one.size_mm, runet), one) for one in candidates]
    kept: list[Nodule] = []
    for drawn, candidate in sorted(outlines, key=lambda pair: -pair[0].mask.volume_ml):
        mask = drawn.mask
        for index, larger in enumerate(kept):
            if (mask & larger.mask).volume_ml > mask.volume_ml / 2:
                kept[index] = replace(
                    larger, confidence=max(candidate.confidence, larger.confidence)
                )
                break
            mask -= larger.mask
        else:
            if mask and _lies_in(lungs, mask):
                kept.append(Nodule(mask, drawn.is_sure, candidate.confidence))
            elif _is_missed(candidate, kept):
                point = candidate.centre_lps
                warn(
                    f"A possible lesion ({lungs.side_of(point)} {lungs.zone_of(point)} zone, "
                    f"z = {point[2]:z.0f} mm) could not be outlined and is not listed. Look there."
                )
    return kept


def _is_missed(candidate: Candidate, kept: Sequence[Nodule]) -> bool:
    if candidate.confidence < _TOLD_FROM_CONFIDENCE or candidate.size_mm < _TOLD_FROM_MM:
        return False
    boxes = (nodule.mask.bounds_lps(5) for nodule in kept)
    point = candidate.centre_lps
    return not any(((low <= point) & (point <= high)).all() for low, high in boxes)


def _lies_in(lungs: Lungs, mask: Mask) -> bool:
    outside_mm = lungs.outside_mm.on(mask.grid.crop(mask.box)).array[mask.array]
    return bool((outside_mm < _IN_LUNG_MM).mean() > _IN_LUNG_SHARE)
