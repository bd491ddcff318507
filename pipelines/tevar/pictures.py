"""The X-ray with the aorta drawn on it, the bone edges that show the fit, and the prepared CT."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage
from skimage.feature import canny

from dicomnode.sdk import Array, Kind, Picture
from dicomnode.sdk.drawing import Sheet, shade
from dicomnode.sdk.rendering import Surface, render, smoothed, view_of
from pipelines.anatomy import planar
from pipelines.tevar import terms
from pipelines.tevar.camera import Pose, Screen
from pipelines.tevar.matching import Detail
from pipelines.tevar.prepared import Anatomy
from pipelines.tevar.xray import Frame

VOID = "The overlay is void once the table or the C-arm moves."
MOTION_MM = (3.0, 8.0)
"""How far the arch moves with the pulse and the breath: the paper's mean, and its most."""
_SIDE_PX = 420


def _xray(sheet: Sheet, frame: Frame, pose: Pose) -> tuple[Axes, Screen]:
    """The frame as it was sent, on axes in millimetres at the isocentre, with its sides marked."""
    field_mm = np.multiply(frame.screen.shape, frame.screen.pixel_mm)
    rows, columns = (field_mm / field_mm.max() * _SIDE_PX).astype(int).tolist()
    screen = Screen((rows, columns), (field_mm[0] / rows, field_mm[1] / columns))
    axes = sheet.panel((0.005, 0.04, 0.7, 0.9))
    low, high = np.percentile(frame.on(screen)[frame.exposed_on(screen)], (0.5, 99.5))
    down, right = field_mm / 2
    axes.imshow(frame.shown, "gray", vmin=low, vmax=high, extent=(-right, right, down, -down))
    axes.autoscale(False)
    for letter, way in (("L", pose.axes[:2, 0]), ("R", -pose.axes[:2, 0]), ("H", pose.axes[:2, 2])):
        if np.abs(way).max() > 0.3:
            x, y = np.round(way / np.abs(way).max() * 0.7) * (right, down) * 0.95
            axes.text(x, y, letter, color="yellow", size=14, ha="center", va="center",
                      backgroundcolor="black")  # fmt: skip
    return axes, screen


def overlay(
    anatomy: Anatomy, frame: Frame, pose: Pose, title: str, facts: Sequence[str]
) -> Picture:
    """The aorta's outline, the bands within which it moves, the origins and the ruler."""
    sheet = Sheet(title, 920)
    axes, screen = _xray(sheet, frame, pose)
    for caster, kind in zip(anatomy.casters, (terms.AORTA, terms.ARTERIES), strict=False):
        if caster:
            _vessel(axes, screen, caster.cast(pose, screen)[0], kind)
    _origins(axes, anatomy, pose.flat_mm(anatomy.origins_lps))
    if anatomy.ruler:
        marks = pose.flat_mm([point for _, point, _ in anatomy.ruler])
        axes.plot(*marks.T, "+-", color="cyan", linewidth=0.7, markersize=7)
        for (along_mm, _, _), (x, y) in zip(anatomy.ruler, marks, strict=True):
            axes.text(x + 2, y, f"{along_mm:.0f}", color="cyan", size=9, clip_on=True)
    sheet.text(0.715, 0.94, VOID.replace(" the table", "\nthe table"), 13, "orange", "bold")
    lines = [
        *facts,
        anatomy.opening.replace(" at ", " at\n"),
        f"Bands: the arch moves {MOTION_MM[0]:g} mm,\nand up to {MOTION_MM[1]:g} mm.",
    ]
    sheet.text(0.715, 0.86, "\n".join([*filter(None, lines), "", *_ruler_lines(anatomy)]), 11.5)
    return sheet.picture()


def _vessel(axes: Axes, screen: Screen, depth_mm: Array, kind: Kind) -> None:
    """Its outline, from the depth of it that each ray crosses; for the aorta, the bands too."""
    if not depth_mm.min() < 2 < depth_mm.max():
        return
    right, down = map(np.ravel, screen.offsets_mm)
    width = 1.6 if kind == terms.AORTA else 0.9
    axes.contour(right, down, depth_mm, [2], colors=[shade(kind.colour)], linewidths=width)
    if kind == terms.AORTA:
        away_mm = (planar.depth(depth_mm < 2) + planar.depth(depth_mm >= 2)) * screen.pixel_mm[0]
        bands = [(1, 0.2, 0.2, 0.22), (1, 0.2, 0.2, 0.08)]
        axes.contourf(right, down, away_mm, [0, *MOTION_MM], colors=bands)


def _origins(axes: Axes, anatomy: Anatomy, dots: Array) -> None:
    """A dot on each, with the names fanned out above in the order in which the dots appear."""
    box = {"facecolor": "black", "alpha": 0.6, "pad": 1, "linewidth": 0}
    arrow = {"arrowstyle": "-", "color": "yellow", "linewidth": 0.6}
    for rank, n in enumerate(np.argsort(dots[:, 0])):
        name = terms.SHORT[anatomy.origins[n].attribute("name")]
        offset = (rank - (len(dots) - 1) / 2) * 44
        axes.plot(*dots[n], "o", color="yellow", markersize=6, markeredgecolor="black")
        axes.annotate(name, dots[n], (offset, 42), textcoords="offset points", color="yellow",
                      size=10, ha="center", bbox=box, arrowprops=arrow)  # fmt: skip


def _ruler_lines(anatomy: Anatomy) -> list[str]:
    if not anatomy.ruler:
        return ["No ruler: the left subclavian artery\nis not surely named."]
    return [
        "From the left subclavian artery, and\nthe diameter there (not for sizing):",
        *(
            f"   {along:.0f} mm:  {f'{size:.0f} mm' if size else 'cut off'}"
            for along, _, size in anatomy.ruler
        ),
    ]


def bone_edges(
    anatomy: Anatomy, frame: Frame, pose: Pose, title: str, facts: Sequence[str]
) -> Picture:
    """The edges of the CT's bones on the X-ray, by which a reader judges the fit."""
    sheet = Sheet(title, 920)
    axes, screen = _xray(sheet, frame, pose)
    # The spine is too dark to judge in the picture as it was sent.
    evened = Detail(frame.exposed_on(screen), screen.pixel_mm[0])(frame.on(screen))
    axes.imshow(evened, "gray", vmin=-3, vmax=3, extent=axes.images[0].get_extent())
    if bone := anatomy.casters[2]:
        shadow = np.sqrt(bone.cast(pose, screen)[0].clip(0))
        edges = canny(ndimage.gaussian_filter(shadow, 0.5), 1.6, 0.75, 0.88, use_quantiles=True)
        rows, columns = np.nonzero(edges)
        right, down = map(np.ravel, screen.offsets_mm)
        axes.plot(right[columns], down[rows], ".", color="lime", markersize=1.0)
    advice = textwrap.fill(
        "The X-ray's edges are brought out. "
        "Green: the CT's bone edges. They should lie on the vertebrae. The ribs may be a few "
        "millimetres off, as the patient breathes.",
        38,
    )
    sheet.text(0.715, 0.94, "\n".join([*facts, "", advice]), 11.5)
    return sheet.picture()


def prepared(anatomy: Anatomy) -> list[Picture]:
    """The aorta with its origins, from the front and from the left front."""
    if not (vessels := anatomy.mask(terms.AORTA, terms.ARTERIES)):
        return []
    sheet, bounds = Sheet("The aorta, from the front and from LAO 55", 760), vessels.bounds_lps(15)
    surfaces = [Surface(smoothed(vessels, 1.5), terms.AORTA.colour, 0.6)]
    for left, turn_deg in ((0.0, 0.0), (0.35, -55.0)):
        axes, view = sheet.panel((left, 0.05, 0.35, 0.87)), view_of(bounds, turn_deg, 660)
        axes.imshow(render(surfaces, bounds, turn_deg, 660))
        marks = view.to_index(np.reshape([point for _, point, _ in anatomy.ruler], (-1, 3)))
        axes.plot(marks[:, 2], marks[:, 1], "+-", color="cyan", linewidth=0.7)
        _origins(axes, anatomy, view.to_index(anatomy.origins_lps)[:, :0:-1])
        axes.set(xlim=(120, 540), ylim=(660, 0))
    lines = [anatomy.opening.replace(" at ", " at\n"), "", *_ruler_lines(anatomy)]
    sheet.text(0.715, 0.92, "\n".join(lines), 11.5)
    return [sheet.picture()]
