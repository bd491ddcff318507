"""Fits the CT to one frame from several starts, and says when no fit can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicomnode.sdk import Array, Refusal
from pipelines.tevar.camera import Pose, laid_out
from pipelines.tevar.guessing import Guesser
from pipelines.tevar.matching import PIXELS_MM, Fit, Level
from pipelines.tevar.scene import Scene
from pipelines.tevar.search import Search, differ
from pipelines.tevar.xray import LAYOUTS, Frame, nearest_layout

LEAST_AREA_MM2 = 6000.0
_LEAST_SIMILARITY = (13_000.0, 28_000.0), (0.67, 0.54)
"""By the area compared: in a small picture, one patient's spine fits another's better."""
_RIVAL_SHARE, _RIVAL_MM, _SAME_MM = 0.8, 7.0, 3.0
_MOST_ASKEW_DEG, _MOST_BREATH_MM = 16.0, 8.0
_STARTS, _KEPT = 20, 4
_LEAST_BONE = 0.08
_ADVICE = (
    "Check that both are of this patient, and take a wider image with more of the spine in it."
)


@dataclass(frozen=True)
class Registered:
    """A fit that passed the gates."""

    fit: Fit
    rival: float
    """The similarity of the best fit that draws the arch elsewhere."""


def register(scene: Scene, frame: Frame, guesser: Guesser) -> Registered:
    """From no knowledge of the table. A picture stored otherwise than stated is found too."""
    coarse, middle, fine = (Level(scene, frame, pixel_mm) for pixel_mm in PIXELS_MM)
    stated = np.eye(2) if frame.stated_layout is None else frame.stated_layout
    search, fits = Search(coarse, frame), list[Fit]()
    # The chest is nearly symmetrical, so the mirror image must always be outdone.
    likely = [stated, stated @ np.diag([-1, 1])]
    others = [one for one in LAYOUTS if not any(np.array_equal(one, other) for other in likely)]
    for layouts in (likely, others):
        starts = search.starts(layouts, _STARTS)
        if layouts is likely:
            guess = Fit(guesser.pose(frame, stated), starts[0].sign)
            starts.append(coarse.by_powell(guess, "cross-correlation", 120))
        rough = _best([coarse.refined(start, 7) for start in starts], scene, frame)
        fits = _best(fits + [middle.refined(fit, 6) for fit in rough[:_KEPT]], scene, frame)
        if fits and fits[0].similarity >= _needed(fits[0]) + 0.05:
            break
    if not fits or fits[0].similarity < _needed(fits[0]):
        raise Refusal(_why_poor(frame, guesser, fits[0] if fits else None))
    best, *rest = fits
    placed = _on_spine(best, middle, fine)
    if _has_strayed(placed, best, scene):
        raise Refusal(
            f"The spine and the ribs put the arch over {_MOST_BREATH_MM:g} mm apart. Take an image "
            "with more of the spine in it, and with the breath held as in the CT."
        )
    # After a deep breath the ribs fit in one place and the spine in another: that is one fit.
    rivals = (
        fit
        for fit in rest
        if fit.similarity <= _RIVAL_SHARE * best.similarity
        or differ(_on_spine(fit, middle, fine), placed, scene.arch_lps, _SAME_MM)
    )
    rival = next((fit.similarity for fit in rivals), 0.0)
    if rival > _RIVAL_SHARE * best.similarity:
        raise Refusal(
            f"The CT fits this X-ray in two places, with similarities of {best.similarity:.2f} "
            f"and {rival:.2f}. {_ADVICE}"
        )
    return Registered(placed, rival)


def follow(scene: Scene, frame: Frame, last: Registered, last_frame: Frame) -> Registered | None:
    """From the frame before, turned as the C-arm has; None if that no longer fits as well."""
    turned = last.fit.pose.axes @ last_frame.upright_axes.T @ frame.upright_axes
    fit = replace(last.fit, pose=Pose(turned, last.fit.pose.isocentre_lps, frame.source_mm))
    coarse, middle, fine = (Level(scene, frame, pixel_mm) for pixel_mm in PIXELS_MM)
    fit = middle.refined(coarse.refined(fit, 6), 6)
    least = max(_needed(fit), last.rival / _RIVAL_SHARE, 0.8 * last.fit.similarity)
    if fit.similarity < least or not _is_sound(fit, frame):
        return None
    placed = _on_spine(fit, middle, fine)
    return None if _has_strayed(placed, fit, scene) else replace(last, fit=placed)


def _on_spine(fit: Fit, middle: Level, fine: Level) -> Fit:
    return fine.on_spine(middle.on_spine(fit, 8), 8)


def _has_strayed(on_spine: Fit, whole: Fit, scene: Scene) -> bool:
    return differ(on_spine, whole, scene.arch_lps, _MOST_BREATH_MM)


def layout_of(pose: Pose, frame: Frame) -> Array:
    """How a pose has the picture stored."""
    return nearest_layout(pose.axes[:2] @ frame.upright_axes[:2].T)


def _needed(fit: Fit) -> float:
    return float(np.interp(fit.area_mm2, *_LEAST_SIMILARITY))


def _is_sound(fit: Fit, frame: Frame) -> bool:
    """Whether enough was compared, and the patient lies as one can on a table."""
    expected = laid_out(frame.upright_axes, layout_of(fit.pose, frame))
    cosine = (np.trace(fit.pose.axes @ expected.T) - 1) / 2
    return bool(fit.area_mm2 >= LEAST_AREA_MM2 and cosine > np.cos(np.radians(_MOST_ASKEW_DEG)))


def _best(fits: Sequence[Fit], scene: Scene, frame: Frame) -> list[Fit]:
    """The sound fits that differ, the best first."""
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.similarity):
        if _is_sound(fit, frame) and all(
            differ(fit, one, scene.arch_lps, _RIVAL_MM) for one in kept
        ):
            kept.append(fit)
    return kept


def _why_poor(frame: Frame, guesser: Guesser, best: Fit | None) -> str:
    if guesser.bone_share(frame) < _LEAST_BONE:
        return "No bone shows in this X-ray, as in a subtracted image. Send the unsubtracted one."
    how = (
        f"the best similarity is {max(best.similarity, 0):.2f}, and {_needed(best):.2f} is needed"
        if best
        else "too little of it shows the chest that the CT holds"
    )
    return f"The CT does not fit this X-ray: {how}. {_ADVICE}"
