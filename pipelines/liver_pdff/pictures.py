"""Colour maps with the ROIs numbered."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patheffects import withStroke

from dicomnode.sdk import Finding, Picture
from dicomnode.sdk.drawing import Sheet, draw_slice, nearest_plane
from pipelines.liver_pdff.maps import Maps
from pipelines.liver_pdff.measurements import RATE, Quantity
from pipelines.liver_pdff.sampling import DIAMETER_MM

_COLOURS = "viridis"
FAT_WINDOW_PERCENT = (0.0, 50.0)


def _value(finding: Finding, quantity: Quantity) -> str:
    pair = [m for m in finding.measurements if m.concept == quantity.concept]
    return f"{pair[0].value:z.1f} ± {pair[1].value:.1f} {pair[0].symbol}" if pair else ""


def _slice(
    axes: Axes, maps: Maps, name: str | None, at: Finding, shown: Sequence[Finding], room_mm: float
) -> None:
    """One ROI's slice, of a map in colour or else of the anatomy. The liver leads `shown`."""
    liver, *rois = shown
    assert liver.mask
    assert at.point_lps
    bounds = np.clip(liver.mask.bounds_lps(room_mm), *maps.grid.bounds_lps)
    volume, window = (maps.volume(name), FAT_WINDOW_PERCENT) if name else (maps.anatomy, None)
    here = [roi for roi in rois if roi.mask and at.mask and roi.mask.box[0] == at.mask.box[0]]
    plane = draw_slice(
        axes, volume, nearest_plane(maps.grid), at.point_lps, [liver, *here], bounds_lps=bounds,
        window=window, colours=_COLOURS if name else "gray",
    )  # fmt: skip
    for roi in here:
        _, row, column = plane.to_index(roi.point_lps or ())
        label = roi.label.removeprefix("ROI ").removeprefix("Segment ")
        above = row - 0.6 * DIAMETER_MM / plane.spacing_mm[1]
        text = axes.text(column, above, label, color="white", size=11, weight="bold", ha="center")
        text.set_path_effects([withStroke(linewidth=2, foreground="black")])


def _colour_bar(sheet: Sheet, fat: Quantity, place: tuple[float, float, float, float]) -> None:
    colours = ScalarMappable(Normalize(*FAT_WINDOW_PERCENT), _COLOURS)
    bar = sheet.figure.colorbar(colours, sheet.figure.add_axes(place))
    bar.ax.tick_params(colors="white")
    bar.set_label(f"{fat.name} (%)", color="white")


def five_roi_picture(maps: Maps, fat: Quantity, liver: Finding, rois: Sequence[Finding]) -> Picture:
    """The paper's slice in colour and as anatomy, above the numbers."""
    sheet = Sheet(f"Liver {fat.name}: five ROIs", 900)
    _slice(sheet.panel((0.01, 0.4, 0.45, 0.54)), maps, "fat_fraction", rois[-1], [liver, *rois], 35)
    _colour_bar(sheet, fat, (0.465, 0.45, 0.012, 0.44))
    if rois[0].mask and rois[-1].mask and rois[0].mask.box[0] != rois[-1].mask.box[0]:
        _slice(
            sheet.panel((0.53, 0.4, 0.46, 0.54)), maps, "fat_fraction", rois[0], [liver, *rois], 35
        )
    else:
        _slice(sheet.panel((0.53, 0.4, 0.46, 0.54)), maps, None, rois[-1], [liver, *rois], 35)
    rows = [(roi.label, roi) for roi in rois]
    rows += [("Mean of five", liver)] if liver.measurement(fat.key) else []
    sheet.text(0.02, 0.37, "\n".join(["", *(label for label, _ in rows)]), 14)
    for x, quantity in ((0.16, fat), (0.35, RATE)):
        if quantity.set_name in maps.sets:
            sheet.text(
                x, 0.37, "\n".join([quantity.name, *(_value(f, quantity) for _, f in rows)]), 14
            )
    others = [m for m in liver.measurements if m.concept not in (fat.concept, RATE.concept)]
    lines = [f"{a.concept.meaning}: {a.value.meaning}" for a in liver.attributes]
    sheet.text(0.56, 0.37, "\n".join([*lines, *(f"{m.name}: {m}" for m in others)]), 13)
    return sheet.picture()


def nine_roi_picture(maps: Maps, fat: Quantity, liver: Finding, rois: Sequence[Finding]) -> Picture:
    """Each segment's ROI on its own slice."""
    sheet = Sheet(f"Liver {fat.name}: one ROI in each Couinaud segment", 1000)
    for number, roi in enumerate(rois):
        left, top = 0.01 + 0.305 * (number % 3), 0.95 - 0.305 * (number // 3)
        _slice(
            sheet.panel((left, top - 0.295, 0.3, 0.27)), maps, "fat_fraction", roi, [liver, roi], 8
        )
        sheet.text(left + 0.03, top - 0.003, f"{roi.label}: {_value(roi, fat)}", 12)
    _colour_bar(sheet, fat, (0.935, 0.3, 0.012, 0.4))
    return sheet.picture()
