"""The aorta of a pre-operative CT, drawn on the X-ray of a TEVAR."""

from collections.abc import Iterator, Sequence

from dicomnode.sdk import Case, Finding, Picture, Pipeline, Refusal, Report
from pipelines.tevar import pictures, runs, terms
from pipelines.tevar.arch import top_of
from pipelines.tevar.camera import pose_of
from pipelines.tevar.guessing import EncodedCT, Guesser
from pipelines.tevar.preparation import prepare
from pipelines.tevar.prepared import Anatomy
from pipelines.tevar.scene import Scene
from pipelines.tevar.series import CHEST_CTA, XRAY
from pipelines.tevar.xray import Frame, angles_in_words


class Tevar(Pipeline):
    """Prepares a chest CTA, and registers it to later X-rays of the same patient."""

    inputs = {"xray": XRAY, "ct": CHEST_CTA}
    kinds = (terms.BONE, terms.AORTA, terms.ARTERIES)

    def run(self, case: Case) -> list[Finding]:
        frames = runs.frames_of(case.projection("xray")) if "xray" in case.inputs else []
        ct, thorax = case.volume("ct"), case.model("thorax")
        found = list(case.stored["ct"] if "ct" in case.stored else prepare(ct, thorax, case.warn))
        if not frames:
            return found
        anatomy = Anatomy(found)
        aorta, bone = anatomy.mask(terms.AORTA), anatomy.mask(terms.BONE)
        if not (aorta and bone):
            raise Refusal("The CT has no outline of the aorta or of bone. Send a chest CTA.")
        arch = top_of(aorta)
        guesser = Guesser(
            EncodedCT(ct, arch, thorax), case.model("xray_bone"), case.model("matcher")
        )
        return found + runs.registrations(Scene.of(ct, bone, arch), frames, guesser, case.warn)

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        anatomy = Anatomy(findings)
        notes = [
            "The outline includes a false lumen and clot, and was learnt mostly from simulated "
            "arches. Its diameters are not for sizing a graft.",
        ]
        if "xray" not in case.inputs:
            return Report(findings, notes, pictures.prepared(anatomy))
        dated = f"CT of {case.dates['ct']:%Y-%m-%d}" if "ct" in case.dates else "CT of unknown date"
        first = (
            f"{pictures.VOID} It is from the {dated}, fitted to the spine. A stiff wire or a graft "
            "bends the aorta, so confirm with contrast before deploying."
        )
        return Report(findings, [first, *notes], list(_pages(case, anatomy, dated)))


def _pages(case: Case, anatomy: Anatomy, dated: str) -> Iterator[Picture]:
    """An overlay for each view; after the first, the bone edges by which its fit is judged."""
    xray = case.projection("xray")
    for n, fit in enumerate(runs.worth_drawing(xray, anatomy.findings, case.warn)):
        assert fit.frame
        frame = Frame.of(xray, fit.frame - 1)
        pose = pose_of(fit.projection, frame.screen, frame.source_mm)
        angles = angles_in_words(frame.primary_deg, frame.secondary_deg)
        facts = [dated, f"X-ray at {angles}", f"Similarity {fit.measurements[0]}"]
        yield pictures.overlay(anatomy, frame, pose, f"The aorta on frame {fit.frame}", facts)
        if n == 0:
            yield pictures.bone_edges(anatomy, frame, pose, f"The fit on frame {fit.frame}", facts)
