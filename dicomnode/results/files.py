"""The outputs that are not DICOM: JSON, CSV, NIfTI and STL."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dicomnode import DISCLAIMER
from dicomnode.imaging.nifti import write_nifti
from dicomnode.results.result import Result
from dicomnode.sdk.findings import Kind, Map, Mesh
from dicomnode.sdk.grid import Grid


def label_values(kinds: Sequence[Kind]) -> dict[str, int]:
    """Each kind's value in `labels.nii.gz`: from 1, in the order in which kinds first appear."""
    names = dict.fromkeys(kind.name for kind in kinds)
    return {name: value for value, name in enumerate(names, start=1)}


def _values_in(result: Result) -> dict[str, int]:
    """A declared kind keeps its value where one before it was not found."""
    present = [finding.kind for finding in result.findings if finding.mask]
    values = label_values([*result.kinds, *present])
    return {name: value for name, value in values.items() if name in label_values(present)}


def write_json(path: Path, result: Result, objects: Sequence[str]) -> None:
    """`result.json`. `objects` are the DICOM files, in the order in which to send them."""
    segments = result.segments if "seg.dcm" in objects else {}
    findings = [
        {
            "id": number,
            "kind": finding.kind.name,
            "label": finding.label,
            "segment": segments.get(number),
            "point_lps": _rounded(finding.point_lps) if finding.point_lps else None,
            **({"skin_lps": _rounded(finding.skin_lps)} if finding.skin_lps else {}),
            **({"course_lps": _rounded(finding.course_lps)} if finding.course_lps else {}),
            **({"frame": finding.frame} if finding.frame else {}),
            **({"projection": finding.projection} if finding.projection else {}),
            "attributes": {a.key: a.value.meaning for a in finding.attributes},
            "measurements": {m.key: m.value for m in finding.measurements},
        }
        for number, finding in enumerate(result.findings, start=1)
    ]
    document = {
        "pipeline": result.pipeline,
        "status": "refused" if result.reason else "ok",
        "reason": result.reason,
        "warnings": list(result.warnings),
        "notes": [*result.replacement_note, *result.report.notes, f"{DISCLAIMER}."],
        "evidence": result.evidence,
        "models": dict(result.models),
        "series_uids": list(result.series_uids),
        "findings": findings,
        "labels": _values_in(result),
        "objects": list(objects),
    }
    path.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _rounded(points: ArrayLike) -> object:
    return np.asarray(points).round(2).tolist()


def write_csv(path: Path, result: Result) -> None:
    """`measurements.csv`: a row for each finding, and a column for each of its values."""
    rows: list[dict[str, object]] = [
        {
            "id": number,
            "kind": as_cell(finding.kind.name),
            "label": as_cell(finding.label),
            **{a.key: as_cell(a.value.meaning) for a in finding.attributes},
            **{m.key: m.value for m in finding.measurements},
            **{
                f"{name}_{axis}_mm": round(value, 2)
                for name, point in finding.marks.items()
                for axis, value in zip("lps", point, strict=True)
            },
        }
        for number, finding in enumerate(result.findings, start=1)
    ]
    columns = dict.fromkeys(["id", "kind", "label", *(key for row in rows for key in row), "use"])
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows({**row, "use": DISCLAIMER} for row in rows)


def as_cell(cell: str) -> str:
    """Text for a CSV file. A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def label_grid(grid: Grid) -> Grid:
    """Viewers need a box, so what lies on any other grid is resampled."""
    return grid if grid.is_box else _box_around(grid)


def write_labels(path: Path, result: Result, grid: Grid) -> None:
    """Later kinds cover earlier ones."""
    target = label_grid(grid)
    labels = np.zeros(target.shape, np.uint8)
    for name, value in _values_in(result).items():
        for mask in (f.mask for f in result.findings if f.mask and f.kind.name == name):
            if target is grid:
                labels[mask.box][mask.array] = value
            else:
                box = target.box_around(mask.bounds_lps(float(grid.slab_mm.max())))
                labels[box][mask.share_on(target.crop(box), outside=0) > 0.5] = value
    write_nifti(path, labels, target)


def write_map(path: Path, quantity: Map) -> None:
    """A map in its own unit, on the grid that `write_labels` uses."""
    volume = quantity.volume
    volume = volume if volume.grid.is_box else volume.on(_box_around(volume.grid), outside=0)
    write_nifti(path, np.clip(volume.array, *quantity.span), volume.grid, np.int16)


def _box_around(grid: Grid) -> Grid:
    """The same planes and pixel size without shear, at the finest of the slice spacings."""
    depth_mm = grid.spacing_mm[0] * (grid.shape[0] - 1)
    count = round(depth_mm / float(grid.slab_mm.min())) + 1
    steps = np.array([grid.normal * depth_mm / (count - 1), *grid.steps_lps[1:]])
    drift = (grid.steps_lps[0] * (grid.shape[0] - 1) @ np.linalg.inv(steps))[1:].round(3)
    before, after = np.floor(np.minimum(drift, 0)), np.ceil(np.maximum(drift, 0))
    return Grid.regular(
        (count, *(grid.shape[1:] + after - before)), grid.origin_lps + before @ steps[1:], steps
    )


def write_stl(path: Path, mesh: Mesh) -> None:
    """Binary STL in LPS millimetres, with the header by which 3D Slicer knows that."""
    corners = mesh.triangles_lps
    facets = np.zeros(
        len(corners), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")]
    )
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    facets["corners"] = corners
    header = f"SPACE=LPS. {DISCLAIMER}.".encode().ljust(80)
    path.write_bytes(header + len(facets).to_bytes(4, "little") + facets.tobytes())
