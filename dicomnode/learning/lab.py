"""What a pipeline's lab offers, under the entry-point group `dicomnode.labs`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from dicomnode.errors import UsageError
from dicomnode.learning.training import Recipe
from dicomnode.sdk.findings import Picture
from dicomnode.sdk.volume import Volume

Split = Literal["train", "validation", "test"]
Tables = dict[str, list[dict[str, Any]]]
"""Rows of figures, under the title of each table."""
Watch = Callable[[Sequence[Any]], Iterable[Any]]
"""Shows progress through a sequence."""


@dataclass(frozen=True)
class Lab:
    """How one pipeline's models are trained and scored."""

    recipes: Mapping[str, Recipe]
    evaluate: Callable[[Path, Split, Watch], Tables]
    phantom: Callable[[], Volume] | None = None
    plots: Callable[[Tables], Sequence[Picture]] = lambda _: ()
    """Draws what `evaluate` gave."""


def installed_labs() -> dict[str, Lab]:
    """Every lab, by its pipeline's name."""
    return {point.name: point.load() for point in entry_points(group="dicomnode.labs")}


def lab_of(pipeline: str) -> Lab:
    """One pipeline's lab."""
    points = entry_points(group="dicomnode.labs")
    if pipeline not in points.names:
        raise UsageError(f"{pipeline!r} has no lab. Use one of: {', '.join(sorted(points.names))}.")
    lab: Lab = points[pipeline].load()
    return lab
