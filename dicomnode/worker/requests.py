"""Paths as a person names them, to jobs. `run` and `dicomnode.testing` both start here."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.imaging.files import Named, find, is_nifti, printable
from dicomnode.imaging.series import stacks_of
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.job import Job
from dicomnode.worker.planning import by_study, nifti_job, plan, refused_job


def jobs_for(
    arguments: Sequence[str | Path],
    pipeline: Declaration,
    options: Mapping[str, Any],
    scratch: Path,
    watch: Callable[[list[Named]], Iterable[Named]] = iter,
) -> list[Job]:
    """One job for each study and each lone NIfTI file, or one for files named `input=FILE`."""
    pipeline.settings(options)
    named = dict(str(a).split("=", 1) for a in arguments if "=" in str(a) and not Path(a).exists())
    if named:
        if len(named) < len(arguments):
            raise UsageError("Name every file once, as input=FILE, or name none.")
        files = {name: Path(os.path.expanduser(path)) for name, path in named.items()}
        for path in files.values():
            if not (path.is_file() and is_nifti(path.name)):
                raise UsageError(
                    f"{path} does not exist or is not NIfTI. Give DICOM without a name."
                )
        return [nifti_job({n: (p, printable(p.name)) for n, p in files.items()}, pipeline, options)]
    found = find([Path(argument) for argument in arguments], scratch, watch)
    route = Route(pipeline=pipeline.name, options=dict(options), refusal_picture=False)
    plans = [plan(study, route, pipeline) for study in by_study(stacks_of(found.images))]
    jobs = [_told_of(found.unreadable, p.job) for p in plans if p.job]
    jobs += [
        nifti_job({next(iter(pipeline.inputs)): file}, pipeline, options) for file in found.nifti
    ]
    why = (
        "; ".join(f"{name} {reason}" for name, reason in found.skipped[:3]) or "there are no files"
    )
    return jobs or [
        refused_job(
            f"No scan was found: {why}. Give DICOM images or a NIfTI file.", pipeline, options
        )
    ]


def _told_of(unreadable: Sequence[str], job: Job) -> Job:
    """A file too damaged to name its series may be the very slice that a job lacks."""
    if not unreadable:
        return job
    sentence = f"Not used: {'; '.join(unreadable[:3])}."
    if job.refusal:
        return job.model_copy(update={"refusal": f"{job.refusal} {sentence}"})
    return job.model_copy(update={"warnings": (*job.warnings, sentence)})
