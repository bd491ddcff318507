"""The one pure function from a study's headers to jobs, for `serve`, `run` and `route` alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dicomnode.config import Route
from dicomnode.hashing import digest
from dicomnode.imaging.selection import has_modality, is_meant_for, objection, takes_projections
from dicomnode.imaging.stacks import Stack
from dicomnode.rules import Rule
from dicomnode.sdk import Input
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.drafting import job_on
from dicomnode.worker.gathering import best_of, gather, roles_of
from dicomnode.worker.job import Job
from dicomnode.worker.picking import Pick, offered_for, pick_for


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
    is_whole: bool = False
    """Its first input is an X-ray, to which no later image can add."""
    lacks: tuple[str, Input] | None = None
    """The prior, which `priors.with_prior` must add before the job runs."""
    fault: str | None = None
    """Why the route matches, but can make no job: its pipeline or a model can't be used."""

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
    """Stacks of one study and patient together. Only a prior reaches across two of these."""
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
    """One plan, or one for each acquisition or X-ray. `roles` names image sets, as headers do."""
    verdicts = _unmatched(study, route)
    candidates = [stack for stack in study if stack not in verdicts]
    if not candidates:
        return [Plan(route, None, verdicts)]
    if pipeline.together:
        roles = roles or roles_of(study, pipeline.inputs, route.inputs)
        return _plans_together(roles, candidates, route, pipeline, verdicts)
    if pipeline.prior:
        return _plans_with_prior(study, candidates, route, pipeline, verdicts)
    return _plans_ranked(study, candidates, route, pipeline, verdicts)


def stalled(study: Sequence[Stack], route: Route, fault: str) -> Plan:
    """The plan of a route that can't be used."""
    unmatched = _unmatched(study, route)
    verdicts = {stack: unmatched.get(stack, fault) for stack in study}
    return Plan(route, None, verdicts, fault=fault if len(unmatched) < len(study) else None)


def _unmatched(study: Sequence[Stack], route: Route) -> dict[Stack, str]:
    rule = Rule.parse(route.match)
    return {stack: f"{failure}." for stack in study if (failure := rule.failure(stack.get))}


def _plans_with_prior(
    study: Sequence[Stack],
    candidates: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    verdicts: dict[Stack, str],
) -> list[Plan]:
    """The jobs that need a prior, and one on what may later serve as a prior."""
    alone, rest = pipeline.only(prior=True), pipeline.only(prior=False)
    (prior,), first = alone.inputs.items(), next(iter(rest.inputs.values()))
    earlier = [stack for stack in candidates if has_modality(prior[1], stack)]
    later = [stack for stack in candidates if has_modality(first, stack)]
    found = []
    if later or not earlier:
        found = _plans_ranked(study, later or candidates, route, rest, {})
        found = [replace(p, lacks=prior) if p.job and not p.job.refusal else p for p in found]
    if earlier:
        own = _plan_ranked(study, earlier, route, alone, {})
        found.append(replace(own, acquisition=[digest([prior[0], key]) for key in own.lineage]))
    judged = {stack for plan in found for stack in plan.verdicts}
    verdicts |= {s: objection(first, s) or "" for s in candidates if s not in judged}
    return _also_saying(verdicts, found)


def _plans_ranked(
    study: Sequence[Stack],
    candidates: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    verdicts: dict[Stack, str],
) -> list[Plan]:
    """Series compete for one job, but each X-ray has its own."""
    first = next(iter(pipeline.inputs.values()))
    xrays = [stack for stack in candidates if stack.is_projection and has_modality(first, stack)]
    if not (xrays and takes_projections(first)):
        return [_plan_ranked(study, candidates, route, pipeline, verdicts)]
    found = []
    for xray in xrays:
        plan = _plan_ranked(study, [xray], route, pipeline, {})
        own = [xray.frames[0].instance.uid]
        found.append(replace(plan, acquisition=own, is_whole=len(pipeline.inputs) == 1))
    verdicts |= {s: objection(first, s) or "" for s in candidates if s not in xrays}
    return _also_saying(verdicts, found)


def _also_saying(verdicts: Mapping[Stack, str], found: Sequence[Plan]) -> list[Plan]:
    """The first plan speaks for the stacks that none takes."""
    return [replace(found[0], verdicts={**verdicts, **found[0].verdicts}), *found[1:]]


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
        job = job_on({next(iter(pipeline.inputs)): stack}, route, pipeline)
        job.refusal = f"{stack.title}: {verdicts[stack]}"
        return [Plan(route, job, verdicts, (stack,), gathering=True, acquisition=lone)]
    expected = pipeline.together.expected
    expected = expected if route.wait_for is None else [(name,) for name in route.wait_for]
    result, seen = [], Counter[str]()
    for one in best:
        for stack in one.roles:
            verdicts.pop(stack, None)
        taken = one.taken or {role: stack for stack, role in list(one.roles.items())[:1]}
        job = job_on(taken, route, pipeline)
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
    return _also_saying(verdicts, result)


def _plan_ranked(
    study: Sequence[Stack],
    candidates: Sequence[Stack],
    route: Route,
    pipeline: Declaration,
    verdicts: dict[Stack, str],
) -> Plan:
    """The route's `match` picks candidates for the first input; the others come from the study."""
    picks: dict[str, Pick] = {}
    for name, wanted in pipeline.inputs.items():
        taken = [pick.stack for pick in picks.values() if pick.stack]
        offered = offered_for(wanted, study, taken) if taken else candidates
        picks[name] = pick = pick_for(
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
    job = job_on(chosen, route, pipeline)
    job.refusal = next((pick.refusal for pick in picks.values() if pick.refusal), None)
    job.warnings = tuple(warning for pick in picks.values() for warning in pick.warnings)
    incomplete = early or any(pick.incomplete for pick in picks.values())
    return Plan(route, job, verdicts, tuple(chosen.values()), incomplete)
