"""Projections, reformats and a rendering, by which a reader can check each perforator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from dicomnode.sdk import Array, Finding, Grid, Picture, Volume, union
from dicomnode.sdk.drawing import Plane, Sheet, caption, draw_slice, shade
from dicomnode.sdk.rendering import Surface, render, smoothed, view_of
from pipelines.anatomy import curves, planar
from pipelines.anatomy.tissues import AIR_BELOW_HU, BONE_FROM_HU
from pipelines.perforators import profiles, terms

_STEP_MM = 1.25
_ANGIO_HU, _CLOSE_HU = (20.0, 420.0), (-140.0, 360.0)
_SLAB_MM = 12.0
_LISTED, _SHOWN = 12, 8
"""For each leg: in the overview's list, and on a page of their own."""


@dataclass(frozen=True)
class Shown:
    """The legs on a grid that is fine enough for an overview, with their bones marked."""

    ct: Volume
    bone: Array

    @classmethod
    def of(cls, scan: Volume, findings: Sequence[Finding]) -> "Shown":
        """The stretch of a scan that holds the findings."""
        arteries = union((f.mask for f in findings if f.mask), scan.grid)
        bounds = scan.grid.bounds_lps
        if arteries:
            bounds[:, 2] = np.clip(arteries.bounds_lps(20)[:, 2], *bounds[:, 2])
        ct = scan.on(Grid.axial(bounds, (_STEP_MM,) * 3), window=(-1000, 1000), outside=-1000)
        in_artery = arteries.share_on(ct.grid, outside=0) > 0.05
        return cls(ct, planar.each_slice(_bone, ct.array, in_artery))


def _bone(hu: Array, in_artery: Array) -> Array:
    dense = planar.filled((hu > BONE_FROM_HU) & ~ndimage.maximum_filter(in_artery, 3))
    return np.asarray(planar.sizes(dense) * _STEP_MM**2 > 45)


def overview(shown: Shown, findings: Sequence[Finding], counts: Sequence[str]) -> Picture:
    """A MIP from the front without the bones, beside a list."""
    sheet, grid = Sheet("Thigh perforators: MIP from the front, bones removed", 900), shown.ct.grid
    hidden = ndimage.maximum_filter(shown.bone, (3, 5, 5))
    axes = sheet.panel((0.01, 0.04, 0.6, 0.9))
    brightest = np.where(hidden, _ANGIO_HU[0], shown.ct.array).max(axis=1)
    axes.imshow(brightest, "gray", origin="lower", vmin=_ANGIO_HU[0], vmax=_ANGIO_HU[1])
    for finding in findings:
        if "point" in finding.marks:
            up, _, across = grid.to_index(finding.marks["point"])
            _ring(axes, across, up, finding)
    for x, letter in ((0.01, "R"), (0.96, "L")):
        axes.text(x, 0.5, letter, color="yellow", size=18, transform=axes.transAxes)
    lines = []
    for count in counts:
        own = [f for f in terms.of_kind(findings, terms.PERFORATOR) if f.label[0] == count[0]]
        lines += [count, *map(_line, own[:_LISTED]), *["and more"] * (len(own) > _LISTED), ""]
    sheet.text(0.62, 0.93, "\n".join(lines), 11)
    return sheet.picture()


def _line(perforator: Finding) -> str:
    source, course = (perforator.attribute(key) for key in ("source", "type"))
    parts = [
        perforator.measurement("diameter_mm") or "below resolution",
        course and course.meaning.removesuffix("cutaneous").lower() + "cut.",
        source.meaning.removesuffix(" branch").lower() if source else "source not traced",
    ]
    return f"{terms.tag(perforator)}: {', '.join(str(part) for part in parts if part)}"


def _ring(axes: Axes, x: float, y: float, finding: Finding) -> None:
    colour = shade(finding.kind.colour)
    axes.plot(
        x, y, "o", markersize=11, markerfacecolor="none", color=colour, scalex=False, scaley=False
    )
    axes.annotate(
        terms.tag(finding), (x, y), (8, 4), textcoords="offset points", color=colour, size=11
    )


def rendering(shown: Shown, side: int, findings: Sequence[Finding]) -> list[Picture]:
    """One leg in three dimensions, from the front and from its side."""
    masks = [finding.mask for finding in findings if finding.mask]
    if not masks:
        return []
    points = np.array([*masks[0].bounds_lps(35), *(p for f in findings for p in f.marks.values())])
    bounds = np.array([points.min(axis=0) - 5, points.max(axis=0) + 5])
    grid = Grid.axial(bounds, (2.5, 2.5, 2.5))
    body, bone = (
        Volume(array, shown.ct.grid).on(grid, outside=0).array
        for array in (shown.ct.array > AIR_BELOW_HU, shown.bone)
    )
    surfaces = [
        Surface(Volume(ndimage.gaussian_filter(body, 1.0), grid), (230, 190, 160), 0.16),
        Surface(Volume(ndimage.gaussian_filter(bone, 0.7), grid), (235, 230, 215), 0.55),
        Surface(smoothed(masks[0], 0.9), terms.ARTERIES.colour, 0.95),
    ]
    sheet = Sheet(f"{terms.SIDES[side].meaning} thigh: from the front, and from its side", 900)
    for left, turn_deg in ((0.01, 0.0), (0.51, -70.0 * side)):
        axes, view = sheet.panel((left, 0.04, 0.48, 0.9)), view_of(bounds, turn_deg, 810)
        axes.imshow(render(surfaces, bounds, turn_deg, 810), interpolation="none")
        for finding in (f for f in findings if f.marks):
            course = view.to_index(np.reshape(finding.course_lps, (-1, 3)))
            axes.plot(course[:, 2], course[:, 1], color=shade(terms.ARTERIES.colour), linewidth=0.8)
            _, row, column = view.to_index(finding.marks["point"])
            _ring(axes, column, row, finding)
        axes.set(xlim=(117, 693), ylim=(810, 0))
    return [sheet.picture()]


def close_ups(ct: Volume, findings: Sequence[Finding]) -> list[Picture]:
    """A page for each of the best perforators."""
    return [_close_up(ct, one) for one in terms.of_kind(findings, terms.PERFORATOR)[:_SHOWN]]


def _close_up(ct: Volume, perforator: Finding) -> Picture:
    sheet, point = Sheet(perforator.label, 900), np.array(perforator.point_lps)
    views: list[tuple[Plane, float]] = [
        ("axial", 0),
        ("axial", _SLAB_MM),
        ("coronal", _SLAB_MM),
        ("sagittal", _SLAB_MM),
    ]
    for n, (plane, slab_mm) in enumerate(views):
        axes = sheet.panel((0.01 + 0.246 * n, 0.59, 0.24, 0.32))
        near = point + np.array([[-35.0], [35.0]])
        grid = draw_slice(
            axes, ct, plane, point, [], bounds_lps=near, window=_CLOSE_HU, slab_mm=slab_mm
        )
        _, row, column = grid.to_index(point)
        axes.plot(column, row, "o", markersize=22, markerfacecolor="none", color="yellow")
        if perforator.skin_lps and plane == "axial":
            axes.plot(*grid.to_index(perforator.skin_lps)[:0:-1], "+", markersize=12, color="cyan")
        axes.set_title(
            plane.capitalize() + f", {slab_mm:g} mm MIP" * bool(slab_mm), color="white", size=11
        )
    _curved(sheet.chart((0.03, 0.405, 0.94, 0.14)), ct, perforator)
    lines = caption(perforator).split("\n")[1:]
    sheet.text(0.015, 0.31, "\n".join(lines[:7]), 12)
    sheet.text(0.42, 0.31, "\n".join(lines[7:]), 12)
    return sheet.picture()


def _curved(axes: Axes, ct: Volume, perforator: Finding) -> None:
    """The artery pulled straight."""
    course = curves.evenly(np.array(perforator.course_lps), profiles.STEP_MM)
    across, through = (ndimage.gaussian_filter1d(v, 4, axis=0) for v in curves.frames_along(course))
    sideways, deep = np.linspace(-10, 10, 81)[:, None, None], np.linspace(-0.6, 0.6, 3)
    points = course + sideways * across + deep[:, None, None, None] * through
    image = planar.values_at(ct, points).max(axis=0)
    at = int(np.linalg.norm(course - perforator.point_lps, axis=1).argmin())
    ends = np.array([-at, len(course) - 1 - at]) * profiles.STEP_MM
    axes.imshow(
        image, "gray", vmin=_CLOSE_HU[0], vmax=_CLOSE_HU[1], extent=(ends[0], ends[1], -10, 10)
    )
    axes.plot([0, 0, np.nan, 0, 0], [-10, -4, 0, 4, 10], color="yellow")
    axes.set(yticks=[], title="Curved reformat", xlabel="Millimetres from the fascia")
