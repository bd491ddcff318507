"""Runs a pipeline in its author's tests, by the same path as `dicomnode run`."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.errors import UsageError
from dicomnode.imaging.writer import write_series, write_xray
from dicomnode.results.store import read_findings, write_findings
from dicomnode.sdk import Array, Finding, Grid, Pipeline, Triple, Volume
from dicomnode.worker.discovery import declare, load_pipeline, with_models
from dicomnode.worker.job import Job, Revision, read_result
from dicomnode.worker.requests import jobs_for
from dicomnode.worker.runner import run_job

__all__ = ["Outcome", "axial_volume", "run_pipeline", "write_series", "write_xray"]


@dataclass(frozen=True)
class Outcome:
    """What a job gave."""

    result: dict[str, Any]
    """`result.json`."""
    findings: list[Finding]
    """As `run` returned them, with their masks. Empty if the job was refused."""


def axial_volume(array: Array, spacing_mm: Triple) -> Volume:
    """A scan for `write_series`, with its first voxel at the origin of LPS.

    Both are in the order (slice, row, column): feet to head, front to back, right to left.
    """
    return Volume(array, Grid.regular(array.shape, (0, 0, 0), np.diag(spacing_mm[::-1])[::-1]))


def run_pipeline(
    pipeline: str | type[Pipeline],
    *paths: str | Path,
    out: Path | None = None,
    options: Mapping[str, Any] | None = None,
    stored: Mapping[str, Sequence[Finding]] | None = None,
    models: Sequence[str | Path] = (),
) -> Outcome:
    """Run a pipeline, by name or class, on paths that make one job. `out` keeps the files.

    `stored` has, by the name of the prior, the findings of an earlier run on that alone.
    `models` are folders that take the place of its own, each as `run --model` takes it.
    """
    analysis = load_pipeline(pipeline) if isinstance(pipeline, str) else pipeline
    declared = declare(pipeline if isinstance(pipeline, str) else pipeline.__name__, analysis)
    declared = with_models(declared, models)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = jobs_for(paths, declared, options or {}, Path(scratch))
        if len(jobs) > 1:
            raise UsageError(f"These paths make {len(jobs)} jobs. Give one study.")
        for name, findings in (stored or {}).items():
            if name != declared.prior:
                raise UsageError(f"{declared.name} has no prior {name!r} to store findings for.")
            _store(jobs[0], findings, Path(scratch, "stored"))
        jobs[0].lay_out(Path(scratch, "job"))
        folder = run_job(Path(scratch, "job"), pipeline=analysis)
        result = read_result(folder)
        if out:
            shutil.copytree(folder, out, dirs_exist_ok=out.is_dir() and not any(out.iterdir()))
        return Outcome(
            result, read_findings(folder / "findings")[0] if result["status"] == "ok" else []
        )


def _store(job: Job, findings: Sequence[Finding], folder: Path) -> None:
    if job.prior:
        write_findings(folder, findings, [])
        job.prior.stored = Revision(findings=folder, dropped=())
