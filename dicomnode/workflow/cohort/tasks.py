"""The jobs that some paths hold, one batch at a time, each with its name and its row's start."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dicomnode import __version__
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.files import Found, Named, Rename
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.disguise import disguised
from dicomnode.worker.job import Job
from dicomnode.worker.requests import is_named, jobs_for, jobs_in
from dicomnode.workflow.cohort.index import Index
from dicomnode.workflow.cohort.pseudonyms import Pseudonyms

_COLUMNS = {
    "patient_id": "PatientID", "accession": "AccessionNumber", "study_date": "StudyDate",
    "study_uid": "StudyInstanceUID", "modality": "Modality", "manufacturer": "Manufacturer",
    "scanner": "ManufacturerModelName",
}  # fmt: skip


@dataclass(frozen=True)
class Request:
    """What a person asked of `run`."""

    arguments: Sequence[str]
    pipeline: Declaration
    options: Mapping[str, Any]
    pseudonyms: Pseudonyms | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for requests of which one can carry on from the other."""
        paths = sorted(str(Path(argument).resolve()) for argument in self.arguments)
        name, settings = self.pipeline.name, self.pipeline.settings(self.options)
        versions = __version__, self.pipeline.version, dict(self.pipeline.models)
        return self.code(digest([paths, name, settings, versions]))

    def code(self, hashed: str) -> str:
        """A plain hash could confirm a guess at what went into it."""
        return self.pseudonyms.code("hash", hashed) if self.pseudonyms else hashed[:16]

    @property
    def rename(self) -> Rename:
        """From a file's name to the one that results may show."""
        return partial(self.pseudonyms.file, sets=self.pipeline.inputs) if self.pseudonyms else str


@dataclass(frozen=True)
class Task:
    """A job; or without one, a batch at which planning raised."""

    name: str
    job: Job | None
    about: Mapping[str, str]
    """The columns of `cohort.csv` that say whose scan it is."""
    batch: int = 1
    fault: str = ""


@contextmanager
def tasks_of(
    request: Request, scratch: Path, watch: Callable[[Iterable[Named]], Iterable[Named]]
) -> Iterator[tuple[Iterator[Task], int]]:
    """Also gives the number of batches."""
    pipeline, options = request.pipeline, request.options
    if any(map(is_named, request.arguments)):
        jobs = jobs_for(request.arguments, pipeline, options, scratch, watch, request.rename)
        yield (_task(request, job, Found(), 1) for job in jobs), 1
        return
    with closing(Index(pipeline, scratch, request.rename)) as index:
        index.add([Path(argument) for argument in request.arguments], watch)
        yield _planned(request, index), len(index)


def _planned(request: Request, index: Index) -> Iterator[Task]:
    for number, found in enumerate(index.batches(), start=1):
        try:
            jobs = jobs_in(found, request.pipeline, request.options)
            tasks = [_task(request, job, found, number) for job in jobs]
        except Exception as error:  # one study's headers must not cost the others
            if len(index) == 1:
                raise
            names = [*(image.name for image in found.images), *(name for _, name in found.nifti)]
            about, name = {"file": names[0]}, f"job_{request.code(digest(names))}"
            fault = str(error) if isinstance(error, UsageError) else _fault(error)
            tasks = [Task(name, None, about, number, fault)]
        yield from tasks


def _fault(error: Exception) -> str:
    traceback.print_exception(error)
    return f"Planning raised {type(error).__name__}."


def _task(request: Request, job: Job, found: Found, batch: int) -> Task:
    known = {image.path: image for image in found.images}
    sources = [source for some in job.inputs.values() for source in some]
    name = f"job_{request.code(job.identity)}"
    paths = [source.path for source in sources if source.frames]
    images = [known.get(p) or read_instance(p) for p in paths[: None if request.pseudonyms else 1]]
    if request.pseudonyms:
        job = request.pseudonyms.disguised(job, images)
    about = {"file": sources[0].name if sources else ""}
    if images:
        about |= _about(disguised(images[0], job.disguise))
    return Task(name, job, about, batch)


def _about(image: Instance) -> dict[str, str]:
    return {column: image.tags.text(keyword) for column, keyword in _COLUMNS.items()}
