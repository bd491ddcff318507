"""A row of the benchmarks' table, how it is timed, and how it is printed."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

HEADINGS = ("Work", "dicomnode", "Peer", "Its time", "Ratio", "Target", "Verdict")


@dataclass(frozen=True)
class Row:
    """One piece of work. It has a target `ratio`, a `limit_seconds`, or neither."""

    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    ratio: float | None = None
    """How many times as fast as the peer we aim to be."""
    limit_seconds: float | None = None

    def cells(self) -> tuple[str, ...]:
        """One for each of `HEADINGS`."""
        theirs = ("", "")
        if self.peer_seconds is not None:
            theirs = (duration(self.peer_seconds), f"{self.peer_seconds / self.seconds:.2f}x")
        return (self.work, duration(self.seconds), self.peer, *theirs, *self._judged())

    def _judged(self) -> tuple[str, str]:
        if self.limit_seconds is not None:
            target, allowed = f"{self.limit_seconds:g} s", self.limit_seconds
        elif self.ratio is not None and self.peer_seconds is not None:
            target, allowed = f"{self.ratio:g}x", self.peer_seconds / self.ratio
        else:
            return "", ""
        over = self.seconds - allowed
        return target, "met" if over <= 0 else f"missed by {duration(over)}"


def duration(seconds: float) -> str:
    """Two or three figures, and the unit."""
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def timed(work: Callable[[], object]) -> float:
    """How long one call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(turns: int, *clocks: Callable[[], float]) -> list[float]:
    """The median of each, taking turns. Each times itself, so it can leave out its set-up."""
    rounds = [[clock() for clock in clocks] for _ in range(turns)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def in_turn(turns: int, *works: Callable[[], object]) -> list[float]:
    """The median time of a whole call of each, taking turns."""
    return medians(turns, *(lambda work=work: timed(work) for work in works))


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """A table's lines, each as soon as its row is measured."""
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    yield from (f"| {' | '.join(cells)} |" for cells in rows)


def print_rows(rows: Iterable[Row]) -> None:
    """As Markdown."""
    for line in markdown(HEADINGS, (row.cells() for row in rows)):
        print(line, flush=True)
