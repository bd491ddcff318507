"""How one run on one case compares with the truth."""

from dataclasses import dataclass, field
from typing import Literal

from dicomnode.sdk import Triple

Fate = Literal["measured", "refused", "missed", "withheld", "ambiguous"]
Form = Literal["rate", "count", "dice"]
"""Some of several; events a scan; or a mean of Dice."""


@dataclass(frozen=True)
class Share:
    """What a case adds to a figure, which is the sum of `total` over the sum of `of`."""

    total: float
    of: int
    form: Form


@dataclass(frozen=True)
class Pair:
    """A true value, and the pipeline's if it gave one."""

    finding: str
    reference: float
    found: float | None
    fate: Fate


@dataclass(frozen=True)
class Fault:
    """A case's worst error of one sort, and where to look for it."""

    badness: float
    words: str
    kind: str
    point_lps: Triple | None
    reach_mm: float = 0.0
    mark_lps: Triple | None = None
    """A reader's point."""


@dataclass
class Score:
    """For one case, every model's `pairs` have the same true values in the same order."""

    shares: dict[tuple[str, str], Share] = field(default_factory=dict)
    """By subject and figure, such as lesion and Dice."""
    pairs: dict[str, list[Pair]] = field(default_factory=dict)
    """By subject, such as lesion volume_ml."""
    faults: dict[str, Fault] = field(default_factory=dict)
