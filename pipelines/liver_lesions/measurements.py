"""The numbers of a liver and of a lesion, all taken on the scan's own values."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Finding, Grid, Kind, Mask, Measurement, Volume, codes
from dicomnode.sdk.measures import mean_and_sd

LIVER = Kind("liver", codes.LIVER, colour=(235, 170, 70))
LESION = Kind("lesion", codes.LESION, codes.ABNORMALITY, (255, 50, 70), site=codes.LIVER)
PHASE = codes.private("PHASE", "Contrast phase (estimated)")
HYPERDENSE_HU = 200
FLUID_HU = (-10, 20)
_VESSEL_STEP_MM = 1.5


def density_shares(values_hu: Array) -> list[Measurement]:
    """How much of a lesion is as dense as a deposit or calcium, and how much is like water."""
    dense = codes.private("HYPERDENSE", f"Share at {HYPERDENSE_HU} HU or more")
    fluid = codes.private("FLUID", f"Share at {FLUID_HU[0]} to {FLUID_HU[1]} HU")
    like_water = (values_hu >= FLUID_HU[0]) & (values_hu <= FLUID_HU[1])
    return [
        Measurement(
            "hyperdense_percent", 100 * np.mean(values_hu >= HYPERDENSE_HU), dense, codes.PERCENT
        ),
        Measurement("fluid_percent", 100 * np.mean(like_water), fluid, codes.PERCENT),
    ]


def vessels_and_parenchyma(ct: Volume, tissue: Mask) -> tuple[Volume, Mask]:
    """A field above one half in the large vessels, and the tissue without them and its rim.

    A vessel stands out, brighter or darker, from the noise and from the 30 mm around it. The rim
    is left out because it shares its voxels with fat and lung.
    """
    grid = Grid.axial(tissue.bounds_lps(4), (_VESSEL_STEP_MM,) * 3)
    inside = tissue.share_on(grid) > 0.5
    core = ndimage.minimum_filter(inside, 5)
    if not core.any():
        return Volume(np.zeros(grid.shape, np.float32), grid), tissue
    image, weight = ndimage.uniform_filter(ct.on(grid).array, 3), core.astype(np.float32)
    around = ndimage.uniform_filter(image * weight, 21)
    excess = np.abs(image - around / np.maximum(ndimage.uniform_filter(weight, 21), 1e-4))
    field = weight * excess / (2 * max(16.0, 4.5 * float(np.median(excess[core][::7]))))
    plain = Volume(np.where(core, 1 - field, np.float32(0)), grid).above(0.5, on=ct.grid)
    return Volume(field, grid), (plain & tissue) or tissue


def parenchyma_of(values_hu: Array) -> list[Measurement]:
    """The attenuation of the liver without its lesions and large vessels."""
    return mean_and_sd(values_hu, "parenchyma_", codes.private("PARENCHYMA", "Parenchyma"))


def lesion_totals(liver: Finding, lesions: list[Finding]) -> list[Measurement]:
    """Count, volume and share. A sum that lacks a lesion's volume, or the liver's, is left out."""
    count = codes.private("LESION-COUNT", "Lesions detected")
    totals = [Measurement("lesion_count", len(lesions), count, codes.COUNT)]
    volumes = [volume for lesion in lesions if (volume := lesion.value("volume_ml"))]
    if len(volumes) == len(lesions):
        total = codes.private("LESION-VOLUME", "Lesion volume (not characterised)")
        totals.append(Measurement("lesion_volume_ml", sum(volumes), total, codes.MILLILITRE))
        if whole := liver.value("volume_ml"):
            share = codes.private("LESION-SHARE", "Lesion share (not characterised)")
            percent = 100 * sum(volumes) / whole
            totals.append(Measurement("lesion_share_percent", percent, share, codes.PERCENT))
    return totals
