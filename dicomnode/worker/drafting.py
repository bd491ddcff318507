"""Writes down a job, once its inputs have been chosen."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.files import Named
from dicomnode.imaging.instances import Instance
from dicomnode.imaging.selection import takes_projections
from dicomnode.imaging.stacks import Stack
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.job import Job, Source


def nifti_job(files: Mapping[str, Named], pipeline: Declaration, options: Mapping[str, Any]) -> Job:
    """A job on NIfTI files, by the names of the inputs that they are."""
    required = [name for name, wanted in pipeline.inputs.items() if not wanted.optional]
    single = [name for name, wanted in pipeline.inputs.items() if not wanted.each]
    if not (files and set(required) <= set(files) <= set(single)):
        example = " ".join(f"{name}=FILE" for name in required or single[:2])
        raise UsageError(f"Name the files as {pipeline.name} does ({', '.join(single)}): {example}")
    inputs = {
        n: (Source(path=files[n][0], name=files[n][1]),) for n in pipeline.inputs if n in files
    }
    return _job(pipeline, options, dict(inputs))


def refused_job(reason: str, pipeline: Declaration, options: Mapping[str, Any]) -> Job:
    """A job that only records why there was nothing to work on."""
    return _job(pipeline, options, {}).model_copy(update={"refusal": reason})


def job_on(stacks: Mapping[str, Stack], route: Route, pipeline: Declaration) -> Job:
    """A job on stacks, by the names of the inputs that they are."""
    first, trigger = next(iter(stacks.items()))
    job = _job(pipeline, route.options, {name: sources_of(stack) for name, stack in stacks.items()})
    job.patient = digest(trigger.frames[0].instance.identity)
    # A scout is no failed examination, so the PACS need not hear of it.
    is_scout = trigger.aside and not (
        trigger.is_projection and takes_projections(pipeline.inputs[first])
    )
    job.output = route.output.model_copy(update={"refusal_picture": False} if is_scout else {})
    return job


def _job(
    pipeline: Declaration, options: Mapping[str, Any], inputs: dict[str, tuple[Source, ...]]
) -> Job:
    return Job(
        pipeline=pipeline.name,
        version=pipeline.version,
        options=pipeline.settings(options),
        models=pipeline.models,
        site_models=dict(pipeline.site_models),
        inputs=inputs,
    )


def sources_of(stack: Stack) -> tuple[Source, ...]:
    """A stack's files, each with the frames that are taken."""
    numbers: dict[Instance, list[int]] = defaultdict(list)
    for frame in stack.frames:
        numbers[frame.instance].append(frame.number)
    return tuple(
        Source(path=i.path, name=i.name, uid=i.uid, frames=tuple(n)) for i, n in numbers.items()
    )
