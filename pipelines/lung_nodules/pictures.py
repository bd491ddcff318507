"""An overview with every nodule numbered, and a key image for each."""

from collections.abc import Sequence

import numpy as np

from dicomnode.sdk import Finding, Grid, Picture, Volume
from dicomnode.sdk.drawing import Sheet, caption, default_window, draw_slice, nearest_plane, shade
from dicomnode.sdk.measures import key_point_of
from pipelines.anatomy.chest import Chest

_LUNG_WINDOW_HU = (-1350.0, 150.0)
_LISTED = 24
_PROJECTION_MM = (2.0, 4.0, 2.0)


def overview(chest: Chest, nodules: Sequence[Finding], summary: str) -> Picture:
    """The scan from the front, as a radiograph would show it, beside a list."""
    scan, sheet = chest.volume, Sheet("Lung nodules", 800)
    grid = Grid.axial(scan.grid.bounds_lps, _PROJECTION_MM)
    low, high = (-1000.0, 400.0) if chest.is_ct else default_window(scan)
    shadow = scan.on(grid, window=(low, high), outside=low).array.mean(axis=1)
    axes = sheet.panel((0.01, 0.05, 0.56, 0.87))
    darkest, brightest = np.percentile(shadow, (8, 99.5))
    axes.imshow(
        shadow, "gray", origin="lower", vmin=darkest, vmax=brightest, interpolation="bilinear"
    )
    for nodule in nodules:
        assert nodule.mask
        up, _, across = grid.to_index(nodule.mask.centroid_lps)
        radius = float(np.ptp(nodule.mask.bounds_lps(), axis=0).max()) / 4 + 2
        turn, colour = np.linspace(0, 2 * np.pi, 40), shade(nodule.kind.colour)
        axes.plot(across + radius * np.cos(turn), up + radius * np.sin(turn), color=colour)
        axes.text(across + radius + 1, up, nodule.label.split()[-1], color="yellow", size=13)
    for x, letter in ((0.01, "R"), (0.97, "L")):
        axes.text(x, 0.5, letter, color="yellow", size=13, transform=axes.transAxes)
    lines = [_line(nodule) for nodule in nodules[:_LISTED]]
    lines += [f"and {len(nodules) - _LISTED} smaller"] * (len(nodules) > _LISTED)
    sheet.text(0.585, 0.92, "\n".join([summary, "", *lines]), 11)
    return sheet.picture()


def key_images(chest: Chest, nodules: Sequence[Finding]) -> list[Picture]:
    """For each nodule: the whole slice, and close-ups with and without the outline."""
    window = _LUNG_WINDOW_HU if chest.is_ct else default_window(chest.volume)
    return [_key_image(chest.volume, nodule, window) for nodule in nodules]


def _key_image(scan: Volume, nodule: Finding, window: tuple[float, float]) -> Picture:
    assert nodule.mask
    point, image = key_point_of(nodule), nodule.measurement("image_number")
    where = (
        f"on image {image}"
        if image and nearest_plane(scan.grid) == "axial"
        else f"at z = {point[2]:.1f} mm"
    )
    sheet = Sheet(f"{nodule.label}, {where}", 800)
    half = max(float(np.ptp(nodule.mask.bounds_lps(), axis=0).max()) * 0.9, 20.0)
    close = np.array([point - half, point + half])
    whole, plain, marked = (
        sheet.panel(place)
        for place in (
            (0.01, 0.05, 0.55, 0.87),
            (0.57, 0.61, 0.205, 0.31),
            (0.785, 0.61, 0.205, 0.31),
        )
    )
    drawn = draw_slice(whole, scan, "axial", point, [], window=window)
    _, row, column = drawn.to_index(point)
    reach = half / drawn.spacing_mm[1]
    corners = reach * np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]])
    whole.plot(column + corners[0], row + corners[1], color=shade(nodule.kind.colour), linewidth=1)
    draw_slice(plain, scan, "axial", point, [], bounds_lps=close, window=window)
    draw_slice(
        marked, scan, "axial", point, [nodule], bounds_lps=close, window=window, lines_of=nodule
    )
    sheet.text(0.575, 0.59, caption(nodule).partition("\n")[2], 10.5)
    return sheet.picture()


def _line(nodule: Finding) -> str:
    side, zone, texture = (nodule.attribute(key) for key in ("side", "zone", "texture"))
    assert side
    assert zone
    image = nodule.measurement("image_number")
    parts = [
        nodule.measurement("long_axis_mm") or "cut off",
        f"{side.meaning} {zone.meaning.removesuffix(' of lung')}".lower(),
        texture.meaning.lower().removesuffix(" opacity") if texture else None,
        f"image {image}" if image else None,
    ]
    return f"{nodule.label}: {', '.join(str(part) for part in parts if part)}"
