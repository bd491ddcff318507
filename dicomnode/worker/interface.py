"""What `serve` and `run` ask of a worker, be it a local process or part of a cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class Cancelled(Exception):
    """The job was stopped on request."""


@dataclass(frozen=True)
class Failure:
    """A fault. `reason` and `trace` hold no patient data: an exception's own text might."""

    reason: str
    trace: str = ""


class Flag(Protocol):
    """The reading half of a `threading.Event`."""

    def is_set(self) -> bool: ...


class Worker(Protocol):
    """Runs one job at a time."""

    def is_available(self) -> bool:
        """Whether it is worth giving it a job now."""

    def run(self, folder: Path, cancel: Flag, stopping: Flag) -> Failure | None:
        """Add a job's results to its folder. Raises `Cancelled` once a flag has taken effect."""
