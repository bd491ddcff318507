"""The configured routes, checked against the pipelines that they name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dicomnode.config import Route
from dicomnode.config.values import named_folder
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.stacks import Stack
from dicomnode.network.identifiers import Row
from dicomnode.plugins import Broken
from dicomnode.rules import Rule
from dicomnode.worker.discovery import Declaration, declare_apart, faults_in_models
from dicomnode.worker.planning import Plan, by_study, plans, stalled
from dicomnode.workflow.tables import StudyRow


class Router:
    """Applies some routes. `file` is named in errors, if that is where they come from.

    `known` keeps declarations from one router to the next, as each takes seconds to get. One that
    `carries_on` takes routes whose pipelines are broken, as long as any route is sound.
    `found` is what `declare_apart` gave for these routes, if the caller has that already.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        file: Path | None,
        known: dict[str, Declaration] | None = None,
        carries_on: bool = False,
        found: Mapping[str, Declaration | UsageError] | None = None,
    ) -> None:
        self.known = {} if known is None else known
        self._routes, self._file, self._carries_on = routes, file, carries_on
        found = found or declare_apart({route.pipeline for route in routes} - self.known.keys())
        self.known |= {name: one for name, one in found.items() if isinstance(one, Declaration)}
        self.broken = {name: str(one) for name, one in found.items() if isinstance(one, Broken)}
        """By pipeline, why it can't be used."""
        for number, route in enumerate(routes, start=1):
            if route.pipeline in self.known:
                self._check(number, route)
            elif not (carries_on and self.pipelines and route.pipeline in self.broken):
                raise self._error(number, "pipeline", found[route.pipeline])

    def _check(self, number: int, route: Route) -> None:
        declared = self.known[route.pipeline]
        for key, check in (
            ("options", declared.settings),
            ("inputs", declared.check_sets),
            ("wait_for", declared.check_sets),
            ("models", lambda _: self.declared(route)),
        ):
            try:
                check(getattr(route, key) or {})
            except UsageError as error:
                raise self._error(number, key, error) from None

    def _error(self, number: int, key: str, error: object) -> UsageError:
        where = f"{self._file}: routes[{number}]." if self._file else ""
        return UsageError(f"{where}{key}: {error}")

    def _check_sound(self, route: Route) -> None:
        if route.pipeline in self.broken:
            raise Broken(f"{self.broken[route.pipeline]} Then restart the node.")

    def declared(self, route: Route) -> Declaration:
        """A route's pipeline, with the route's model folders as they are just now."""
        self._check_sound(route)
        return self.known[route.pipeline].using(map(named_folder, route.models))

    def prove_site_models(self) -> None:
        """Raise a `UsageError` unless the routes' model folders load. This takes seconds."""
        own = {
            number: self.declared(route)
            for number, route in enumerate(self._routes, start=1)
            if route.models and route.pipeline in self.known
        }
        for number, fault in zip(own, faults_in_models([*own.values()]), strict=True):
            if fault:
                raise self._error(number, "models", fault)

    @property
    def fingerprint(self) -> str:
        """Changes with the routes, and with the versions of their pipelines and models."""
        each = zip(self._routes, map(self.declared, self._routes), strict=True)
        return digest([(r.model_dump(exclude={"models"}), d.version, d.models) for r, d in each])

    @property
    def pipelines(self) -> list[str]:
        """Those of the routes, but for any that is broken."""
        return [route.pipeline for route in self._routes if route.pipeline in self.known]

    def wanted(self, study: Sequence[Row], pipeline: str | None = None) -> list[Row]:
        """Those of a study's series, as a peer lists them, that could be an input of some job."""
        wanted: list[Row] = []
        for route in (route for route in self._routes if pipeline in (None, route.pipeline)):
            if route.pipeline in self.broken:  # what it needs is unknown, and must not be lost
                wanted += study if any(_may_match(route, series) for series in study) else ()
                continue
            inputs = self.known[route.pipeline].inputs
            modalities = {"", *(m for one in inputs.values() for m in one.modalities)}
            fit = [series for series in study if series.get("Modality", "").upper() in modalities]
            if triggers := [series for series in fit if _may_match(route, series)]:
                wanted += fit if len(inputs) > 1 else triggers
        return [series for series in study if series in wanted]

    def plans(self, stacks: Sequence[Stack]) -> list[Plan]:
        """The plans of each study and route."""
        studies = by_study(stacks)
        return [p for study in studies for route in self._routes for p in self._plans(study, route)]

    def _plans(self, study: Sequence[Stack], route: Route) -> list[Plan]:
        try:
            declared = self.declared(route)
        except UsageError as error:
            if not self._carries_on:
                raise
            return [stalled(study, route, str(error))]
        return plans(study, route, declared)

    def requested(self, study: StudyRow, stacks: Sequence[Stack]) -> list[Plan]:
        """A stored study's plans, with those that people have asked for."""
        made = [] if study.origin or study.only_adds else self.plans(stacks)
        for route in map(Route.model_validate, study.requests[-1 if study.only_adds else 0 :]):
            try:
                self._check_sound(route)
                made += Router([route], None, self.known).plans(stacks)
            except UsageError as error:  # its pipeline or model has gone, which must stop no other
                made.append(stalled(stacks, route, str(error)))
        return made

    def verdicts(self, stacks: Sequence[Stack], made: Sequence[Plan]) -> list[dict[str, Any]]:
        """For each stack, what each plan does with it. A person's request has no number."""
        numbers = {id(route): number for number, route in enumerate(self._routes, start=1)}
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
