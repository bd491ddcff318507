"""Registers every frame of an X-ray run, each from its neighbour where that fits."""

from collections.abc import Callable, Sequence

import numpy as np

from dicomnode.sdk import Finding, Measurement, Projection, Refusal, codes
from pipelines.tevar import terms
from pipelines.tevar.camera import projected
from pipelines.tevar.guessing import Guesser
from pipelines.tevar.registration import Registered, follow, layout_of, register
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame

_MOST_FRAMES, _MOST_FAILED_SEARCHES, _MOST_DRAWN = 300, 3, 12
_REDRAWN_MM = 2.0


def frames_of(xray: Projection) -> list[Frame]:
    """All of a run, unless it is too long."""
    if len(xray.array) > _MOST_FRAMES:
        raise Refusal(f"This run has {len(xray.array)} frames. Send one of at most {_MOST_FRAMES}.")
    return [Frame.of(xray, index) for index in range(len(xray.array))]


def registrations(
    scene: Scene, frames: Sequence[Frame], guesser: Guesser, warn: Callable[[str], None]
) -> list[Finding]:
    """One for each frame that the CT fits. If it fits none, the last search's refusal."""
    fitted = _forwards(scene, frames, guesser)
    for index in reversed(range(max(fitted))):
        after = None if index in fitted else fitted.get(index + 1)
        if after and (found := follow(scene, frames[index], after, frames[index + 1])):
            fitted[index] = found
    if lost := len(frames) - len(fitted):
        warn(f"The CT does not fit {lost} of the {len(frames)} frames, which have no overlay.")
    if _contradicts_header(fitted[min(fitted)], frames[min(fitted)]):
        warn(
            "The X-ray fits only when mirrored or turned from what its header says."
            " Check its sides."
        )
    return [_finding(fitted[index], frames[index], index + 1) for index in sorted(fitted)]


def _forwards(scene: Scene, frames: Sequence[Frame], guesser: Guesser) -> dict[int, Registered]:
    """Each frame starts from the last that fitted; where that fails, the search is made anew."""
    fitted: dict[int, Registered] = {}
    refusals: list[Refusal] = []
    for index, frame in enumerate(frames):
        last = max(fitted, default=None)
        if last is not None and (found := follow(scene, frame, fitted[last], frames[last])):
            fitted[index] = found
        # A run often opens with frames that are not yet exposed, so searches are spread over it.
        elif index >= len(refusals) * len(frames) // _MOST_FAILED_SEARCHES:
            try:
                fitted[index] = register(scene, frame, guesser)
            except Refusal as refusal:
                refusals.append(refusal)
    if not fitted:
        raise refusals[-1]
    return fitted


def _contradicts_header(found: Registered, frame: Frame) -> bool:
    stated = frame.stated_layout
    return stated is not None and not np.array_equal(stated, layout_of(found.fit.pose, frame))


def _finding(found: Registered, frame: Frame, number: int) -> Finding:
    similarity = Measurement("similarity", found.fit.similarity, terms.SIMILARITY, codes.FRACTION)
    return Finding(
        terms.REGISTRATION,
        measurements=[similarity],
        label=f"Registration of frame {number}",
        frame=number,
        projection=tuple(map(tuple, found.fit.pose.matrix(frame.screen).tolist())),
    )


def worth_drawing(
    xray: Projection, findings: Sequence[Finding], warn: Callable[[str], None]
) -> list[Finding]:
    """The first frame's registration, and each by which the aorta has moved since the last."""
    fits = [finding for finding in findings if finding.kind == terms.REGISTRATION]
    course = [point for finding in findings for point in finding.course_lps]
    drawn, pixel_mm = fits[:1], max(Frame.of(xray, 0).screen.pixel_mm)
    for fit in fits[1:] if course else ():
        moves = projected(fit.projection, course) - projected(drawn[-1].projection, course)
        if np.median(np.linalg.norm(moves, axis=1)) * pixel_mm > _REDRAWN_MM:
            drawn.append(fit)
    if len(drawn) <= _MOST_DRAWN:
        return drawn
    warn(f"The view keeps changing, so only {_MOST_DRAWN} of its positions are drawn.")
    return [drawn[round(at)] for at in np.linspace(0, len(drawn) - 1, _MOST_DRAWN)]
