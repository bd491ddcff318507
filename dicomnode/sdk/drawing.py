"""Pictures of slices with outlines. They are always upright and seen as radiologists expect."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from dicomnode import DISCLAIMER
from dicomnode.sdk.findings import Colour, Finding, Picture
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Volume

Plane = Literal["axial", "coronal", "sagittal"]
Rectangle = tuple[float, float, float, float]
SOFT_TISSUE_HU = (-135.0, 215.0)
# The LPS directions of a picture's "down" and "right", and the letters at its left and right.
_PLANES: dict[Plane, tuple[tuple[int, ...], tuple[int, ...], str]] = {
    "axial": ((0, 1, 0), (1, 0, 0), "RL"),
    "coronal": ((0, 0, -1), (1, 0, 0), "RL"),
    "sagittal": ((0, 0, -1), (0, 1, 0), "AP"),
}


def shade(colour: Colour) -> tuple[float, float, float]:
    """A colour as matplotlib takes it."""
    return colour[0] / 255, colour[1] / 255, colour[2] / 255


class Sheet:
    """A page with a title and the disclaimer: black, or white if it is `for_print`.

    Positions run 0 to 1 from bottom left.
    """

    def __init__(self, title: str, height_px: int = 800, for_print: bool = False) -> None:
        self.title = title
        paper, self._ink = ("white", "black") if for_print else ("black", "white")
        self.figure = Figure((12, height_px / 100), dpi=100, facecolor=paper)
        self.text(0.015, 1 - 12 / height_px, title, size=17, weight="bold")
        self.text(0.015, 26 / height_px, DISCLAIMER, size=11, colour="0.3" if for_print else "0.7")

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = 13,
        colour: str | None = None,
        weight: str = "normal",
    ) -> None:
        """Write from a top left corner."""
        self.figure.text(
            x,
            y,
            text,
            size=size,
            color=colour or self._ink,
            weight=weight,
            va="top",
            linespacing=1.5,
            parse_math=False,
        )

    def panel(self, rectangle: Rectangle) -> Axes:
        """Bare axes at (left, bottom, width, height)."""
        axes = self.figure.add_axes(rectangle)
        axes.set_axis_off()
        return axes

    def chart(self, rectangle: Rectangle) -> Axes:
        """Axes whose title, labels and ticks read on black."""
        axes = self.figure.add_axes(rectangle, facecolor="0.1")
        axes.tick_params(colors="white")
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            text.set_color("white")
        return axes

    def picture(self) -> Picture:
        """The finished page."""
        canvas = FigureCanvasAgg(self.figure)
        canvas.draw()
        return Picture(self.title, np.asarray(canvas.buffer_rgba())[..., :3].copy())


def draw_slice(
    axes: Axes,
    volume: Volume,
    plane: Plane,
    point_lps: ArrayLike,
    findings: Sequence[Finding],
    *,
    bounds_lps: Array | None = None,
    window: tuple[float, float] | None = None,
    lines_of: Finding | None = None,
    colours: str = "gray",
    slab_mm: float = 0.0,
) -> Grid:
    """The slice through a point, with each finding outlined and one finding's measured lines.

    `colours` names a colour map of matplotlib's. With `slab_mm`, each pixel is the brightest
    through a slab of that depth. The grid of the drawn pixels is returned.
    """
    down, right, letters = _PLANES[plane]
    bounds = volume.grid.bounds_lps if bounds_lps is None else bounds_lps
    grid = _plane_grid(
        volume.grid, np.array(down), np.array(right), np.asarray(point_lps), bounds, axes
    )
    low, high = window or default_window(volume)
    step = grid.normal * min(volume.grid.spacing_mm)
    reach = round(slab_mm / 2 / min(volume.grid.spacing_mm))
    slab = Grid.regular(
        (2 * reach + 1, *grid.shape[1:]),
        grid.origin_lps - reach * step,
        [step, *grid.steps_lps[1:]],
    )
    image = volume.on(slab if reach else grid, window=(low, high), outside=low).array.max(axis=0)
    grey = ((image - low) * (255 / (high - low))).astype(np.uint8)
    axes.imshow(colormaps[colours](grey, bytes=True), interpolation="none")
    seen, reach_mm = grid.bounds_lps, max(volume.grid.spacing_mm)
    for finding in findings:
        if not (finding.mask and _overlap(finding.mask.bounds_lps(reach_mm), seen)):
            continue
        share = finding.mask.share_on(grid, outside=0)[0]
        if share.max() > 0.5:
            axes.contour(share, [0.5], colors=[shade(finding.kind.colour)], linewidths=1.1)
    lengths = [m for m in lines_of.measurements if m.line_lps] if lines_of else []
    for measurement in lengths:
        _, rows, columns = grid.to_index(np.array(measurement.line_lps)).T
        axes.plot(columns, rows, color="cyan", linewidth=1.1, marker="+", markersize=7)
    if lengths:
        axes.text(0.5, 0.02, " x ".join(map(str, lengths)), color="cyan", size=15, ha="center",
                  transform=axes.transAxes, backgroundcolor="black")  # fmt: skip
    for x, letter, align in zip((0.01, 0.99), letters, ("left", "right"), strict=True):
        axes.text(x, 0.5, letter, color="yellow", size=11, ha=align, transform=axes.transAxes,
                  bbox={"facecolor": "black", "pad": 1})  # fmt: skip
    axes.set(xlim=(0, grid.shape[2] - 1), ylim=(grid.shape[1] - 1, 0))
    return grid


def nearest_plane(grid: Grid) -> Plane:
    """The plane that a scan's own slices come closest to."""
    return max(
        _PLANES, key=lambda plane: abs(np.cross(*np.array(_PLANES[plane][:2])) @ grid.normal)
    )


def default_window(volume: Volume) -> tuple[float, float]:
    """Soft tissue for CT; otherwise the range of most values."""
    if volume.acquisition.get("Modality") == "CT":
        return SOFT_TISSUE_HU
    low, high = np.percentile(volume.array[:, ::4, ::4], (0.5, 99.5))
    return float(low), float(max(high, low + 1e-6))


def caption(finding: Finding) -> str:
    """A finding's label, attributes and measurements, a line each."""
    lines = [f"{a.concept.meaning}: {a.value.meaning}" for a in finding.attributes]
    lines += [f"{m.name}: {m}" for m in finding.measurements]
    lines += [
        f"{name.capitalize()}, LPS: {', '.join(f'{x:z.0f}' for x in point)} mm"
        for name, point in finding.marks.items()
    ]
    return "\n".join([finding.label, *lines])


def overview(title: str, volume: Volume, findings: Sequence[Finding], text: str = "") -> Picture:
    """Three planes through the first finding, beside `text` or that finding's caption."""
    sheet = Sheet(title, 900)
    point = findings[0].point_lps or volume.grid.bounds_lps.mean(axis=0)
    bounds = volume.grid.bounds_lps
    if findings[0].mask:
        bounds[:, 2] = np.clip(findings[0].mask.bounds_lps(40)[:, 2], *bounds[:, 2])
    places: dict[Plane, Rectangle] = {
        "axial": (0.01, 0.4, 0.5, 0.54),
        "coronal": (0.01, 0.04, 0.5, 0.35),
        "sagittal": (0.53, 0.04, 0.46, 0.35),
    }
    for plane, place in places.items():
        draw_slice(sheet.panel(place), volume, plane, point, findings, bounds_lps=bounds)
    sheet.text(0.54, 0.92, text or caption(findings[0]))
    return sheet.picture()


def _overlap(first: Array, second: Array) -> bool:
    return bool((first[0] <= second[1]).all() and (second[0] <= first[1]).all())


def _plane_grid(
    scan: Grid, down: Array, right: Array, point: Array, bounds: Array, axes: Axes
) -> Grid:
    """One slice that fills the axes pixel for pixel.

    Where the scan's own slices are near that plane (a tilted gantry), it is parallel to them, so
    that a line measured in a slice lies in the picture.
    """
    extent = np.maximum(bounds[1] - bounds[0], 1)
    height_mm, width_mm = np.abs(down) @ extent, np.abs(right) @ extent
    step = max(height_mm / axes.bbox.height, width_mm / axes.bbox.width)
    nominal = np.cross(right, down)
    normal = scan.normal if abs(scan.normal @ nominal) > 0.85 else nominal
    right = right - (right @ normal) * normal
    right = right / np.linalg.norm(right)
    down = np.cross(normal, right) * np.sign(normal @ nominal)
    centre = bounds.mean(axis=0)
    centre = centre + nominal * ((point - centre) @ normal) / (nominal @ normal)
    shape = (1, max(int(height_mm / step), 2), max(int(width_mm / step), 2))
    origin = centre - step * (down * (shape[1] - 1) + right * (shape[2] - 1)) / 2
    return Grid.regular(shape, origin, [normal * 0.01, down * step, right * step])
