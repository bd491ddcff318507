"""The commands that should answer at once, each from the start of its process to its end."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.phantoms import small
from benchmarks.table import Row, in_turn
from tests.support.ledgers import fill_jobs
from tests.support.programs import Node, dicomnode

_JOBS = 200


def _succeed(*arguments: object) -> None:
    if (done := dicomnode(*arguments)).returncode:
        sys.exit(done.stderr)


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """Without a source, `inspect` reads the phantom."""
    with tempfile.TemporaryDirectory() as name:
        series, node = source or small("liver_lesions", Path(name, "ct")), Node.shipped(Path(name))
        fill_jobs(node.data, _JOBS)
        commands = {
            "`dicomnode --help`": ["--help"],
            f"`dicomnode jobs`, with {_JOBS} jobs": ["jobs", "--config", node.config],
            "`dicomnode inspect` on one series": ["inspect", series],
        }
        times = in_turn(turns, *(partial(_succeed, *words) for words in commands.values()))
    for work, seconds in zip(commands, times, strict=True):
        yield Row(work, seconds, limit_seconds=1)
