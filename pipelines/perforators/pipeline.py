"""Perforators for an anterolateral thigh flap, after the DA-UNet paper."""

from collections.abc import Sequence
from dataclasses import replace

from dicomnode.sdk import Case, Finding, Measurement, Pipeline, Report, codes
from pipelines.anatomy.field_of_view import FieldOfView
from pipelines.perforators import gates, pictures, ranking, terms
from pipelines.perforators.arteries import Models
from pipelines.perforators.branches import SIZEABLE_MM
from pipelines.perforators.candidate import least_diameter_mm
from pipelines.perforators.series import ANGIOGRAM
from pipelines.perforators.skin_map import skin_map
from pipelines.perforators.thigh import Thigh


class Perforators(Pipeline):
    """Finds the thigh's perforators on CT angiography, and locates them on the skin."""

    inputs = {"ct": ANGIOGRAM}
    kinds = (terms.ARTERIES,)

    def run(self, case: Case) -> list[Finding]:
        ct = case.volume("ct")
        gates.check_scan(ct, case.warn)
        view, legs = FieldOfView(ct), gates.sound_legs(ct, case.warn)
        thighs = [Thigh(ct, view, leg, side, case.warn) for leg, side in legs]
        models = Models(*map(case.model, ("arteries_coarse", "arteries", "fusion")))
        return [finding for thigh in thighs for finding in thigh.findings(thigh.voxels(models))]

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        ct = case.volume("ct")
        legs = {
            side: _settled(case, code.meaning, own)
            for side, code in terms.SIDES.items()
            if (own := [finding for finding in findings if finding.attribute("side") == code])
        }
        counts = [
            f"{terms.SIDES[side].meaning} thigh: "
            f"{len(terms.of_kind(own, terms.PERFORATOR)) or 'none'} detected"
            for side, own in legs.items()
        ]
        notes = [
            f"Perforators. {'. '.join(counts)}. The front and side of the thigh were searched, in "
            f"a scan of {ct.grid.slab_mm.sum():.0f} mm; those under 1 mm are often missed, and no "
            f"diameter under {least_diameter_mm(ct):.1f} mm is given.",
            "The model learnt from simulated arteries, and has seen no real perforator. Confirm "
            "each with Doppler, with the leg turned as it was in the scan.",
        ]
        kept = [finding for own in legs.values() for finding in own]
        shown = pictures.Shown.of(ct, kept)
        pages = [pictures.overview(shown, kept, counts)]
        for side, own in legs.items():
            pages += skin_map(side, own) + pictures.rendering(shown, side, own)
            pages += pictures.close_ups(ct, own)
        return Report(kept, notes, pages)


def _settled(case: Case, name: str, findings: Sequence[Finding]) -> list[Finding]:
    """One leg's findings, ranked; without offsets if a landmark is absent, or was dropped."""
    missing = [
        f"the {kind.code.meaning.lower()}"
        for kind in (terms.SPINE, terms.PATELLA)
        if not terms.of_kind(findings, kind)
    ]
    if missing:
        case.warn(
            f"{name} thigh: no offsets are given, because {' and '.join(missing)} could not be "
            "placed: outside the scan, too near its edge or unclear. Points are in patient "
            "coordinates."
        )
        findings = [
            replace(f, measurements=[m for m in f.measurements if m.key not in terms.NEED_THE_LINE])
            for f in findings
        ]
    if any(f.attribute("descending_branch") == terms.NONE_SIZEABLE for f in findings):
        case.warn(
            f"{name} thigh: no sizeable descending branch of the lateral circumflex femoral artery "
            f"({SIZEABLE_MM:g} mm or more) was found."
        )
    perforators = sorted(terms.of_kind(findings, terms.PERFORATOR), key=ranking.merit, reverse=True)
    return [f for f in findings if f.kind != terms.PERFORATOR] + [
        replace(f, measurements=[Measurement("rank", n, terms.RANK, codes.COUNT), *f.measurements])
        for n, f in enumerate(perforators, start=1)
    ]
