"""A job that repeats only `report`, without the findings that a reviewer dropped."""

from collections.abc import Sequence
from pathlib import Path

from dicomnode.results.store import read_findings
from dicomnode.sdk import Finding
from dicomnode.worker.job import Dropped, Revision


def kept_findings(folder: Path, revision: Revision) -> tuple[list[Finding], list[str]]:
    """What `run` would have given without them, and its warnings."""
    findings, warnings = read_findings(folder)
    gone = {one.place for one in revision.dropped}
    return [one for place, one in enumerate(findings) if place not in gone], warnings


def note_on(dropped: Sequence[Dropped], reported: Sequence[Finding]) -> list[str]:
    """A sentence for every reader, if any was dropped."""
    if not dropped:
        return []
    count = f"{len(dropped)} finding{'s' * (len(dropped) > 1)}"
    labels = [one.label for one in dropped]
    # A pipeline that numbers its findings in `report` has given these names to others.
    if {finding.label for finding in reported}.isdisjoint(labels):
        count += f" ({', '.join(labels)})"
    actors = " and ".join(dict.fromkeys(one.actor for one in dropped))
    return [f"Dropped in review by {actors}, and left out of every total: {count}."]
