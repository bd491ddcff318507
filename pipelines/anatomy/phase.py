"""The contrast phase of an abdominal CT, from its pixels. Headers often say nothing, or mislead."""

from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Code, Grid, Mask, Volume, codes
from pipelines.anatomy.liver import Survey

UNENHANCED = codes.private("PHASE-NONE", "unenhanced")
ARTERIAL = codes.private("PHASE-ART", "arterial")
PORTAL_VENOUS = codes.private("PHASE-PV", "portal venous")
DELAYED = codes.private("PHASE-LATE", "delayed")
ENHANCED = codes.private("PHASE-ENH", "enhanced, timing unknown")
UNKNOWN = codes.private("PHASE-UNKNOWN", "unknown")
_STEP_MM, _LEAST_ML = 3.0, 3.0
_UNENHANCED_BELOW_HU = 70  # blood and solid organs measure 30 to 60 HU without contrast


@dataclass(frozen=True)
class Enhancement:
    """Attenuations at the level of the liver; None for an organ that was not found."""

    aorta_hu: float | None
    spleen_hu: float | None
    kidneys_hu: float | None
    veins_hu: float
    """The brightest part of the liver, which with contrast is its portal and hepatic veins."""
    liver_hu: float
    clipped_at_hu: float | None = None


def enhancement_of(
    ct: Volume, found: Survey, liver_hu: float, clipped_at_hu: float | None
) -> Enhancement:
    """Measure the organs that the coarse network found."""

    def attenuation(organ: str, percentile: float) -> float | None:
        logit = found.logits[organ]
        level = (found.liver.box[0], *(slice(0, n) for n in logit.grid.shape[1:]))
        part = Mask.from_array(logit.array[level] > 0, logit.grid, level).largest()
        if part.volume_ml < _LEAST_ML:
            return None
        grid = Grid.axial(part.bounds_lps(), (_STEP_MM,) * 3)
        sure, values = logit.on(grid).array, ct.on(grid).array
        core = sure > (1 if organ == "liver" else np.median(logit.values(part)) * 0.8)
        return float(np.percentile(values[core], percentile)) if core.any() else None

    aorta, spleen, kidneys = (attenuation(organ, 50) for organ in ("aorta", "spleen", "kidneys"))
    veins = attenuation("liver", 99.5) or liver_hu
    return Enhancement(aorta, spleen, kidneys, veins, liver_hu, clipped_at_hu)


def phase_of(seen: Enhancement) -> Code:
    """The phase that these attenuations speak for."""
    witnesses = [hu for hu in (seen.aorta_hu, seen.spleen_hu, seen.kidneys_hu) if hu is not None]
    if not witnesses:
        return ENHANCED if seen.liver_hu > 90 else UNKNOWN
    if max(witnesses) < _UNENHANCED_BELOW_HU:
        return UNENHANCED
    aorta = seen.aorta_hu
    if aorta is None or aorta > (seen.clipped_at_hu or np.inf) - 10:
        return ENHANCED
    if aorta > 1.4 * seen.veins_hu and aorta > seen.liver_hu + 90:
        return ARTERIAL
    return PORTAL_VENOUS if aorta >= 125 or seen.veins_hu > seen.liver_hu + 25 else DELAYED
