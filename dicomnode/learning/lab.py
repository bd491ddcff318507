"""What a pipeline's lab offers, under the entry-point group `dicomnode.labs`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dicomnode.errors import UsageError
from dicomnode.learning.structure import Structure
from dicomnode.plugins import Broken, load_with_care
from dicomnode.sdk.findings import Picture

if TYPE_CHECKING:
    from dicomnode.learning.training import Recipe  # torch takes 2 s to import

_GROUP = "dicomnode.labs"
Split = Literal["train", "validation", "test"]
Tables = dict[str, list[dict[str, Any]]]
"""Rows of figures, under the title of each table."""
Watch = Callable[[Sequence[Any]], Iterable[Any]]
"""Shows progress through a sequence."""


def _unscored(data: Path, *_: object) -> Tables:
    raise UsageError(f"This pipeline is scored only on a site's cases, and {data} has none.")


@dataclass(frozen=True)
class Lab:
    """How one pipeline's models are trained and scored."""

    recipes: Mapping[str, Recipe]
    evaluate: Callable[[Path, Split, Watch], Tables] = _unscored
    phantom: Callable[[Path], None] | None = None
    """Writes a synthetic patient's DICOM files in a folder. They are sent in the order of names."""
    plots: Callable[[Tables], Sequence[Picture]] = lambda _: ()
    """Draws what `evaluate` gave."""
    structures: Sequence[Structure] = ()
    """What a site may label, where there is more to say than the pipeline's `kinds` do."""


def installed_labs() -> dict[str, Lab]:
    """Every lab, by its pipeline's name. One that is broken is left out, with a warning."""
    labs = {}
    for name in sorted(entry_points(group=_GROUP).names):
        try:
            labs[name] = lab_of(name)
        except Broken as error:
            logging.getLogger(__name__).warning("%s", error)
    return labs


def lab_of(pipeline: str) -> Lab:
    """One pipeline's lab."""
    points = entry_points(group=_GROUP)
    if pipeline not in points.names:
        raise UsageError(f"{pipeline!r} has no lab. Use one of: {', '.join(sorted(points.names))}.")
    lab = load_with_care(points[pipeline], f"The lab of {pipeline!r}")
    if not isinstance(lab, Lab):
        raise Broken(f"The entry point of the lab of {pipeline!r} must name a Lab.")
    return lab


def recipe_of(model: str) -> tuple[str, Recipe]:
    """The pipeline whose lab trains a model, named as `MODEL` or `PIPELINE/MODEL`, and how."""
    every = [(p, n, r) for p, lab in installed_labs().items() for n, r in lab.recipes.items()]
    found = [(p, recipe) for p, name, recipe in every if model in (name, f"{p}/{name}")]
    if not found:
        names = ", ".join(name for _, name, _ in every)
        raise UsageError(f"No model is called {model!r}. Use one of: {names}.")
    if len(found) > 1:
        names = " or ".join(f"{pipeline}/{model}" for pipeline, _ in found)
        raise UsageError(f"Several pipelines have a model {model!r}. Write {names}.")
    return found[0]


def structures_of(pipeline: str) -> Sequence[Structure]:
    """Those that its lab lists, if it has one."""
    return lab_of(pipeline).structures if pipeline in entry_points(group=_GROUP).names else ()
