"""What is reported of the liver and of each ROI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Attribute, Code, Finding, Kind, Mask, Measurement, codes
from pipelines.anatomy.couinaud import SEGMENT_CODES
from pipelines.liver_pdff.maps import Maps

_TISSUE = Code("85756007", "SCT", "Tissue")
LIVER = Kind("liver", codes.LIVER, colour=(255, 170, 90))
ROI = Kind("roi", codes.private("LIVERROI", "Liver ROI"), _TISSUE, (255, 60, 60), codes.LIVER)
SEGMENT_ROI = Kind(
    "segment_roi",
    codes.private("SEGMENTROI", "Liver segment ROI"),
    _TISSUE,
    (255, 80, 255),
    codes.LIVER,
)
SEGMENTS = SEGMENT_CODES | {
    f"IV{h}": codes.private(f"SEGMENTIV{h.upper()}", f"Segment IV{h}") for h in "ab"
}
R2STAR = Code("126395", "DCM", "R2*")
_FIELD = Code("130542", "DCM", "Magnetic field strength")
_GRADE = codes.private("STEATOSIS", "Steatosis grade")
_GRADES = [
    codes.private(f"STEATOSIS{n}", f"Grade {n} ({word})")
    for n, word in enumerate(("below the threshold", "mild", "moderate", "severe"))
]


@dataclass(frozen=True)
class Quantity:
    """Something that a map shows."""

    set_name: str
    stem: str
    ending: str
    name: str
    letters: str
    concept: Code
    unit: Code

    @property
    def key(self) -> str:
        """That of its mean."""
        return f"{self.stem}_{self.ending}"

    def mean(self, value: float, over: str = "") -> Measurement:
        """`over` names a mean other than the main one, which gets a key and a code of its own."""
        if not over:
            return Measurement(self.key, value, self.concept, self.unit, codes.MEAN)
        prefix = over.lower().replace(" ", "_").replace("-", "_")
        code = f"{prefix.partition('_')[0].upper()}-{self.letters}"
        concept = codes.private(code, f"{over} {self.name}")
        return Measurement(f"{prefix}_{self.key}", value, concept, self.unit, codes.MEAN)

    def sd(self, value: float) -> Measurement:
        """The standard deviation over pixels."""
        key = f"{self.stem}_sd_{self.ending}"
        return Measurement(key, value, self.concept, self.unit, codes.STANDARD_DEVIATION)


PDFF = Quantity(
    "fat_fraction",
    "pdff",
    "percent",
    "PDFF",
    "PDFF",
    Code("129100", "DCM", "Fat fraction"),
    codes.PERCENT,
)
SIGNAL_FAT = Quantity(
    "fat_fraction", "signal_fat_fraction", "percent", "signal fat fraction", "SFF",
    codes.private("SIGNALFF", "Signal fat fraction"), codes.PERCENT,
)  # fmt: skip
RATE = Quantity("r2star", "r2star", "per_s", "R2*", "R2STAR", R2STAR, codes.PER_SECOND)


def quantities(maps: Maps, fat: Quantity) -> list[Quantity]:
    """Those that the maps show."""
    return [quantity for quantity in (fat, RATE) if quantity.set_name in maps.sets]


def field_strength(maps: Maps) -> list[Measurement]:
    """R2* grows with the field, so the two go together."""
    field_t = maps.protocol.get("MagneticFieldStrength")
    if field_t is None or "r2star" not in maps.sets:
        return []
    return [Measurement("field_strength_t", field_t, _FIELD, codes.TESLA)]


def of_roi(maps: Maps, fat: Quantity, roi: Mask) -> list[Measurement]:
    """Mean and SD of each map, the field strength, and the diameter of a disc of the same area."""
    found = []
    for quantity in quantities(maps, fat):
        values = maps.volume(quantity.set_name).values(roi)
        found += [quantity.mean(values.mean(dtype=float)), quantity.sd(values.std(dtype=float))]
    diameter_mm = 2 * np.sqrt(roi.areas_mm2.sum() / np.pi)
    size = Measurement("diameter_mm", diameter_mm, codes.DIAMETER, codes.MILLIMETRE)
    return [*found, *field_strength(maps), size]


def over_rois(quantity: Quantity, rois: Sequence[Finding]) -> tuple[float, float]:
    """The mean of some ROIs' means, and the SD of all their pixels."""
    means, sds = np.array(
        [[m.value for m in roi.measurements if m.concept == quantity.concept] for roi in rois]
    ).T
    return float(means.mean()), float(np.sqrt((sds**2).mean() + means.var()))


def grade_of(pdff_percent: float, options: Mapping[str, float]) -> Attribute:
    """From the value as it is printed, so that the two never seem to disagree."""
    number = sum(round(pdff_percent, 1) >= options[f"grade_{n}_percent"] for n in (1, 2, 3))
    return Attribute("steatosis_grade", _GRADE, _GRADES[number])
