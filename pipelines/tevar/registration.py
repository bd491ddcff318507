"""Fits the CT to one frame from several starts, and says when no fit can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicomnode.sdk import Array, Refusal
from pipelines.tevar.camera import Pose
from pipelines.tevar.guessing import Guesser
from pipelines.tevar.matching import PIXELS_MM, Fit, Level
from pipelines.tevar.scene import Scene
from pipelines.tevar.search import Search, differ
from pipelines.tevar.xray import LAYOUTS, Frame, nearest_layout

LEAST_SIMILARITY, LEAST_AREA_MM2 = 0.52, 6000.0
_RIVAL_SHARE, _RIVAL_MM = 0.8, 7.0
_MOST_ASKEW_DEG = 16.0
_STARTS, _KEPT = 20, 4
_LEAST_BONE = 0.08
_ADVICE = "Check that both are of this patient, and take an image with more of the spine in it."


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
        if fits and fits[0].similarity >= LEAST_SIMILARITY + 0.1:
            break
    if not fits or fits[0].similarity < LEAST_SIMILARITY:
        raise Refusal(_why_poor(frame, guesser, fits[0].similarity if fits else 0.0))
    rival = fits[1].similarity if len(fits) > 1 else 0.0
    if rival > _RIVAL_SHARE * fits[0].similarity:
        raise Refusal(
            f"The CT fits this X-ray in two places, with similarities of {fits[0].similarity:.2f} "
            f"and {rival:.2f}. Take an image with a wider field."
        )
    return Registered(fine.on_spine(fits[0], 12), rival)


def follow(scene: Scene, frame: Frame, last: Registered, last_frame: Frame) -> Registered | None:
    """From the frame before, turned as the C-arm has; None if that no longer fits as well."""
    turned = last.fit.pose.axes @ last_frame.upright_axes.T @ frame.upright_axes
    fit = replace(last.fit, pose=Pose(turned, last.fit.pose.isocentre_lps, frame.source_mm))
    for pixel_mm in PIXELS_MM[:2]:
        fit = Level(scene, frame, pixel_mm).refined(fit, 6)
    least = max(LEAST_SIMILARITY, last.rival / _RIVAL_SHARE, 0.8 * last.fit.similarity)
    if fit.similarity < least or not _is_sound(fit, frame):
        return None
    return replace(last, fit=Level(scene, frame, PIXELS_MM[2]).on_spine(fit, 12))


def layout_of(pose: Pose, frame: Frame) -> Array:
    """How a pose has the picture stored."""
    return nearest_layout(pose.axes[:2] @ frame.upright_axes[:2].T)


def _is_sound(fit: Fit, frame: Frame) -> bool:
    """Whether enough was compared, and the patient lies as one can on a table."""
    upright = frame.upright_axes
    expected = np.r_[layout_of(fit.pose, frame) @ upright[:2], upright[2:]]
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


def _why_poor(frame: Frame, guesser: Guesser, similarity: float) -> str:
    if guesser.bone_share(frame) < _LEAST_BONE:
        return "No bone shows in this X-ray, as in a subtracted image. Send the unsubtracted one."
    return (
        f"The CT does not fit this X-ray: the best similarity is {max(similarity, 0):.2f}, and "
        f"{LEAST_SIMILARITY:g} is needed. {_ADVICE}"
    )
