"""What stops a scan, or one of its legs."""

from collections.abc import Callable

from dicomnode.sdk import Refusal, Volume
from dicomnode.sdk.grid import is_at_most
from pipelines.anatomy.checks import check_hounsfield
from pipelines.anatomy.legs import Leg, legs_in
from pipelines.anatomy.tissues import tissues_of
from pipelines.perforators.terms import SIDES

MOST_SLICE_MM, MOST_PIXEL_MM = 1.25, 1.0
LEAST_ARTERY_HU, GOOD_ARTERY_HU = 180.0, 260.0


def check_scan(ct: Volume, warn: Callable[[str], None]) -> None:
    """Refuse voxels in which an artery of a millimetre is lost, and values that are not HU."""
    slice_mm = max(float(ct.grid.slab_mm.max()), float(ct.acquisition.get("SliceThickness") or 0))
    pixel_mm = max(ct.grid.spacing_mm[1:])
    if not (is_at_most(slice_mm, MOST_SLICE_MM) and is_at_most(pixel_mm, MOST_PIXEL_MM)):
        raise Refusal(
            f"The voxels are too coarse for perforators: slices of {slice_mm:.3g} mm and pixels of "
            f"{pixel_mm:.2g} mm. Send slices of at most {MOST_SLICE_MM:g} mm, with pixels of at "
            f"most {MOST_PIXEL_MM:g} mm."
        )
    if (clipped_hu := check_hounsfield(ct)) is not None:
        raise Refusal(f"The values are clipped at {clipped_hu:.0f} HU. Send the original CT.")
    if max(slice_mm, pixel_mm) > 0.95:
        warn("The voxels are about as wide as a perforator, so the finer ones will be missed.")


def sound_legs(ct: Volume, warn: Callable[[str], None]) -> list[tuple[Leg, int]]:
    """The legs that can be searched, each with its side."""
    legs = legs_in(tissues_of(ct))
    if not legs:
        raise Refusal(
            "No thigh is in view: no shaft of a femur was found. Send a series that runs from "
            "above the iliac spines to below the patellae."
        )
    best_hu = max(leg.artery.hu for leg in legs)
    if best_hu < LEAST_ARTERY_HU:
        raise Refusal(
            f"There is no arterial enhancement: the thigh's brightest vessel has {best_hu:.0f} "
            f"HU, and {LEAST_ARTERY_HU:.0f} are needed. Send the arterial phase."
        )
    sound = []
    for leg in legs:
        if leg.side is None:
            raise Refusal(
                "One leg is in view, and its anatomy does not settle which. Send a series whose "
                "field of view holds both thighs."
            )
        name, artery_hu = SIDES[leg.side].meaning, leg.artery.hu
        if artery_hu < LEAST_ARTERY_HU:
            warn(f"{name} thigh: not searched, as its arteries reach only {artery_hu:.0f} HU.")
            continue
        if artery_hu < GOOD_ARTERY_HU:
            warn(f"{name} thigh: at {artery_hu:.0f} HU in its artery, perforators will be missed.")
        sound.append((leg, leg.side))
    return sound
