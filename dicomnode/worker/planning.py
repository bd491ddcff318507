"""The one pure function from a study's headers to jobs, for `serve`, `run` and `route` alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.imaging.files import Named
from dicomnode.imaging.instances import Instance
from dicomnode.imaging.selection import choose, is_meant_for, objection
from dicomnode.imaging.stacks import Stack
from dicomnode.rules import Rule
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.job import Job, Source


@dataclass(frozen=True)
class Plan:
    """What one route makes of one study."""

    route: Route
    job: Job | None
    verdicts: Mapping[Stack, str]
    """For each stack, why it was taken or left."""
    taken: tuple[Stack, ...] = ()
    incomplete: bool = False
    """The job is refused for want of images that may yet arrive."""


def by_study(stacks: Sequence[Stack]) -> list[list[Stack]]:
    """Stacks of one study and patient together. No job ever reaches across two of these."""
    studies: dict[tuple[str, ...], list[Stack]] = defaultdict(list)
    for stack in stacks:
        studies[stack.frames[0].instance.identity].append(stack)
    return list(studies.values())


def plan(study: Sequence[Stack], route: Route, pipeline: Declaration) -> Plan:
    """The route's `match` picks candidates for the first input; the others come from the study."""
    rule = Rule.parse(route.match)
    verdicts = {stack: f"{failure}." for stack in study if (failure := rule.failure(stack.get))}
    candidates = [stack for stack in study if stack not in verdicts]
    if not candidates:
        return Plan(route, None, verdicts)
    first = next(iter(pipeline.inputs))
    chosen: dict[str, Stack] = {}
    refusal, incomplete = None, False
    for name, wanted in pipeline.inputs.items():
        if name != first:
            candidates = [s for s in study if s not in chosen.values() and is_meant_for(wanted, s)]
            # Inputs are overlaid by their coordinates, so those that share them come first.
            space = chosen[first].get("FrameOfReferenceUID")
            candidates = [
                s for s in candidates if s.get("FrameOfReferenceUID") == space
            ] or candidates
        if not candidates:
            if not wanted.optional:
                refusal, incomplete = (
                    f"The study has no series for the input {name!r}. Send it too.",
                    True,
                )
                break
            continue
        best, problem = choose(wanted, candidates)
        for stack in candidates:
            verdicts[stack] = objection(wanted, stack) or f"{best.title} ranks higher."
        verdicts[best] = problem or f"Taken as {name!r}."
        if problem and wanted.optional and name != first and not best.has_holes:
            continue
        chosen[name] = best
        if problem:
            refusal, incomplete = (
                f"{best.title}: {problem}",
                best.has_holes and problem == best.problem,
            )
            break
    output = route.output
    if chosen[first].aside:  # a scout is no failed examination, so the PACS need not hear of it
        output = output.model_copy(update={"refusal_picture": False})
    job = _job(pipeline, route.options, {name: _sources(stack) for name, stack in chosen.items()})
    notes = tuple(note for stack in chosen.values() for note in stack.notes)
    job = job.model_copy(update={"output": output, "refusal": refusal, "warnings": notes})
    return Plan(route, job, verdicts, tuple(chosen.values()), incomplete)


def nifti_job(files: Mapping[str, Named], pipeline: Declaration, options: Mapping[str, Any]) -> Job:
    """A job on NIfTI files, by the names of the inputs that they are."""
    required = [name for name, wanted in pipeline.inputs.items() if not wanted.optional]
    if not set(required) <= set(files) <= set(pipeline.inputs):
        example = " ".join(f"{name}=FILE" for name in required)
        raise UsageError(
            f"Name the files as {pipeline.name} does ({', '.join(pipeline.inputs)}): {example}"
        )
    inputs = {
        n: (Source(path=files[n][0], name=files[n][1]),) for n in pipeline.inputs if n in files
    }
    return _job(pipeline, options, dict(inputs))


def refused_job(reason: str, pipeline: Declaration, options: Mapping[str, Any]) -> Job:
    """A job that only records why there was nothing to work on."""
    return _job(pipeline, options, {}).model_copy(update={"refusal": reason})


def _job(
    pipeline: Declaration, options: Mapping[str, Any], inputs: dict[str, tuple[Source, ...]]
) -> Job:
    settings, models = pipeline.settings(options), dict(pipeline.models)
    return Job(
        pipeline=pipeline.name,
        version=pipeline.version,
        options=settings,
        models=models,
        inputs=inputs,
    )


def _sources(stack: Stack) -> tuple[Source, ...]:
    numbers: dict[Instance, list[int]] = defaultdict(list)
    for frame in stack.frames:
        numbers[frame.instance].append(frame.number)
    return tuple(
        Source(path=i.path, name=i.name, uid=i.uid, frames=tuple(n)) for i, n in numbers.items()
    )
