"""Pictures that a radiologist can check at a glance."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Finding, Grid, Picture, Volume
from dicomnode.sdk.drawing import Rectangle, Sheet, caption, draw_slice, shade
from dicomnode.sdk.measures import key_point_of
from dicomnode.sdk.rendering import Surface, render
from pipelines.liver_lesions.measurements import LESION, LIVER

Window = tuple[float, float]
_FULL_SHEETS, _GALLERY_ROWS, _GALLERY_COLUMNS = 4, 3, 4
_BONE_HU, _BONE_STEP_MM = 230.0, 2.5
_VESSEL_COLOUR, _BONE_COLOUR = (80, 150, 255), (235, 235, 225)


def liver_window(liver_hu: float) -> Window:
    """A narrow window around this liver's own attenuation."""
    return liver_hu - 140, liver_hu + 110


def lesion_pictures(
    ct: Volume, findings: Sequence[Finding], phase: str, window: Window
) -> list[Picture]:
    """The key slice of each lesion: a sheet each for the largest, and galleries for the rest."""
    lesions, per_sheet = findings[1:], _GALLERY_ROWS * _GALLERY_COLUMNS
    starts = range(_FULL_SHEETS, len(lesions), per_sheet)
    return [
        *(_full_sheet(ct, lesion, findings, phase, window) for lesion in lesions[:_FULL_SHEETS]),
        *(_gallery(ct, lesions[start : start + per_sheet], phase, window) for start in starts),
    ]


def _full_sheet(
    ct: Volume, lesion: Finding, findings: Sequence[Finding], phase: str, window: Window
) -> Picture:
    """The whole slice, and close-ups without and with the outlines."""
    point, close = key_point_of(lesion), _close_up(lesion)
    sheet = Sheet(f"{lesion.label}, at z = {point[2]:.1f} mm", 760)
    whole = sheet.panel((0.01, 0.05, 0.58, 0.87))
    plain, marked = (sheet.panel((left, 0.52, 0.19, 0.4)) for left in (0.6, 0.8))
    draw = partial(draw_slice, volume=ct, plane="axial", point_lps=point, window=window)
    draw(whole, findings=findings, lines_of=lesion)
    draw(plain, findings=[], bounds_lps=close)
    draw(marked, findings=findings[1:], bounds_lps=close, lines_of=lesion)
    sheet.text(0.61, 0.5, f"{caption(lesion)}\nContrast phase (estimated): {phase}", 12)
    return sheet.picture()


def _gallery(ct: Volume, lesions: Sequence[Finding], phase: str, window: Window) -> Picture:
    sheet = Sheet(f"{lesions[0].label} and smaller ({phase})", 960)
    for place, lesion in enumerate(lesions):
        row, column = divmod(place, _GALLERY_COLUMNS)
        left, top = 0.01 + column * 0.248, 0.94 - row * 0.3
        axes = sheet.panel((left, top - 0.29, 0.235, 0.265))
        point, close = key_point_of(lesion), _close_up(lesion)
        draw_slice(
            axes, ct, "axial", point, [lesion], bounds_lps=close, window=window, lines_of=lesion
        )
        segment = lesion.attribute("couinaud_segment")
        parts = [lesion.label, segment.meaning if segment else None, lesion.measurement("mean_hu")]
        sheet.text(left, top, ", ".join(str(part) for part in parts if part), 11)
    return sheet.picture()


def solid_picture(
    ct: Volume,
    liver: Volume,
    lesions: Sequence[Volume],
    vessels: Volume,
    values: Mapping[str, Array],
    phase: str,
) -> Picture:
    """A translucent view from two sides, above the histograms of `values`."""
    sheet = Sheet("Liver in 3D, and attenuation", 900)
    bounds = liver.grid.bounds_lps + np.array([[-10.0], [10.0]])
    grid = Grid.axial(bounds + np.array([[-15.0, -20, -30], [0, 60, 30]]), (_BONE_STEP_MM,) * 3)
    bone = ndimage.gaussian_filter(
        ct.on(grid, window=(0, 600), outside=0).array, 0.6, truncate=2
    ) / (2 * _BONE_HU)
    surfaces = [
        Surface(Volume(np.where(bone > 0.3, bone, 0), grid), _BONE_COLOUR, 0.2),
        Surface(liver, LIVER.colour, 0.3),
        Surface(vessels, _VESSEL_COLOUR, 0.4),
        *(Surface(lesion, LESION.colour, 0.9) for lesion in lesions),
    ]
    views: dict[str, tuple[float, Rectangle]] = {
        "From the front": (0, (0.02, 0.33, 0.47, 0.59)),
        "From the patient's right": (90, (0.51, 0.33, 0.47, 0.59)),
    }
    for title, (turn_deg, place) in views.items():
        sheet.panel(place).imshow(render(surfaces, bounds, turn_deg, 400), interpolation="bilinear")
        sheet.text(place[0], 0.94, title, 12)
    sheet.text(0.02, 0.33, "Orange: liver. Red: lesions. Blue: vessels. Grey: bone.", 11)
    _histograms(sheet, values, phase)
    return sheet.picture()


def _histograms(sheet: Sheet, values: Mapping[str, Array], phase: str) -> None:
    axes = sheet.figure.add_axes((0.06, 0.1, 0.9, 0.2), facecolor="black")
    ends = np.array(
        [
            np.percentile(some[:: max(some.size // 20_000, 1)], (0.5, 99.5))
            for some in values.values()
        ]
    )
    low, high = np.floor(ends.min()) - 20.5, np.ceil(ends.max()) + 20
    edges = np.arange(low, high, max(4, (high - low) // 120))
    for (name, some), kind in zip(values.items(), (LIVER, LESION), strict=False):
        counts, _ = np.histogram(some[:: max(some.size // 200_000, 1)], edges)
        axes.stairs(
            counts / counts.max(), edges, color=shade(kind.colour), linewidth=1.6, label=name
        )
    axes.set_xlabel(
        f"HU; contrast phase (estimated): {phase}. Each curve is scaled to its peak.", color="white"
    )
    axes.set_yticks([])
    axes.tick_params(colors="white")
    axes.spines["bottom"].set_color("white")
    axes.legend(facecolor="black", labelcolor="white", loc="upper right")


def _close_up(lesion: Finding) -> Array:
    assert lesion.mask
    half = max(float(np.ptp(lesion.mask.bounds_lps(), axis=0)[:2].max()) * 0.75, 30.0)
    return np.array([key_point_of(lesion) - half, key_point_of(lesion) + half])
