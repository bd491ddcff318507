"""The configured routes, checked against the pipelines that they name."""

from collections.abc import Sequence
from pathlib import Path

from dicomnode.config import Config
from dicomnode.errors import UsageError
from dicomnode.imaging.stacks import Stack
from dicomnode.worker.discovery import Declaration, declare_apart
from dicomnode.worker.planning import Plan, by_study, plans


class Router:
    """Applies every route of a configuration."""

    def __init__(self, config: Config, file: Path) -> None:
        found = declare_apart(route.pipeline for route in config.routes)
        self._routes = []
        for number, route in enumerate(config.routes, start=1):
            declared = found[route.pipeline]
            if not isinstance(declared, Declaration):
                raise UsageError(f"{file}: routes[{number}].pipeline: {declared}")
            for key, check in (
                ("options", declared.settings),
                ("inputs", declared.check_sets),
                ("wait_for", declared.check_sets),
            ):
                try:
                    check(getattr(route, key) or {})
                except UsageError as error:
                    raise UsageError(f"{file}: routes[{number}].{key}: {error}") from None
            self._routes.append((route, declared))

    def plans(self, stacks: Sequence[Stack]) -> list[Plan]:
        """The plans of each study and route."""
        return [
            one
            for study in by_study(stacks)
            for route, declared in self._routes
            for one in plans(study, route, declared)
        ]
