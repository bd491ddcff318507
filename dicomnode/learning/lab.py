"""What a pipeline's lab offers, under the entry-point group `dicomnode.labs`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dicomnode.errors import UsageError
from dicomnode.learning.structure import Structure
from dicomnode.sdk.findings import Picture
from dicomnode.sdk.volume import Volume

if TYPE_CHECKING:
    from dicomnode.learning.training import Recipe  # torch takes 2 s to import

_GROUP = "dicomnode.labs"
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
    structures: Sequence[Structure] = ()
    """What a site may label, where there is more to say than the pipeline's `kinds` do."""


def installed_labs() -> dict[str, Lab]:
    """Every lab, by its pipeline's name."""
    return {point.name: point.load() for point in entry_points(group=_GROUP)}


def lab_of(pipeline: str) -> Lab:
    """One pipeline's lab."""
    points = entry_points(group=_GROUP)
    if pipeline not in points.names:
        raise UsageError(f"{pipeline!r} has no lab. Use one of: {', '.join(sorted(points.names))}.")
    lab: Lab = points[pipeline].load()
    return lab


def structures_of(pipeline: str) -> Sequence[Structure]:
    """Those that its lab lists, if it has one."""
    return lab_of(pipeline).structures if pipeline in entry_points(group=_GROUP).names else ()
