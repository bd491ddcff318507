"""The configured routes, checked against the pipelines that they name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.stacks import Stack
from dicomnode.network.identifiers import Row
from dicomnode.rules import Rule
from dicomnode.worker.discovery import Declaration, declare_apart
from dicomnode.worker.planning import Plan, by_study, plans
from dicomnode.workflow.tables import StudyRow


class Router:
    """Applies some routes. `file` is named in errors, if that is where they come from.

    `known` keeps declarations from one router to the next, as each takes seconds to get.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        file: Path | None,
        known: dict[str, Declaration] | None = None,
    ) -> None:
        self.known = {} if known is None else known
        new = {route.pipeline for route in routes} - self.known.keys()
        found = {**(declare_apart(new) if new else {}), **self.known}
        self._routes = []
        for number, route in enumerate(routes, start=1):
            where = f"{file}: routes[{number}]." if file else ""
            declared = found[route.pipeline]
            if not isinstance(declared, Declaration):
                raise UsageError(f"{where}pipeline: {declared}")
            for key, check in (
                ("options", declared.settings),
                ("inputs", declared.check_sets),
                ("wait_for", declared.check_sets),
            ):
                try:
                    check(getattr(route, key) or {})
                except UsageError as error:
                    raise UsageError(f"{where}{key}: {error}") from None
            self._routes.append((route, declared))
            self.known[route.pipeline] = declared

    @property
    def fingerprint(self) -> str:
        """Changes with the routes, and with the versions of their pipelines and models."""
        return digest([(r.model_dump(), d.version, dict(d.models)) for r, d in self._routes])

    @property
    def pipelines(self) -> list[str]:
        """Those of the routes."""
        return [route.pipeline for route, _ in self._routes]

    def wanted(self, study: Sequence[Row], pipeline: str | None = None) -> list[Row]:
        """Those of a study's series, as a peer lists them, that could be an input of some job."""
        wanted: list[Row] = []
        for route, declared in self._routes:
            modalities = {"", *(m for one in declared.inputs.values() for m in one.modalities)}
            fit = [series for series in study if series.get("Modality", "").upper() in modalities]
            triggers = [series for series in fit if _may_match(route, series)]
            if triggers and pipeline in (None, route.pipeline):
                wanted += fit if len(declared.inputs) > 1 else triggers
        return [series for series in study if series in wanted]

    def plans(self, stacks: Sequence[Stack]) -> list[Plan]:
        """The plans of each study and route."""
        return [
            one
            for study in by_study(stacks)
            for route, declared in self._routes
            for one in plans(study, route, declared)
        ]

    def requested(self, study: StudyRow, stacks: Sequence[Stack]) -> tuple[list[Plan], str | None]:
        """A stored study's plans, with those that people have asked for, and any fault in these."""
        made, fault = [] if study.origin or study.only_adds else self.plans(stacks), None
        for route in map(Route.model_validate, study.requests[-1 if study.only_adds else 0 :]):
            try:
                made += Router([route], None, self.known).plans(stacks)
            except UsageError as error:  # its pipeline has gone, which must stop no other
                fault = str(error)
        return made, fault

    def verdicts(self, stacks: Sequence[Stack], made: Sequence[Plan]) -> list[dict[str, Any]]:
        """For each stack, what each plan does with it. A person's request has no number."""
        numbers = {id(route): number for number, (route, _) in enumerate(self._routes, start=1)}
        said: dict[Stack, list[dict[str, Any]]] = {stack: [] for stack in stacks}
        for plan in made:
            asked = None if id(plan.route) in numbers else plan.route.match.get("SeriesInstanceUID")
            for stack, verdict in plan.verdicts.items():
                is_aside = asked not in (None, stack.series_uid) and stack not in plan.taken
                if is_aside or stack not in said:  # a prior lies in another study
                    continue
                refusal = plan.job.refusal if plan.job and stack in plan.taken else None
                if plan.lacks and stack in plan.taken:
                    verdict += f" It needs an earlier scan of the patient as {plan.lacks[0]!r}."
                entry = {
                    "route": numbers.get(id(plan.route)),
                    "pipeline": plan.route.pipeline,
                    "taken": stack in plan.taken and not refusal,
                    "reason": refusal.removeprefix(f"{stack.title}: ") if refusal else verdict,
                }
                said[stack] += [entry] * (entry not in said[stack])
        return [{"series_uid": s.series_uid, "title": s.title, "routes": said[s]} for s in stacks]


def joined(
    earlier: Sequence[dict[str, Any]], more: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A study's verdicts, with those of one more request."""
    added = {(one["series_uid"], one["title"]): one["routes"] for one in more}
    result = []
    for one in earlier:
        new = added.get((one["series_uid"], one["title"]), [])
        result.append({**one, "routes": [*(r for r in one["routes"] if r not in new), *new]})
    return result


def _may_match(route: Route, series: Row) -> bool:
    known = tuple(one for one in Rule.parse(route.match).conditions if series.get(one[0]))
    return Rule(known).holds(series.get)
