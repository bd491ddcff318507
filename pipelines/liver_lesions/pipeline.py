"""The liver, its lesions and their measurements, after the H-DenseUNet paper."""

from collections.abc import Sequence
from dataclasses import replace

from dicomnode.sdk import (
    Attribute,
    Case,
    Finding,
    Mask,
    Option,
    Pipeline,
    Report,
    Volume,
    attenuation_of,
    diameters_of,
    union,
    volume_of,
)
from dicomnode.sdk.drawing import caption, overview
from dicomnode.sdk.rendering import mesh_of, smoothed
from pipelines.anatomy import checks
from pipelines.anatomy import phase as phases
from pipelines.anatomy.couinaud import (
    COUINAUD_MODELS,
    SEGMENT,
    SEGMENT_CODES,
    Segments,
    segments_of,
)
from pipelines.anatomy.field_of_view import FieldOfView
from pipelines.anatomy.liver import LIVER_MODELS, Survey, other_ways_round, refine, survey
from pipelines.anatomy.parenchyma import parenchyma_hu
from pipelines.liver_lesions import gates, measurements, pictures
from pipelines.liver_lesions import network as network  # registers H-DenseUNet
from pipelines.liver_lesions.deposits import sort_dense, with_deposits
from pipelines.liver_lesions.detection import Region, candidates
from pipelines.liver_lesions.measurements import LESION, LIVER, PHASE
from pipelines.liver_lesions.series import LIVER_CT

_NOISY_HU = 45


class LiverLesions(Pipeline):
    """Outlines and measures the liver on CT, and its lesions where contrast was given."""

    inputs = {"ct": LIVER_CT}
    kinds = (LIVER, LESION)
    options = {"lesions": Option(True), "min_diameter_mm": Option(5.0, low=3, high=50)}
    shared_models = {**LIVER_MODELS, **COUINAUD_MODELS}

    def run(self, case: Case) -> list[Finding]:
        ct = case.volume("ct")
        clipped_at_hu = checks.check_hounsfield(ct)
        if clipped_at_hu is not None:
            case.warn(
                f"The image is clipped at {clipped_at_hu:.0f} HU, so attenuations may be wrong."
            )
        found = survey(ct, case.model("liver_coarse"))
        liver, is_whole = _outline(case, ct, found)
        liver_hu = parenchyma_hu(ct.array[liver.box], liver.array)
        gates.check_attenuation(liver_hu)
        enhancement = phases.enhancement_of(ct, found, liver_hu, clipped_at_hu)
        phase = Attribute("contrast_phase", PHASE, phases.phase_of(enhancement))
        liver, cores = sort_dense(ct, liver, enhancement.aorta_hu or 0)
        masks: list[Mask] = []
        if _why_not_assessed(case, phase) is None:
            if phase.value in (phases.ARTERIAL, phases.DELAYED):
                case.warn(
                    f"This is the {phase.value.meaning} phase, in which false and missed lesions "
                    "are more common than in the portal venous one."
                )
            model = case.model("lesions")
            region = Region.of(ct, liver, model)
            masks = candidates(region.logit(model), region, liver, model.threshold)
            masks = with_deposits(masks, cores, ct, liver_hu)
            liver = union([liver, *masks], ct.grid)
        segments = segments_of(liver, case.model("couinaud")) if masks and is_whole else None
        sizes = [volume_of(liver), *diameters_of(liver)] if is_whole else []
        unsure = liver if gates.is_uncertain(found.doubt) else None
        whole = Finding(LIVER, liver, [*sizes, *attenuation_of(ct, liver)], [phase])
        return [whole, *_lesions(case, ct, masks, segments, unsure)]

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        ct, (liver, *lesions) = case.volume("ct"), findings
        assert liver.mask
        phase, masks = liver.attributes[0], [lesion.mask for lesion in lesions if lesion.mask]
        every_lesion = union(masks, ct.grid)
        vessels, plain = measurements.vessels_and_parenchyma(
            ct, (liver.mask - every_lesion) or liver.mask
        )
        parenchyma, liver_field = ct.values(plain), smoothed(liver.mask, 2.5)
        values = {"Liver without lesions and large vessels": parenchyma}
        if masks:
            values["Lesions"] = ct.values(every_lesion)
        unassessed = _why_not_assessed(case, phase)
        if not unassessed and parenchyma.std() > _NOISY_HU:
            case.warn("The scan is very noisy, so faint lesions are likely to be missed.")
        totals = [] if unassessed else measurements.lesion_totals(liver, lesions)
        liver = replace(
            liver,
            measurements=[*liver.measurements, *measurements.parenchyma_of(parenchyma), *totals],
        )
        findings = [liver, *lesions]
        fields = [smoothed(mask, 1.0 if mask.volume_ml < 30 else 2.0) for mask in masks]
        summary = caption(liver) + ("\nLesions not assessed" if unassessed else "")
        window = pictures.liver_window(float(parenchyma.mean()))
        shown = [
            overview("Liver and lesions", ct, findings, summary),
            *pictures.lesion_pictures(ct, findings, phase.value.meaning, window),
            pictures.solid_picture(ct, liver_field, fields, vessels, values, phase.value.meaning),
        ]
        meshes = {"liver": mesh_of([liver_field])} | (
            {"lesions": mesh_of(fields)} if fields else {}
        )
        return Report(
            findings, [unassessed] if unassessed else _notes(case, liver, lesions), shown, meshes
        )


def _outline(case: Case, ct: Volume, found: Survey) -> tuple[Mask, bool]:
    """The liver, and whether it is whole and sure enough for its size and segments."""
    gates.check_orientation(found, other_ways_round(ct, case.model("liver_coarse")))
    gates.check_in_view(found.liver)
    uncertain = gates.is_uncertain(found.doubt)
    liver = refine(ct, found, case.model("liver")).above(0, on=ct.grid)
    gates.check_in_view(liver)
    checks.check_not_projected(ct, liver)
    cut_off = gates.is_cut_off(liver, ct)
    gates.check_size(liver.volume_ml, cut_off)
    withheld = "so its volume and diameters and the lesions' segments are withheld"
    if cut_off:
        case.warn(f"The scan cuts off the liver, {withheld}.")
    elif uncertain:
        case.warn(f"The liver's outline is uncertain, {withheld}. Check it in the pictures.")
    return liver, not (cut_off or uncertain)


def _why_not_assessed(case: Case, phase: Attribute) -> str | None:
    if not case.options["lesions"]:
        return "Lesions not assessed: the search is switched off."
    if phase.value == phases.UNENHANCED:
        return "Lesions not assessed: the scan is unenhanced. Send a contrast-enhanced series."
    if phase.value == phases.UNKNOWN:
        return (
            "Lesions not assessed: no contrast could be confirmed. Send a contrast-enhanced series."
        )
    return None


def _lesions(
    case: Case, ct: Volume, masks: Sequence[Mask], segments: Segments | None, unsure: Mask | None
) -> list[Finding]:
    """Largest first, without those below the smallest size searched.

    `unsure` is the liver if its outline is uncertain, as is then a lesion that ends where it does.
    """
    lesions, view = list[Finding](), FieldOfView(ct)
    for mask in sorted(masks, key=lambda mask: -mask.volume_ml):
        diameters = diameters_of(mask)
        if diameters[0].value < case.options["min_diameter_mm"]:
            continue
        label, sizes, attributes = f"Lesion {len(lesions) + 1}", [volume_of(mask), *diameters], []
        if view.cut_face_mm2(mask) > 0:
            case.warn(f"The scan cuts off {label.lower()}, so its size is withheld.")
            sizes = []
        elif unsure and mask.grown(1) - unsure:
            case.warn(
                f"{label} reaches the liver's uncertain outline, and may lie outside the liver, "
                "so its size is withheld."
            )
            sizes = []
        if segments:
            numeral, _ = max(segments.split(mask).items(), key=lambda part: part[1].volume_ml)
            attributes.append(Attribute("couinaud_segment", SEGMENT, SEGMENT_CODES[numeral]))
        densities = [*attenuation_of(ct, mask), *measurements.density_shares(ct.values(mask))]
        lesions.append(Finding(LESION, mask, [*sizes, *densities], attributes, label))
    return lesions


def _notes(case: Case, liver: Finding, lesions: Sequence[Finding]) -> list[str]:
    coverage = (
        "the whole liver" if liver.measurement("volume_ml") else "the outlined part of the liver"
    )
    search = (
        f"{coverage} was searched for lesions of {case.options['min_diameter_mm']:g} mm or more"
    )
    notes = [
        f"Lesions: {len(lesions) or 'none'} detected; {search}. "
        "Small and faint lesions can be missed.",
        "Not compared with earlier scans.",
    ]
    if lesions:
        notes.append(
            "Lesions are not characterised: they may include cysts and treated areas. "
            "A lesion's segment is the one that holds most of it, estimated from the liver's "
            "shape and not from its veins."
        )
    return notes
