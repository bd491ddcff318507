"""A job's result, its files, and its scan one slice at a time."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.errors import Missing, Refusal
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.imaging.pixels import read_pixels
from dicomnode.sdk.grid import Array
from dicomnode.worker.job import RESULT, Job, read_result
from dicomnode.worker.view import VIEW, View, mask_plane, read_view
from dicomnode.workflow.actions import job_in
from dicomnode.workflow.details import note_look
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.tables import RELEASED


@dataclass(frozen=True)
class Shown:
    """A result that someone is looking at."""

    ledger: Ledger
    job_id: int
    folder: Path
    is_released: bool
    has_scan: bool

    @classmethod
    def to(cls, actor: str, ledger: Ledger, job_id: int, file: str | None = None) -> "Shown":
        """Audits the look, or the download of a `file`."""
        with ledger.reading() as session:
            job = job_in(session, job_id)
        folder = ledger.data_dir / job_folder(job_id)
        if not (job.outcome and (folder / RESULT).is_dir()):
            why = "Retention has deleted its files." if job.outcome else "It has not finished."
            raise Missing(f"Job {job_id} has no result to show. {why}")
        event = "downloaded" if file else "viewed"
        note_look(ledger, actor, event, file or "the result", job.study_uid, job_id)
        has_scan = job.outcome == "ok" and not job.purged and (folder / VIEW).is_dir()
        return cls(ledger, job_id, folder, job.state in RELEASED, has_scan)

    @property
    def files(self) -> dict[str, Path]:
        """By name. Nothing else is ever served."""
        return {p.name: p for p in sorted((self.folder / RESULT).iterdir()) if p.is_file()}

    def document(self) -> dict[str, Any]:
        """`result.json`, with its files, and with what a viewer needs."""
        view = read_view(self.folder) if (self.folder / VIEW).is_dir() else None
        shown = view and {
            **view.model_dump(exclude={"frames"}),
            "image_numbers": [number for _, _, number in view.frames],
            "has_slices": self.has_scan and bool(view.frames),
        }
        sizes = {name: path.stat().st_size for name, path in self.files.items()}
        return {**read_result(self.folder / RESULT), "files": sizes, "view": shown}

    def pixels(self, index: int) -> Array:
        """One slice after rescale, as int16 or float32."""
        view, paths = self._scan(index)
        uid, number, _ = view.frames[index]
        try:
            frame = _instance(self.ledger.data_dir / paths[uid]).frames[number - 1]
        except Refusal as refusal:
            raise Missing(f"The file of this slice {refusal}.") from None
        return np.asarray(read_pixels([frame]).array[0])

    def outlines(self, index: int) -> dict[int, str]:
        """By finding, an SVG path along the edges of its pixels in one slice."""
        planes = [
            (mark, mask_plane(self.folder, mark, index)) for mark in self._scan(index)[0].marks
        ]
        return {
            mark.id: _path(plane, *mark.corner[1:])
            for mark, plane in planes
            if mark.corner and plane is not None and plane.any()
        }

    def _scan(self, index: int) -> tuple[View, dict[str, Path]]:
        view, paths = _sources(self.ledger, self.job_id) if self.has_scan else (None, {})
        if not (view and view.frames):
            raise Missing(f"Job {self.job_id} has no slices to show.")
        if not 0 <= index < len(view.frames):
            raise Missing(f"The slices are numbered from 0 to {len(view.frames) - 1}.")
        return view, paths


@functools.lru_cache(8)
def _sources(ledger: Ledger, job_id: int) -> tuple[View, dict[str, Path]]:
    """These never change once a job has its result."""
    with ledger.reading() as session:
        job = Job.model_validate_json(job_in(session, job_id).description)
    paths = {source.uid: source.path for sources in job.inputs.values() for source in sources}
    return read_view(ledger.data_dir / job_folder(job_id)), paths


@functools.lru_cache(8)
def _instance(path: Path) -> Instance:
    """The header of an enhanced image takes seconds to read."""
    return read_instance(path)


def _path(plane: Array, top: int, left: int) -> str:
    padded = np.pad(plane, 1)
    above = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])
    beside = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])
    return "".join(
        f"M{left + column} {top + row}{step}"
        for edges, step in ((above, "h1"), (beside, "v1"))
        for row, column in edges.tolist()
    )
