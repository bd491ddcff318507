"""Finds pipelines by entry point, and describes them as plain data."""

import inspect
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from dicomnode.children import Lost, each_apart
from dicomnode.config.values import named_folder
from dicomnode.errors import UsageError
from dicomnode.plugins import Broken, cannot_import, entry_point, load, load_with_care
from dicomnode.rules import Rule
from dicomnode.sdk.findings import Kind
from dicomnode.sdk.pipeline import Evidence, Input, Option, Pipeline, Together
from dicomnode.worker.models import Label, label_of, load_model, stand_in

_GROUP = "dicomnode.pipelines"
_WEAKEST_FIRST: tuple[Evidence, ...] = ("phantom", "simulated", "real")


@dataclass(frozen=True)
class Declaration:
    """All that planning needs to know of a pipeline."""

    name: str
    version: str
    inputs: Mapping[str, Input]
    options: Mapping[str, Option]
    labels: Mapping[str, Label]
    own_evidence: Evidence
    together: Together | None = None
    site_models: Mapping[str, Path] = field(default_factory=dict)
    """The folders that take the place of some of its models."""

    @property
    def models(self) -> dict[str, str]:
        """The version of each."""
        return {name: label.version for name, label in self.labels.items()}

    @property
    def evidence(self) -> Evidence:
        """The weakest model's level."""
        levels = [label.evidence for label in self.labels.values()] or [self.own_evidence]
        return min(levels, key=_WEAKEST_FIRST.index)

    def using(self, folders: Iterable[tuple[str | None, Path]]) -> "Declaration":
        """With a site's folders, each with its name if one was given, as they are just now."""
        labels, site_models = dict(self.labels), {}
        for given, folder in folders:
            name, label = stand_in(given, folder, self.labels)
            if name in site_models:
                raise UsageError(f"Two folders are given for the model {name!r}. Choose one.")
            labels[name], site_models[name] = label, folder
        return replace(self, labels=labels, site_models=site_models)

    @property
    def prior(self) -> str | None:
        """The name of the input that comes from an earlier scan, if one does."""
        return next((name for name, wanted in self.inputs.items() if wanted.prior_days), None)

    def only(self, *, prior: bool) -> "Declaration":
        """With no input but the prior, or with all the others."""
        inputs = {n: one for n, one in self.inputs.items() if (n == self.prior) == prior}
        return replace(self, inputs=inputs)

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option's value, or a `UsageError` about one that was given."""
        values: dict[str, Any] = {name: option.default for name, option in self.options.items()}
        for name, value in given.items():
            if name not in self.options:
                known = ", ".join(self.options) or "none"
                raise UsageError(f"{self.name} has no option {name!r}. Its options: {known}.")
            values[name] = _checked(name, self.options[name], value)
        for name, option in self.options.items():
            if option.above and values[name] <= values[option.above]:
                raise UsageError(f"Set {name} above {option.above} ({values[option.above]:g}).")
        return values

    def check_sets(self, names: Iterable[str]) -> None:
        """Raise a `UsageError` unless each name is that of one of the pipeline's image sets."""
        for name in names:
            if not (self.together and name in self.inputs):
                known = ", ".join(self.inputs) if self.together else "none"
                raise UsageError(f"{self.name} has no image set {name!r}. Its sets: {known}.")


def _checked(name: str, option: Option, value: Any) -> Any:
    if isinstance(option.default, bool | str):
        if type(value) is not type(option.default):
            form = "true or false" if isinstance(option.default, bool) else "text"
            raise UsageError(f"Set {name} to {form}, not {value!r}.")
        return value
    low = float("-inf") if option.low is None else option.low
    high = float("inf") if option.high is None else option.high
    if type(value) not in (int, float) or not low <= value <= high:
        raise UsageError(f"Set {name} to a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def options_in(texts: Iterable[str]) -> dict[str, Any]:
    """A pipeline's options, each typed as `name=value`."""
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"Write the option as {text}=VALUE.")
        try:
            options[name.strip().lower()] = tomllib.loads(f"value = {value.lower()}")["value"]
        except tomllib.TOMLDecodeError:
            options[name.strip().lower()] = value
    return options


def installed_pipelines() -> list[str]:
    """Their names. None is imported."""
    return sorted({name.lower() for name in entry_points(group=_GROUP).names})


def load_pipeline(name: str, with_care: bool = False) -> type[Pipeline]:
    """Import an installed pipeline. `with_care` is for a process that no other watches."""
    if not (point := entry_point(_GROUP, name)):
        known = ", ".join(installed_pipelines())
        raise UsageError(f"No pipeline is called {name!r}. Use one of: {known}.")
    pipeline = (load_with_care if with_care else load)(point, f"The pipeline {name!r}")
    if not (isinstance(pipeline, type) and issubclass(pipeline, Pipeline)):
        raise Broken(f"The entry point of the pipeline {name!r} must name a subclass of Pipeline.")
    return pipeline


def declare(name: str, pipeline: type[Pipeline]) -> Declaration:
    """A pipeline's declarations, checked."""
    try:
        _check_declared(pipeline)
        labels = {model: label_of(folder) for model, folder in pipeline.model_folders().items()}
    except UsageError as error:
        raise Broken(f"The pipeline {name!r} can't be used. {str(error).rstrip('.')}.") from None
    inputs, options = dict(pipeline.inputs), dict(pipeline.options)
    return Declaration(
        name, pipeline.version, inputs, options, labels, pipeline.evidence, pipeline.together
    )


def _check_declared(pipeline: type[Pipeline]) -> None:
    inputs = getattr(pipeline, "inputs", None)
    demands = {
        "a method `run`": not inspect.isabstract(pipeline),
        "`inputs`, with an Input for each name": inputs and _is_table(inputs, Input),
        "an Option for each name in `options`": _is_table(pipeline.options, Option),
        "a list of Kind as `kinds`": all(isinstance(kind, Kind) for kind in pipeline.kinds),
        'text as its `version`, such as "1.0"': isinstance(pipeline.version, str),
        f"one of {', '.join(_WEAKEST_FIRST)} as `evidence`": pipeline.evidence in _WEAKEST_FIRST,
    }
    if unmet := [demand for demand, is_met in demands.items() if not is_met]:
        raise UsageError(f"Give it {unmet[0]}")
    for wanted in pipeline.inputs.values():
        for matches in ([wanted.match], wanted.names, *wanted.refuse.values(), *wanted.prefer):
            for match in matches:
                Rule.parse(match)
    priors = [n for n, wanted in enumerate(pipeline.inputs.values()) if wanted.prior_days]
    if priors and (len(priors) > 1 or priors[0] == 0 or pipeline.together):
        raise UsageError("One input may have prior_days: not its first, nor with `together`")


def _is_table(table: Any, kind: type) -> bool:
    return isinstance(table, Mapping) and all(isinstance(one, kind) for one in table.values())


def with_models(declared: Declaration, given: Iterable[str | Path]) -> Declaration:
    """With a site's folders, each `DIR` or `NAME=DIR`, which are proved by loading them here."""
    declared = declared.using(map(named_folder, given))
    for folder in declared.site_models.values():
        load_model(folder)
    return declared


def declare_apart(names: Iterable[str]) -> dict[str, Declaration | UsageError]:
    """Declarations from a child process, so the caller imports neither torch nor a pipeline."""
    names = sorted(set(names))
    return {
        name: cannot_import(f"The pipeline {name!r}", one.how) if isinstance(one, Lost) else one
        for name, one in zip(names, each_apart(_declare, names), strict=True)
    }


def _declare(name: str) -> Declaration:
    return declare(name, load_pipeline(name))


def faults_in_models(pipelines: Sequence[Declaration]) -> list[UsageError | None]:
    """For each, why its models do not load. They are loaded in a child."""
    answers = each_apart(_load_models, pipelines)
    return [
        UsageError(f"Loading the models of {pipeline.name!r} {answer.how}.")
        if isinstance(answer, Lost)
        else answer
        for pipeline, answer in zip(pipelines, answers, strict=True)
    ]


def _load_models(declared: Declaration) -> None:
    shipped = load_pipeline(declared.name).model_folders()
    for folder in {**shipped, **declared.site_models}.values():
        load_model(folder)
