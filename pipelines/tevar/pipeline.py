"""The aorta of a pre-operative CT, drawn on the X-ray of a TEVAR."""

from collections.abc import Sequence

import numpy as np

from dicomnode.sdk import Case, Finding, Input, Measurement, Pipeline, Refusal, Report, codes
from pipelines.anatomy.series import NOT_ANATOMY, word
from pipelines.tevar import pictures, terms
from pipelines.tevar.arch import top_of
from pipelines.tevar.camera import pose_of, projected
from pipelines.tevar.guessing import EncodedCT, Guesser
from pipelines.tevar.preparation import prepare
from pipelines.tevar.registration import Registered, follow, layout_of, register
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame, angles_in_words

_MOST_FRAMES, _MOST_FAILED_SEARCHES, _MOST_DRAWN = 300, 3, 12
_REDRAWN_MM = 2.0
_CHEST = word("chest", r"th?ora[xc]\w*", r"aort\w*", "cap", "tap", "tevar", r"lung\w*")
_ELSEWHERE = word(
    r"abd\w*",
    r"pelvi\w*",
    "liver",
    "neck",
    "head",
    "brain",
    r"carotid\w*",
    r"\w*spine",
    "legs?",
    "knee",
    "run.?off",
)


class Tevar(Pipeline):
    """Prepares a chest CTA, and registers it to later X-rays of the same patient."""

    inputs = {
        "xray": Input(
            modality=("XA", "RF"),
            min_slices=1,
            refuse={
                "This X-ray is subtracted, so it shows no bone. Send the unsubtracted run.": [
                    {"ImageType": ["SUB", "SUBTRACT*", "*_SUB"]}
                ]
            },
        ),
        "ct": Input(
            modality="CT",
            max_slice_mm=3.0,
            min_slices=30,
            refuse={
                **NOT_ANATOMY,
                "This CT is of another part of the body. Send a CT angiogram of the chest.": [
                    {"SeriesDescription": {**_ELSEWHERE, "not": _CHEST}},
                    {"BodyPartExamined": _ELSEWHERE, "SeriesDescription": {"not": _CHEST}},
                ],
            },
            prefer=[
                [{"SeriesDescription": {"not": word(r"nativ\w*", "plain", r"non.?con\w*", "pre")}}],
                [{"SeriesDescription": word("cta", r"angio\w*", r"arteri\w*", r"aort\w*")}],
            ],
            enough_mm=250,
            repeats="first",
            prior_days=365,
        ),
    }
    kinds = (terms.BONE, terms.AORTA, terms.ARTERIES)

    def run(self, case: Case) -> list[Finding]:
        frames = _frames(case) if "xray" in case.inputs else []
        ct, thorax = case.volume("ct"), case.model("thorax")
        found = list(case.stored["ct"] if "ct" in case.stored else prepare(ct, thorax, case.warn))
        if not frames:
            return found
        anatomy = pictures.Anatomy(found)
        aorta, bone = anatomy.mask(terms.AORTA), anatomy.mask(terms.BONE)
        if not (aorta and bone):
            raise Refusal("The CT has no outline of the aorta or of bone. Send a chest CTA.")
        arch = top_of(aorta)
        guesser = Guesser(
            EncodedCT(ct, arch, thorax), case.model("xray_bone"), case.model("matcher")
        )
        return found + _registrations(case, Scene.of(ct, bone, arch), frames, guesser)

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        anatomy = pictures.Anatomy(findings)
        notes = [
            "The outline includes a false lumen and clot, and was learnt mostly from simulated "
            "arches. Its diameters are not for sizing a graft.",
        ]
        if "xray" not in case.inputs:
            return Report(findings, notes, pictures.prepared(anatomy))
        dated = f"CT of {case.dates['ct']:%Y-%m-%d}" if "ct" in case.dates else "CT of unknown date"
        pages = []
        for fit in _to_draw(case, findings):
            assert fit.frame
            frame = Frame.of(case.projection("xray"), fit.frame - 1)
            pose = pose_of(fit.projection, frame.screen, frame.source_mm)
            angles = angles_in_words(frame.primary_deg, frame.secondary_deg)
            facts = [dated, f"X-ray at {angles}", f"Similarity {fit.measurements[0]}"]
            pages.append(
                pictures.overlay(anatomy, frame, pose, f"The aorta on frame {fit.frame}", facts)
            )
            if len(pages) == 1:
                pages.append(
                    pictures.bone_edges(
                        anatomy, frame, pose, f"The fit on frame {fit.frame}", facts
                    )
                )
        first = (
            f"{pictures.VOID} It is from the {dated}, fitted to the spine. A stiff wire or a graft "
            "bends the aorta, so confirm with contrast before deploying."
        )
        return Report(findings, [first, *notes], pages)


def _frames(case: Case) -> list[Frame]:
    xray = case.projection("xray")
    if len(xray.array) > _MOST_FRAMES:
        raise Refusal(f"This run has {len(xray.array)} frames. Send one of at most {_MOST_FRAMES}.")
    return [Frame.of(xray, index) for index in range(len(xray.array))]


def _registrations(
    case: Case, scene: Scene, frames: Sequence[Frame], guesser: Guesser
) -> list[Finding]:
    """Each frame starts from the last that fitted; where that fails, the search is made anew."""
    fitted: dict[int, Registered] = {}
    refusals: list[Refusal] = []
    for index, frame in enumerate(frames):
        last = max(fitted, default=None)
        found = None if last is None else follow(scene, frame, fitted[last], frames[last])
        # A run often opens with frames that are not yet exposed, so searches are spread over it.
        is_due = index >= len(refusals) * len(frames) // _MOST_FAILED_SEARCHES
        if not found and is_due:
            try:
                found = register(scene, frame, guesser)
            except Refusal as refusal:
                refusals.append(refusal)
        if found:
            fitted[index] = found
    if not fitted:
        raise refusals[-1]
    for index in reversed(range(max(fitted))):
        if (
            index not in fitted
            and index + 1 in fitted
            and (found := follow(scene, frames[index], fitted[index + 1], frames[index + 1]))
        ):
            fitted[index] = found
    if lost := len(frames) - len(fitted):
        case.warn(f"The CT does not fit {lost} of the {len(frames)} frames, which have no overlay.")
    first = min(fitted)
    stated = frames[first].stated_layout
    if stated is not None and not np.array_equal(
        stated, layout_of(fitted[first].fit.pose, frames[first])
    ):
        case.warn(
            "The X-ray fits only when mirrored or turned from what its header says."
            " Check its sides."
        )
    return [
        Finding(
            terms.REGISTRATION,
            measurements=[
                Measurement("similarity", one.fit.similarity, terms.SIMILARITY, codes.FRACTION)
            ],
            label=f"Registration of frame {index + 1}",
            frame=index + 1,
            projection=tuple(map(tuple, one.fit.pose.matrix(frames[index].screen).tolist())),
        )
        for index, one in sorted(fitted.items())
    ]


def _to_draw(case: Case, findings: Sequence[Finding]) -> list[Finding]:
    """The first frame, and each on which the aorta has moved since the last that was drawn."""
    fits = [finding for finding in findings if finding.kind == terms.REGISTRATION]
    course = [point for finding in findings for point in finding.course_lps]
    drawn, pixel_mm = fits[:1], max(Frame.of(case.projection("xray"), 0).screen.pixel_mm)
    for fit in fits[1:] if course else ():
        moves = projected(fit.projection, course) - projected(drawn[-1].projection, course)
        if np.median(np.linalg.norm(moves, axis=1)) * pixel_mm > _REDRAWN_MM:
            drawn.append(fit)
    if len(drawn) > _MOST_DRAWN:
        case.warn(f"The view keeps changing, so only {_MOST_DRAWN} of its positions are drawn.")
    return (
        [
            drawn[n]
            for n in np.unique(np.linspace(0, len(drawn) - 1, _MOST_DRAWN).round().astype(int))
        ]
        if drawn
        else []
    )
