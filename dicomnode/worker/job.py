"""A job, and the folder in which it reaches a worker."""

from __future__ import annotations

import datetime
import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dicomnode.config import Output
from dicomnode.hashing import digest
from dicomnode.imaging.files import nifti_ending
from dicomnode.results.result import Predecessor
from dicomnode.worker.disguise import Disguise
from dicomnode.worker.models import FILES

RESULT = "result"
"""The folder that a worker adds. It appears whole or not at all."""
FINDINGS = "findings"
"""Within that folder, what `run` gave."""
EARLIER_RESULT = Path("input", RESULT)
EARLIER_FINDINGS = Path("input", FINDINGS)
PRIOR_FINDINGS = Path("input", "prior")
SITE_MODELS = Path("input", "models")


class Source(BaseModel):
    """A file and the frames of it that an input takes. NIfTI has no frames."""

    path: Path
    name: str
    uid: str = ""
    frames: tuple[int, ...] = ()


class Dropped(BaseModel):
    """A finding that a reviewer has judged false."""

    place: int
    """Among the stored findings, from 0."""
    label: str
    actor: str


class Revision(BaseModel):
    """The findings that an earlier job stored, but for some."""

    findings: Path
    dropped: tuple[Dropped, ...]


class Prior(BaseModel):
    """What is known of the input that comes from an earlier scan."""

    name: str
    note: str
    """Which series it is and why; or why there is none."""
    date: datetime.date | None = None
    stored: Revision | None = None
    study: str = ""
    """In a node, the study that holds it."""
    content: str = ""
    """In a node, what tells these versions of its images from others."""


class Job(BaseModel):
    """A pipeline with its options and model versions, and the frames for each input."""

    format: Literal[1] = 1
    pipeline: str
    version: str
    options: dict[str, Any]
    models: dict[str, str]
    inputs: dict[str, tuple[Source, ...]]
    patient: str = ""
    """A hash of the identity in the sources, so that a corrected name makes a new job."""
    output: Output = Output()
    refusal: str | None = None
    """Set when the headers alone rule the job out."""
    warnings: tuple[str, ...] = ()
    predecessor: Predecessor | None = None
    revision: Revision | None = None
    """In place of `run`."""
    prior: Prior | None = None
    disguise: Disguise | None = None
    site_models: dict[str, Path] = {}
    """The folders that take the place of some models. `models` names them by their content."""

    @property
    def identity(self) -> str:
        """Equal for jobs that would give the same result, wherever their files lie."""
        frames = {name: self.frames_of(name) for name in self.inputs}
        remarks = {"warnings", "predecessor", "revision", "prior", "disguise", "site_models"}
        settings = self.model_dump(exclude={"inputs", *remarks})
        return digest([settings, frames, self.prior.content if self.prior else ""])

    def with_versions(self, version: str, models: Mapping[str, str]) -> Job:
        """The same work for another release of the pipeline. A site's models are no part of one."""
        own = {name: self.models[name] for name in self.site_models}
        return self.model_copy(update={"version": version, "models": {**models, **own}})

    def frames_of(self, name: str) -> list[tuple[str, tuple[int, ...]]]:
        """Those of one input, by their instances' UIDs."""
        return [(source.uid or source.name, source.frames) for source in self.inputs[name]]

    @property
    def image_uids(self) -> list[str]:
        """The SOP Instance UIDs of its sources, but for the prior's."""
        prior = self.prior and self.prior.name
        return [
            source.uid for name, some in self.inputs.items() if name != prior for source in some
        ]

    @property
    def prior_sources(self) -> tuple[Source, ...]:
        """Empty if it takes no prior, or none was found."""
        return self.inputs.get(self.prior.name, ()) if self.prior else ()

    def lay_out(self, folder: Path, root: Path = Path()) -> None:
        """Make the worker's folder: `job.json`, and links to the files under `root`."""
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "input").mkdir(parents=True)
        links: dict[Path, Path] = {}
        for source in (source for sources in self.inputs.values() for source in sources):
            if source.path not in links:
                ending = nifti_ending(source.path.name) or ".dcm"
                links[source.path] = Path("input", f"{len(links)}{ending}")
                (folder / links[source.path]).symlink_to((root / source.path).resolve())
        stored = {EARLIER_FINDINGS: self.revision, PRIOR_FINDINGS: self.prior and self.prior.stored}
        for link, one in stored.items():
            if one:
                (folder / link).symlink_to((root / one.findings).resolve())
        if self.revision:
            (folder / EARLIER_RESULT).mkdir()
            earlier = (root / self.revision.findings).resolve().with_name("result.json")
            (folder / EARLIER_RESULT / earlier.name).symlink_to(earlier)
        for name, origin in self.site_models.items():
            _copy_model(origin, folder / SITE_MODELS / name)
        (folder / "job.json").write_text(
            self._moved(links.__getitem__).model_dump_json(), encoding="utf-8"
        )

    def relative_to(self, root: Path) -> Job:
        """The job with paths that still hold when `root` is moved."""
        return self._moved(lambda path: path.relative_to(root))

    def _moved(self, move: Callable[[Path], Path]) -> Job:
        inputs = {
            name: tuple(source.model_copy(update={"path": move(source.path)}) for source in sources)
            for name, sources in self.inputs.items()
        }
        return self.model_copy(update={"inputs": inputs})

    @classmethod
    def read(cls, folder: Path) -> Job:
        """The job in a worker's folder."""
        return cls.model_validate_json((folder / "job.json").read_bytes())


def _copy_model(origin: Path, copy: Path) -> None:
    """A copy can't change between its check and its use. The worker says if it is incomplete."""
    copy.mkdir(parents=True)
    for name in FILES:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            shutil.copyfile(origin / name, copy / name)


def read_result(folder: Path) -> dict[str, Any]:
    """The `result.json` in a folder of results."""
    document: dict[str, Any] = json.loads((folder / "result.json").read_bytes())
    return document
