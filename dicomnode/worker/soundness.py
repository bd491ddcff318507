"""A pipeline's mistake must not put a finding where it was not found, nor a non-number in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dicomnode.errors import Unsound
from dicomnode.imaging.stacks import Stack
from dicomnode.sdk import Attribute, Finding, Grid, Kind, Measurement, Picture, Report

_POINTS = {"point_lps": (3,), "skin_lps": (3,), "course_lps": (-1, 3), "projection": (3, 4)}


@contextmanager
def blaming(pipeline: str) -> Iterator[None]:
    """Name the pipeline in what is wrong with its work."""
    try:
        yield
    except Unsound as error:
        raise Unsound(f"The pipeline {pipeline!r} is faulty: {error}") from error
    except SystemExit as error:
        raise Unsound(f"The pipeline {pipeline!r} is faulty: it calls exit().") from error


def sound_findings(given: Any, step: str, grid: Grid | None, first: Stack | None) -> list[Finding]:
    """What a step gave, or `Unsound`. `grid` is the first volume's, and `first` the first input."""
    findings = _each_a(Finding, given, f"The findings of `{step}`")
    numbers = range(1, len(first.frames) + 1) if first and first.is_projection else ()
    for finding in findings:
        name = repr(finding.label)
        _check_values(finding, name)
        if finding.mask:
            _check_grid(finding.mask.grid, f"The mask of {name}", grid)
        if (finding.frame is not None or len(finding.projection)) and finding.frame not in numbers:
            raise Unsound(f"{name} names no frame of the X-ray. They count from 1.")
    return findings


def check_report(report: Any, grid: Grid | None, first: Stack | None) -> None:
    """Raise `Unsound` unless it can be written as it is."""
    _a(Report, report, "What `report` returns")
    sound_findings(report.findings, "report", grid, first)
    _each_a(str, report.notes, "The notes of `report`")
    _each_a(Picture, report.pictures, "The pictures of `report`")
    for name, one in report.maps.items():
        _check_grid(one.volume.grid, f"The map {name!r}", grid)


def _a(kind: type, given: Any, what: str) -> None:
    if not isinstance(given, kind):
        raise Unsound(f"{what} must be a {kind.__name__}, not {_called(given)}.")


def _each_a(kind: type, given: Any, what: str) -> list[Any]:
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise Unsound(f"{what} must be a list of {kind.__name__}, not {_called(given)}.")
    for one in given:
        _a(kind, one, f"Each of {what[0].lower()}{what[1:]}")
    return list(given)


def _called(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _check_values(finding: Finding, name: str) -> None:
    _a(Kind, finding.kind, f"The kind of {name}")
    values = [
        *_each_a(Measurement, finding.measurements, f"The measurements of {name}"),
        *_each_a(Attribute, finding.attributes, f"The attributes of {name}"),
    ]
    for key, count in Counter(value.key for value in values).items():
        if count > 1:
            raise Unsound(f"{name} has {count} values for {key}. Give each its own key.")
    for key, shape in _POINTS.items():
        if (given := getattr(finding, key)) is not None and not _are_numbers(given, shape):
            raise Unsound(f"The {key} of {name} is not made of finite LPS coordinates.")


def _are_numbers(given: Any, shape: tuple[int, ...]) -> bool:
    try:
        return not len(given) or bool(np.isfinite(np.array(given, float).reshape(shape)).all())
    except (TypeError, ValueError):
        return False


def _check_grid(own: Grid, what: str, grid: Grid | None) -> None:
    if grid is None:
        raise Unsound(f"{what} is on no input's grid, since no input is a volume.")
    if not own.coincides_with(grid):
        raise Unsound(
            f"{what} is not on the grid of the first input that is a volume: it has "
            f"{_described(own)}, and the scan has {_described(grid)}. Bring it back, for example "
            "with Volume.above(threshold, on=scan.grid)."
        )


def _described(grid: Grid) -> str:
    size, spacing = (" x ".join(f"{n:.4g}" for n in ns) for ns in (grid.shape, grid.spacing_mm))
    return f"{size} voxels of {spacing} mm from ({', '.join(f'{n:.1f}' for n in grid.origin_lps)})"
