"""What every lab's scoring does: run a job on a scan in memory, and sum up rows of figures."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.imaging.nifti import write_nifti
from dicomnode.sdk import Volume
from dicomnode.testing import Outcome, run_pipeline

Row = dict[str, Any]


def run_on_written(pipeline: str, write: Callable[[Path], object]) -> Outcome:
    """A whole job, on the files that `write` puts in a folder."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        return run_pipeline(pipeline, folder)


def run_on_nifti(pipeline: str, scan: Volume, **options: float) -> Outcome:
    """A whole job, on a scan saved as NIfTI."""
    with tempfile.TemporaryDirectory() as folder:
        write_nifti(path := Path(folder, "scan.nii"), scan.array, scan.grid)
        return run_pipeline(pipeline, path, options=options)


def means(rows: Sequence[Row], keys: Iterable[str] = ()) -> Row:
    """Of each key, or by default of all, over the rows that have it."""
    keys = keys or dict.fromkeys(key for row in rows for key in row)
    values = {key: [row[key] for row in rows if key in row] for key in keys}
    return {key: float(np.mean(some)) for key, some in values.items() if some}


def totals(rows: Sequence[Row], keys: Iterable[str]) -> Row:
    """Of each key."""
    return {key: sum(row[key] for row in rows) for key in keys}


def by(rows: Sequence[Row], key: str, sum_up: Callable[[Sequence[Row]], Row]) -> list[Row]:
    """A row for each value of a key, in the order in which they first appear."""
    values = dict.fromkeys(row[key] for row in rows)
    return [{key: v} | sum_up([row for row in rows if row[key] == v]) for v in values]
