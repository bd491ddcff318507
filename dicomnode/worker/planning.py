"""The one pure function from a study's headers to jobs, for `serve`, `run` and `route` alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.files import Named
from dicomnode.imaging.instances import Instance
from dicomnode.imaging.selection import better_if_whole, choose, is_meant_for, objection
from dicomnode.imaging.stacks import Stack
from dicomnode.rules import Rule
from dicomnode.sdk import Input
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.gathering import best_of, gather, roles_of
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
    """Images that may yet arrive would change the job."""
    gathering: bool = False
    """A series for another input is expected, so it is not worth starting yet."""
    acquisition: Sequence[str] = ()
    """What tells it from the other jobs that the route makes of the study."""

    @property
    def lineage(self) -> list[str]:
        """Keys that a job shares with the one it replaces: its route's, and its series'."""
        assert self.job
        analysis = [self.job.pipeline, self.job.options]
        if self.acquisition:
            return [digest([analysis, key]) for key in self.acquisition]
        by_route = [analysis, self.route.match, self.job.patient]
        return [digest(by_route), digest([analysis, self.taken[0].series_uid])]


def by_study(stacks: Sequence[Stack]) -> list[list[Stack]]:
    """Stacks of one study and patient together. No job ever reaches across two of these."""
    studies: dict[tuple[str, ...], list[Stack]] = defaultdict(list)
    for stack in stacks:
        studies[stack.frames[0].instance.identity].append(stack)
    return list(studies.values())


def plans(
    study: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    roles: Mapping[Stack, str] | None = None,
) -> list[Plan]:
    """One plan, or one for each acquisition. `roles` names image sets in place of their headers."""
    rule = Rule.parse(route.match)
    verdicts = {stack: f"{failure}." for stack in study if (failure := rule.failure(stack.get))}
    candidates = [stack for stack in study if stack not in verdicts]
    if not candidates:
        return [Plan(route, None, verdicts)]
    if pipeline.together:
        roles = roles or roles_of(study, pipeline.inputs, route.inputs)
        return _plans_together(roles, candidates, route, pipeline, verdicts)
    return [_plan_ranked(study, candidates, route, pipeline, verdicts)]


def _plans_together(
    roles: Mapping[Stack, str],
    candidates: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    verdicts: dict[Stack, str],
) -> list[Plan]:
    """The route's `match` picks acquisitions by any one of their sets."""
    assert pipeline.together
    found = [a for a in gather(roles, pipeline.inputs) if not a.roles.keys().isdisjoint(candidates)]
    best = best_of(found, pipeline.together)
    unknown = (
        f"It is none of the image sets that {pipeline.name} takes ({', '.join(pipeline.inputs)}). "
        "Send those, or say under the route's `inputs` how this scanner names them."
    )
    verdicts |= {stack: stack.problem or unknown for stack in candidates}
    verdicts |= {stack: "Another acquisition ranks higher." for one in found for stack in one.roles}
    # A lone job replaces whatever the route made of this patient's study before.
    lone = [digest([route.match, candidates[0].frames[0].instance.identity])] * (len(best) < 2)
    if not best:
        stack = max(candidates, key=lambda stack: (not stack.aside, len(stack.frames)))
        job = _job_on({next(iter(pipeline.inputs)): stack}, route, pipeline)
        job.refusal = f"{stack.title}: {verdicts[stack]}"
        return [Plan(route, job, verdicts, (stack,), gathering=True, acquisition=lone)]
    expected = pipeline.together.expected
    expected = expected if route.wait_for is None else [(name,) for name in route.wait_for]
    result, seen = [], Counter[str]()
    for one in best:
        for stack in one.roles:
            verdicts.pop(stack, None)
        taken = one.taken or {role: stack for stack, role in list(one.roles.items())[:1]}
        job = _job_on(taken, route, pipeline)
        job.warnings = tuple(one.warnings)
        job.refusal = None if one.taken else job.warnings[0]
        own = {
            stack: one.problems.get(stack, f"Taken as {role!r}.")
            if stack in one.problems or stack in taken.values()
            else "The scanner's own map makes it needless."
            for stack, role in one.roles.items()
        }
        series_uids = list(dict.fromkeys(stack.series_uid for stack in one.roles))
        seen.update(series_uids)  # one series may hold several acquisitions
        keys = [*lone, *(f"{uid} {seen[uid]}" for uid in series_uids)]
        waits = one.awaits(expected) or any(stack.unfinished for stack in one.problems)
        result.append(Plan(route, job, own, (*taken.values(),), gathering=waits, acquisition=keys))
    return [replace(result[0], verdicts={**verdicts, **result[0].verdicts}), *result[1:]]


def _plan_ranked(
    study: Sequence[Stack],
    candidates: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    verdicts: dict[Stack, str],
) -> Plan:
    """The route's `match` picks candidates for the first input; the others come from the study."""
    picks: dict[str, _Pick] = {}
    for name, wanted in pipeline.inputs.items():
        taken = [pick.stack for pick in picks.values() if pick.stack]
        offered = _gather(wanted, study, taken) if taken else candidates
        picks[name] = pick = _pick(
            name, wanted, offered, verdicts, required=not (taken and wanted.optional)
        )
        if pick.refusal:
            break
    chosen = {name: pick.stack for name, pick in picks.items() if pick.stack}
    (first, trigger), *_ = chosen.items()
    # A series that only suits another input says that the first one is yet to come.
    early = not is_meant_for(pipeline.inputs[first], trigger) and any(
        is_meant_for(wanted, stack) for wanted in pipeline.inputs.values() for stack in candidates
    )
    job = _job_on(chosen, route, pipeline)
    job.refusal = next((pick.refusal for pick in picks.values() if pick.refusal), None)
    job.warnings = tuple(warning for pick in picks.values() for warning in pick.warnings)
    incomplete = early or any(pick.incomplete for pick in picks.values())
    return Plan(route, job, verdicts, tuple(chosen.values()), incomplete)


@dataclass(frozen=True)
class _Pick:
    stack: Stack | None
    refusal: str | None = None
    warnings: tuple[str, ...] = ()
    incomplete: bool = False


def _gather(wanted: Input, study: Sequence[Stack], taken: Sequence[Stack]) -> list[Stack]:
    """Inputs are overlaid by their coordinates, so stacks that share the first's come first."""
    free = [stack for stack in study if stack not in taken and is_meant_for(wanted, stack)]
    space = taken[0].get("FrameOfReferenceUID")
    return [stack for stack in free if stack.get("FrameOfReferenceUID") == space] or free


def _pick(
    name: str, wanted: Input, stacks: Sequence[Stack], verdicts: dict[Stack, str], required: bool
) -> _Pick:
    """Choose one input, and add the reasons to `verdicts`."""
    if not stacks:
        missing = f"The study has no series for the input {name!r}. Send it too."
        return _Pick(None, missing, incomplete=True) if required else _Pick(None)
    best, problem = choose(wanted, stacks)
    verdicts.update({s: objection(wanted, s) or f"{best.title} ranks higher." for s in stacks})
    verdicts[best] = problem or f"Taken as {name!r}."
    if problem:
        sentence = f"{best.title}: {problem}"
        unfinished = best.unfinished and problem == best.problem
        if required:
            return _Pick(best, refusal=sentence, incomplete=unfinished)
        return _Pick(None, warnings=(sentence,), incomplete=unfinished)
    if better := better_if_whole(wanted, stacks, best):
        warning = f"{best.title} was used, because slices of {better.title} are missing."
        return _Pick(best, None, (*best.notes, warning), incomplete=True)
    broken = [s for s in stacks if s.problem and not s.ragged_grid and is_meant_for(wanted, s)]
    warnings = (*best.notes, *(f"{s.title} could not be used: {s.problem}" for s in broken))
    return _Pick(best, None, warnings, any(stack.unfinished for stack in broken))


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


def _job_on(stacks: Mapping[str, Stack], route: Route, pipeline: Declaration) -> Job:
    trigger = next(iter(stacks.values()))
    job = _job(pipeline, route.options, {name: _sources(stack) for name, stack in stacks.items()})
    job.patient = digest(trigger.frames[0].instance.identity)
    # A scout is no failed examination, so the PACS need not hear of it.
    job.output = route.output.model_copy(update={"refusal_picture": False} if trigger.aside else {})
    return job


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
