"""Pictures of the cases that went worst: what was found against what is true."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes

from dicomnode.imaging.files import printable
from dicomnode.sdk import Array, Finding, Grid, Kind, Mask, Picture, Triple, Volume, codes, union
from dicomnode.sdk.drawing import Plane, Sheet, draw_slice
from dicomnode.validation.runs import Run
from dicomnode.validation.scores import Fault, Score

_MOST, _MOST_OF_A_SORT = 8, 3
_ROW_PX, _MARGIN_MM, _REACH_MM = 320, 25, (35, 130)
_LUNG_HU = (-1350.0, 150.0)
_TRUE = Kind("true", codes.ORGAN, colour=(0, 230, 255))
_FOUND = Kind("found", codes.ORGAN, colour=(255, 140, 0))


def worst_of(scores: Mapping[str, Score]) -> list[tuple[str, Fault]]:
    """Cases with a fault each: the worst of every sort, then the next worst."""
    ranked = [
        sorted(
            ((case, score.faults[sort]) for case, score in scores.items() if sort in score.faults),
            key=lambda one: -one[1].badness,
        )[:_MOST_OF_A_SORT]
        for sort in sorted({sort for score in scores.values() for sort in score.faults})
    ]
    chosen: dict[object, tuple[str, Fault]] = {}
    for case, fault in (one for rank in zip_longest(*ranked) for one in rank if one):
        chosen.setdefault((case, fault.kind, str(fault.point_lps)), (case, fault))
    return list(chosen.values())[:_MOST]


def fault_picture(
    case: str,
    fault: Fault,
    image: Volume,
    truth: Mask | None,
    runs: Mapping[str, Run],
    kind: Kind | None,
) -> Picture:
    """A row for each model: the whole slice through the fault, and three close views of it."""
    height = _ROW_PX * len(runs) + 110
    sheet = Sheet(f"{printable(case)}: {fault.words}", height)
    point = np.array(fault.point_lps or image.grid.bounds_lps.mean(axis=0))
    reach = np.clip(fault.reach_mm + _MARGIN_MM, *_REACH_MM) if fault.point_lps else _REACH_MM[1]
    near = point + np.array([[-reach], [reach]])
    is_lung = kind and kind.site == codes.LUNG and image.acquisition.get("Modality") == "CT"
    window = _LUNG_HU if is_lung else None
    views: Sequence[tuple[Plane, Array | None]] = (
        ("axial", None), ("axial", near), ("coronal", near), ("sagittal", near),
    )  # fmt: skip
    for row, (side, run) in enumerate(runs.items()):
        own = [finding for finding in run.findings() if finding.kind == fault.kind]
        masks = [finding.mask for finding in own if finding.mask]
        marks = [
            (fault.mark_lps, "cyan", 16),
            *((f.point_lps, "orange", 10) for f in own if not f.mask),
        ]
        outlines = [Finding(_TRUE, truth), Finding(_FOUND, union(masks, image.grid))]
        top = 1 - (50 + row * _ROW_PX) / height
        sheet.text(0.015, top, side + ": refused" * run.is_refused, 12)
        for column, (plane, bounds) in enumerate(views):
            place = (0.005 + column / 4, top - (_ROW_PX - 5) / height, 0.24, 288 / height)
            axes = sheet.panel(place)
            drawn = draw_slice(
                axes, image, plane, point, outlines, bounds_lps=bounds, window=window
            )
            _draw_marks(axes, drawn, marks)
    sheet.text(0.78, 26 / height, "Reference", 12, "cyan")
    sheet.text(0.9, 26 / height, "Found", 12, "orange")
    return sheet.picture()


def _draw_marks(axes: Axes, drawn: Grid, marks: Sequence[tuple[Triple | None, str, int]]) -> None:
    """A ring around each point that lies near the slice."""
    for point, colour, size in marks:
        if point and abs((point - drawn.origin_lps) @ drawn.normal) < _MARGIN_MM / 2:
            _, row, column = drawn.to_index(point)
            axes.plot(column, row, "o", color=colour, fillstyle="none", markersize=size)
