"""Liver fat in five automatic ROIs, after the paper on ROI sampling for PDFF."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dicomnode.sdk import Attribute, Case, Finding, Map, Mask, Option, Pipeline, Refusal, Report
from dicomnode.sdk.drawing import overview
from pipelines.anatomy.couinaud import COUINAUD_MODELS, SEGMENT, Segments, segments_of
from pipelines.liver_pdff import gates, measurements, pictures, units
from pipelines.liver_pdff import network as network  # registers V-Net
from pipelines.liver_pdff.exclusions import EDGE_MM, Exclusions, exclusions_of
from pipelines.liver_pdff.maps import Maps, maps_of
from pipelines.liver_pdff.measurements import (
    LIVER,
    PDFF,
    RATE,
    ROI,
    SEGMENT_ROI,
    SIGNAL_FAT,
    Quantity,
)
from pipelines.liver_pdff.outline import Outline, looks_at, outline
from pipelines.liver_pdff.sampling import DIAMETER_MM, SEGMENTS, five_rois, nine_rois
from pipelines.liver_pdff.sets import INPUTS, TOGETHER

_LEAST_ROIS = 3


class LiverPdff(Pipeline):
    """Measures liver fat and R2* on Dixon MR."""

    inputs = INPUTS
    together = TOGETHER
    kinds = (LIVER, ROI, SEGMENT_ROI)
    options = {
        "grade_1_percent": Option(6.4, low=1, high=50),
        "grade_2_percent": Option(17.4, low=1, high=50, above="grade_1_percent"),
        "grade_3_percent": Option(22.1, low=1, high=50, above="grade_2_percent"),
    }
    shared_models = COUINAUD_MODELS
    _maps: Maps | None = None  # kept from `run` for `report`, since a fit takes seconds

    def run(self, case: Case) -> list[Finding]:
        maps = self._maps = maps_of(case)
        found, liver = _sound_liver(case, maps)
        if maps.source == "none":
            case.warn(
                "Fat was not measured: that needs a fat fraction map, the echoes, the water and "
                "fat images, or the in-phase and opposed-phase images. Send them too."
            )
            return [Finding(LIVER, liver)]
        images = {name: maps.sets[name] for name in ("r2star", "fat_fraction") if name in maps.sets}
        if maps.sets.keys() - images.keys():
            images["anatomy"] = maps.anatomy.array
        excluded = exclusions_of(liver, images)
        segments = segments_of(liver, case.model("couinaud")) if gates.is_whole(liver) else None
        five = _five(case, maps, excluded, found.left_of(liver, segments))
        percent = maps.volume("fat_fraction")
        fat = _quantity(
            case, maps, float(np.mean([percent.values(m).mean() for m in five.values()]))
        )
        if gates.is_noise_floor(maps, liver):
            case.warn(
                "Much of this fat fraction is noise in the fat image: the in-phase and "
                "opposed-phase images show far less fat. Take it as an upper limit."
            )
        parenchyma = excluded.parenchyma()
        whole = [
            quantity.mean(
                maps.volume(quantity.set_name).values(parenchyma).mean(dtype=float), "Whole-liver"
            )
            for quantity in measurements.quantities(maps, fat)
        ]
        findings = [Finding(LIVER, liver, whole)]
        for number, roi in five.items():
            findings.append(
                Finding(ROI, roi, measurements.of_roi(maps, fat, roi), label=f"ROI {number}")
            )
        for name, roi in _nine(case, maps, excluded, segments).items():
            segment = [Attribute("couinaud_segment", SEGMENT, measurements.SEGMENTS[name])]
            values = measurements.of_roi(maps, fat, roi)
            findings.append(Finding(SEGMENT_ROI, roi, values, segment, f"Segment {name}"))
        return findings

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        maps, (liver, *rois) = self._maps or maps_of(case), findings
        if maps.source == "none":
            return Report(findings, pictures=[overview("Liver outline", maps.anatomy, findings)])
        fat = PDFF if liver.measurement(f"whole_liver_{PDFF.key}") else SIGNAL_FAT
        five, nine = ([roi for roi in rois if roi.kind == kind] for kind in (ROI, SEGMENT_ROI))
        totals = []
        for quantity in measurements.quantities(maps, fat) if len(five) == 5 else ():
            mean, sd = measurements.over_rois(quantity, five)
            totals += [quantity.mean(mean), quantity.sd(sd)]
        grade = (
            [measurements.grade_of(totals[0].value, case.options)] if totals and fat is PDFF else []
        )
        for quantity in measurements.quantities(maps, fat) if len(nine) == len(SEGMENTS) else ():
            totals.append(quantity.mean(measurements.over_rois(quantity, nine)[0], "Nine-ROI"))
        totals += [*liver.measurements, *measurements.field_strength(maps)]
        liver = replace(liver, measurements=totals, attributes=grade)
        shown = [pictures.five_roi_picture(maps, fat, liver, five)] if five else []
        shown += [pictures.nine_roi_picture(maps, fat, liver, nine)] if nine else []
        notes = list(_notes(case, maps, bool(grade), bool(nine)))
        return Report([liver, *rois], notes, shown, maps=_fitted(maps, fat))


def _sound_liver(case: Case, maps: Maps) -> tuple[Outline, Mask]:
    """The liver, unless its fat can't be trusted."""
    model = case.model("dixon_liver")
    outlines = [outline(sets, model) for sets in looks_at(maps)]
    livers = [found.liver_on(maps.grid) for found in outlines]
    sound = [pair for pair in zip(outlines, livers, strict=True) if gates.is_liver(*pair)]
    if not sound:
        raise gates.no_liver()
    found, liver = sound[0]
    if maps.source != "none":
        gates.check_iron(maps, liver)
        gates.check_not_blank(maps, liver)
        gates.check_fit(maps, liver)
        if maps.scale:
            units.check_folded(maps.volume("fat_fraction"), maps.scale, liver)
        for _, one in sound:
            gates.check_swap(maps, one)
        gates.check_agreement(maps, liver)
    return found, liver


def _five(case: Case, maps: Maps, excluded: Exclusions, left: Mask) -> dict[int, Mask]:
    """The paper's ROIs by number, as far as they can be placed."""
    rois = {n: roi for n, roi in enumerate(five_rois(excluded, left), start=1) if roi}
    clear = f"a {DIAMETER_MM:g} mm ROI clear of the liver's edge, vessels and lesions"
    if len(rois) < _LEAST_ROIS:
        raise Refusal(f"There is no room for {clear}. Check the coverage, or measure by hand.")
    if any(gates.is_too_noisy(maps.volume("fat_fraction").values(roi)) for roi in rois.values()):
        raise Refusal(
            "The fat fraction is too noisy to measure, as it is with iron overload or motion. "
            "Check the liver's signal, and repeat the scan."
        )
    if len(rois) < 5:
        where = "the left lobe" if 1 not in rois else "a part of the right lobe"
        case.warn(f"There is no room in {where} for {clear}, so the mean of five is withheld.")
    return rois


def _nine(
    case: Case, maps: Maps, excluded: Exclusions, segments: Segments | None
) -> dict[str, Mask]:
    if segments is None:
        case.warn(
            "The scan cuts off the liver, so the nine segment ROIs are withheld and the "
            "whole-liver mean covers only the part scanned."
        )
        return {}
    placed = nine_rois(excluded, segments.split(excluded.liver))
    percent = maps.volume("fat_fraction")
    rois = {
        name: roi for name, roi in placed.items() if not gates.is_too_noisy(percent.values(roi))
    }
    if missing := [name for name in SEGMENTS if name not in rois]:
        case.warn(
            f"There is no room for a sound ROI in segment {', '.join(missing)}, so the mean of "
            "nine is withheld."
        )
    return rois


def _quantity(case: Case, maps: Maps, percent: float) -> Quantity:
    """PDFF, or else a signal fat fraction with the reason."""
    bias, why = gates.t1_bias(maps, percent), maps.not_pdff
    if not why and bias is None and maps.source != "scanner":
        why = "the echoes state no flip angle and TR, so their T1 bias is unknown"
    elif not why and bias is not None and bias >= gates.MOST_T1_BIAS_POINTS:
        why = f"the flip angle and TR give a T1 bias of about {bias:.1f} points"
    if why:
        case.warn(f"This is a signal fat fraction, not PDFF, and has no grade: {why}.")
    elif bias is None:
        case.warn("Flip angle and TR are not stated, so the map's T1 bias could not be checked.")
    if "r2star" not in maps.sets:
        case.warn("There is no R2* map, so iron overload could not be ruled out.")
    return SIGNAL_FAT if why else PDFF


def _notes(case: Case, maps: Maps, graded: bool, has_nine: bool) -> Iterator[str]:
    yield maps.method + (
        " The fat fraction spans 0 to 50 %: more would read as less." if maps.folded else ""
    )
    yield (
        f"ROI 1 lies left of the falciform ligament, and ROIs 2 to 5 in equal parts of the rest. "
        f"They and the whole-liver mean keep {EDGE_MM:g} mm from the edge, and clear of what "
        "stands out as a vessel or lesion. Lesions were not searched for or reported."
    )
    if graded:
        limits = ", ".join(f"{case.options[f'grade_{n}_percent']:g}" for n in (1, 2, 3))
        yield f"The grade is that of the mean of five ROIs; grades 1 to 3 start at {limits} %."
    if has_nine:
        yield "Segments are estimated from the liver's shape, not from its veins."


def _fitted(maps: Maps, fat: Quantity) -> dict[str, Map]:
    """The maps that the scanner did not make."""
    if maps.source != "fit":
        return {}
    ranges = {fat: ((-50.0, 150.0), (0.0, 100.0)), RATE: ((0.0, 1500.0), (0.0, 200.0))}
    return {
        quantity.stem: Map(maps.volume(quantity.set_name), quantity.concept, quantity.unit, *both)
        for quantity, both in ranges.items()
    }
