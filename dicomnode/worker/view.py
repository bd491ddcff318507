"""What a slice viewer needs of a result, stored so that one slice can be read alone."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from dicomnode.sdk import Finding, Volume
from dicomnode.sdk.grid import Array, Grid, Triple, triple
from dicomnode.worker.job import Dropped

VIEW = "view"
"""A folder beside that of the results."""


class Mark(BaseModel):
    """A finding, numbered as in `result.json`. Indices are (slice, row, column)."""

    id: int
    label: str
    colour: tuple[int, int, int]
    values: list[tuple[str, str]]
    """Its attributes and measurements, worded as in the PDF."""
    point: Triple | None
    skin: Triple | None = None
    corner: tuple[int, ...] | None
    """Of its mask's box."""
    depth: int
    place: int | None
    """Among the findings that `run` gave, if a reviewer may drop it."""


class View(BaseModel):
    """The first input, and the findings on it. An X-ray has no slices: its pictures show it."""

    modality: str = ""
    shape: tuple[int, ...] = ()
    spacing_mm: Triple | None = None
    sides: list[str] = []
    """The patient's directions at the left, right, top and bottom of a slice."""
    frames: list[tuple[str, int, int | None]] = []
    """For each slice: its SOP Instance UID, its frame, and the number that other viewers show."""
    marks: list[Mark]
    dropped: list[Dropped]


def write_view(
    folder: Path,
    scan: Volume | None,
    stored: Sequence[Finding],
    reported: Sequence[Finding],
    dropped: Sequence[Dropped],
) -> None:
    """`stored` are the findings that `report` was given."""
    (folder / VIEW).mkdir(exist_ok=True)
    places, marks = _places(stored, dropped), []
    for number, finding in enumerate(reported, start=1):
        if scan and finding.mask:
            np.save(folder / VIEW / f"{number}.npy", np.packbits(finding.mask.array, axis=2))
        marks.append(_mark(number, finding, scan.grid if scan else None, places.get(_key(finding))))
    view = View(marks=marks, dropped=list(dropped))
    if scan:
        _, down, along = scan.grid.steps_lps
        view.modality = str(scan.acquisition.get("Modality", ""))
        view.shape, view.spacing_mm = scan.grid.shape, scan.grid.spacing_mm
        view.sides = [_towards(step) for step in (-along, along, -down, down)]
        view.frames = [(f.instance_uid, f.number, f.image_number) for f in scan.frames]
    (folder / VIEW / "view.json").write_text(view.model_dump_json(), encoding="utf-8")


def read_view(folder: Path) -> View:
    """That of a job's folder."""
    return View.model_validate_json((folder / VIEW / "view.json").read_bytes())


def mask_plane(folder: Path, mark: Mark, index: int) -> Array | None:
    """The part of a slice that lies in a finding's box, if any does."""
    if mark.corner is None or not 0 <= index - mark.corner[0] < mark.depth:
        return None
    planes = np.load(folder / VIEW / f"{mark.id}.npy", mmap_mode="r")
    return np.unpackbits(planes[index - mark.corner[0]], axis=1)


def _key(finding: Finding) -> tuple[str, object]:
    """What `report` leaves as it is, though it may sort, rename and add to findings."""
    return finding.kind.name, triple(finding.point_lps) if finding.point_lps else finding.label


def _places(stored: Sequence[Finding], dropped: Sequence[Dropped]) -> dict[object, int]:
    gone, keys = {one.place for one in dropped}, [_key(finding) for finding in stored]
    places = (place for place in itertools.count() if place not in gone)
    return {
        key: place
        for finding, key, place in zip(stored, keys, places, strict=False)
        if finding.kind.may_be_dropped and keys.count(key) == 1
    }


def _mark(number: int, finding: Finding, grid: Grid | None, place: int | None) -> Mark:
    mask = finding.mask if grid else None
    return Mark(
        id=number,
        label=finding.label,
        colour=finding.kind.colour,
        values=[
            *((one.concept.meaning, one.value.meaning) for one in finding.attributes),
            *((one.name, str(one)) for one in finding.measurements),
        ],
        point=triple(grid.to_index(finding.point_lps)) if grid and finding.point_lps else None,
        skin=triple(grid.to_index(finding.skin_lps)) if grid and finding.skin_lps else None,
        corner=tuple(mask.corner.tolist()) if mask else None,
        depth=len(mask.array) if mask else 0,
        place=place,
    )


def _towards(step: Array) -> str:
    """As a viewer writes a direction: one letter, or more where it is oblique."""
    step = step / np.linalg.norm(step)
    axes = [axis for axis in np.argsort(-np.abs(step)) if abs(step[axis]) > 0.3]
    return "".join(("RL", "AP", "FH")[axis][int(step[axis] > 0)] for axis in axes)
