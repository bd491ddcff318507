"""`dicomnode run`"""

import shutil
import tempfile
import traceback
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.terminal import REFUSED, print_result, progress, say, watched
from dicomnode.errors import UsageError


def run(
    pipeline: Annotated[str, typer.Argument(help="For example liver_lesions.")],
    paths: Annotated[
        list[str],
        typer.Argument(help="DICOM folders, files or zips; or NIfTI. Name several as input=PATH."),
    ],
    out: Annotated[
        Path, typer.Option(help="A folder for the results. No earlier result is overwritten.")
    ],
    option: Annotated[
        list[str] | None, typer.Option(help="A pipeline's option, as name=value.")
    ] = None,
) -> None:
    """Analyse scans on disk. Routes play no part."""
    from dicomnode.worker.discovery import declare, load_pipeline, options_in
    from dicomnode.worker.job import read_result
    from dicomnode.worker.requests import jobs_for

    options = options_in(option or [])
    _check_free(out)
    declared = declare(pipeline, load_pipeline(pipeline))
    statuses = set()
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        jobs = jobs_for(paths, declared, options, Path(scratch), watched)
        make_folder(out)
        for number, job in enumerate(jobs, start=1):
            target = out if len(jobs) == 1 else out / f"job_{number:03}"
            if len(jobs) > 1:
                say(f"\n{target.name}: {next(iter(job.inputs.values()))[0].name}")
            job.lay_out(Path(scratch, "job"))
            try:
                done = _run_watched(Path(scratch, "job"), f"Job {number} of {len(jobs)}")
            except UsageError:
                raise
            except Exception:  # a fault in one study must not cost the others
                traceback.print_exc()
                statuses.add("failed")
                continue
            _publish(done, target)
            result = read_result(target)
            print_result(result, target)
            statuses.add(result["status"])
    raise typer.Exit(1 if "failed" in statuses else 0 if "ok" in statuses else REFUSED)


def _run_watched(folder: Path, title: str) -> Path:
    from dicomnode.worker.runner import run_job

    with progress() as bars:
        task = bars.add_task(title, total=None)
        return run_job(folder, lambda step: bars.update(task, description=f"{title}: {step}"))


def _check_free(out: Path) -> None:
    if out.is_dir() and (any(out.glob("result.json")) or any(out.glob("job_*"))):
        raise UsageError(f"{out} holds an earlier result. Choose another folder with --out.")


def make_folder(out: Path) -> None:
    """Make the folder that --out names, and prove that it can be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UsageError(
            f"Can't write to {out}: {error.strerror}. Choose another folder with --out."
        ) from None


def _publish(done: Path, target: Path) -> None:
    """`result.json` goes last, so that its presence means a whole result."""
    target.mkdir(exist_ok=True)
    files = sorted(done.iterdir(), key=lambda path: path.name == "result.json")
    if taken := [path.name for path in files if (target / path.name).exists()]:
        raise UsageError(f"{target} already holds {taken[0]}. Choose another folder with --out.")
    for path in files:
        shutil.move(path, target / path.name)
