"""Lung nodules on CT and MR, after the RUNet paper."""

from collections.abc import Sequence
from dataclasses import replace

from dicomnode.sdk import (
    Case,
    Finding,
    Measurement,
    Option,
    Pipeline,
    Refusal,
    Report,
    axial_diameters_of,
    long_axis_of,
    volume_of,
)
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import LUNG_MODELS, Lungs, find_lungs
from pipelines.lung_nodules import coverage, gates, measurements, pictures
from pipelines.lung_nodules import networks as networks  # registers them
from pipelines.lung_nodules.detection import judge, propose
from pipelines.lung_nodules.measurements import MASS, MASS_OVER_MM, NODULE
from pipelines.lung_nodules.merging import Nodule, nodules_of
from pipelines.lung_nodules.series import CHEST_SCAN

_MOST_CANDIDATES = 600


class LungNodules(Pipeline):
    """Finds, outlines and measures nodules and masses in the lungs."""

    inputs = {"scan": CHEST_SCAN}
    kinds = (NODULE,)
    options = {
        "min_diameter_mm": Option(4.0, low=4, high=30),
        "min_confidence_percent": Option(50.0, low=5, high=99),
    }
    shared_models = LUNG_MODELS

    def run(self, case: Case) -> list[Finding]:
        chest = Chest(case.volume("scan"))
        gates.check_scan(chest)
        lungs = find_lungs(chest, case.model("lungs"))
        gates.check_lungs(chest, lungs)
        for warning in (coverage.lung_warning(lungs), gates.noise_warning(chest, lungs)):
            if warning:
                case.warn(warning)
        finder = case.model("ct_candidates" if chest.is_ct else "mr_candidates")
        candidates = propose(chest, lungs, finder)
        if len(candidates) > _MOST_CANDIDATES:
            raise Refusal(
                "The lungs hold too many spots to be counted, as with diffuse disease or heavy "
                "noise. Read the scan by eye."
            )
        judged = judge(chest, candidates, case.model("nodule_classifier"))
        least = case.options["min_confidence_percent"] / 100
        sure = [one for one in judged if one.confidence >= least]
        found = nodules_of(chest, lungs, sure, case.model("nodule_outline"), case.warn)
        # Sizes are reported in whole millimetres, and so they are compared.
        least_mm = _smallest_mm(case, chest)
        found = [one for one in found if round(long_axis_of(one.mask).value) >= least_mm]
        if warning := coverage.count_warning(len(found)):
            case.warn(warning)
        return [
            _finding(case, chest, lungs, nodule, number)
            for number, nodule in enumerate(found[: coverage.MOST_LISTED], start=1)
        ]

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        chest, covered = Chest(case.volume("scan")), coverage.Coverage.of(case.warnings)
        more = "more than " if covered.lacks_nodules else ""
        count = f"Nodules and masses: {more}{len(findings) or 'none'} detected"
        search = (
            f"{'the lung in view' if covered.lacks_lung else 'both lungs'} searched from "
            f"{_smallest_mm(case, chest):g} mm, on {'CT' if chest.is_ct else 'MR'}"
        )
        notes = [
            f"{count}; {search}, at a confidence of {case.options['min_confidence_percent']:g} % "
            "or more. Faint and thin-walled nodules, and those in the airways, the hila or "
            "airless lung, can be missed.",
            "Not compared with earlier scans.",
            *(_caveats(chest) if findings else ()),
        ]
        if not chest.is_ct:
            case.warn(
                "The MR model learnt from simulation alone, and has seen no real nodule on MR."
            )
        shown = [pictures.overview(chest, findings, f"{count};\n{search}.")]
        return Report(findings, notes, shown + pictures.key_images(chest, findings))


def _smallest_mm(case: Case, chest: Chest) -> float:
    return max(float(case.options["min_diameter_mm"]), coverage.smallest_mm(chest))


def _finding(case: Case, chest: Chest, lungs: Lungs, nodule: Nodule, number: int) -> Finding:
    mask = nodule.mask
    diameters = axial_diameters_of(mask)
    long_axis_mm = diameters[0].value
    kind = MASS if round(long_axis_mm) > MASS_OVER_MM else NODULE
    label, sizes = f"{kind.code.meaning} {number}", [*diameters, volume_of(mask)]
    numbers: list[Measurement] = []
    properties = measurements.place_of(lungs, mask, kind is MASS)
    if chest.view.cut_face_mm2(mask) > 0:
        case.warn(f"The scan cuts off {label.lower()}, so its measurements are withheld.")
        sizes = []
    elif not nodule.is_sure:
        case.warn(f"The outline of {label.lower()} is uncertain, so its measurements are withheld.")
        sizes = []
    elif chest.is_ct:
        numbers, appearance = measurements.appearance_of(chest, mask, long_axis_mm)
        properties += appearance
    numbers = [*sizes, *numbers, measurements.confidence_of(nodule.confidence)]
    finding = Finding(kind, mask, numbers, properties, label)
    image = measurements.image_number_of(chest.volume, finding)
    return replace(finding, measurements=[*numbers, *image])


def _caveats(chest: Chest) -> list[str]:
    notes = [
        "Nothing here says whether a nodule is malignant. Confidence ranks the detections, and is "
        "not a probability. A lobe is given only where the position leaves no doubt, and assumes "
        "that no lobe was removed."
    ]
    if not chest.is_ct:
        return notes
    notes.append("A small nodule's mean HU is lowered by the lung that shares its voxels.")
    if not measurements.is_thin(chest):
        return [
            *notes,
            f"Texture, calcium and signs need slices of {measurements.THIN_MM:g} mm or less.",
        ]
    return [
        *notes,
        "Lobulation and spiculation are rough estimates of LIDC radiologists' ratings, from 1 "
        "(none) to 5 (marked). Pleural indentation is unvalidated.",
    ]
