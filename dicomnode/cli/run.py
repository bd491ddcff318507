"""`dicomnode run`"""

from __future__ import annotations

import itertools
import os
import signal
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.linking import DEFAULT_KEY, KeyFile, pseudonyms_for
from dicomnode.cli.terminal import (
    REFUSED,
    importing,
    make_folder,
    print_result,
    progress,
    say,
    start_logging,
    watched,
)
from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.config.workers import Workers
    from dicomnode.workflow.cohort.tasks import Request, Task

_CORES_A_WORKER = 2
Models = Annotated[
    list[str] | None,
    typer.Option(help="A model folder to use in a shipped model's place, as DIR or NAME=DIR."),
]


def run(
    pipeline: Annotated[str, typer.Argument(help="For example liver_lesions.")],
    paths: Annotated[
        list[str],
        typer.Argument(help="DICOM folders, files or zips; or NIfTI. Name several as input=PATH."),
    ],
    out: Annotated[
        Path,
        typer.Option(help="A folder for the results. None is overwritten; a cohort carries on."),
    ],
    option: Annotated[
        list[str] | None, typer.Option(help="A pipeline's option, as name=value.")
    ] = None,
    model: Models = None,
    workers: Annotated[int | None, typer.Option(min=1, max=64, help="Jobs at once.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="A configuration whose table of workers to use.")
    ] = None,
    pseudonymise: Annotated[
        bool, typer.Option("--pseudonymise", help="Keep identity out of all that is written.")
    ] = False,
    key: KeyFile = None,
) -> None:
    """Analyse scans on disk, one study or thousands. Routes play no part."""
    if key and not pseudonymise:
        raise UsageError("--key needs --pseudonymise.")
    with importing():
        from dicomnode.worker.discovery import declare, load_pipeline, options_in, with_models
        from dicomnode.workflow.cohort.destination import is_begun, only_run_in
        from dicomnode.workflow.cohort.tasks import Request, tasks_of

        options, settings = options_in(option or []), _workers(config, workers)
        declared = declare(pipeline, load_pipeline(pipeline, with_care=True))
    declared = with_models(declared, model or [])
    pseudonyms = pseudonyms_for(key or DEFAULT_KEY, out) if pseudonymise else None
    request = Request(paths, declared, options, pseudonyms)
    is_cohort = is_begun(out, request.fingerprint)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch is deleted
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dicomnode-")))
        tasks, batches = stack.enter_context(tasks_of(request, scratch, watched))
        first = list(itertools.islice(tasks, 2))
        make_folder(out)
        stack.enter_context(only_run_in(out))
        if is_cohort or len(first) > 1:
            every = itertools.chain(first, tasks)
            statuses = _run_cohort(request, every, batches, settings, scratch, out)
        else:
            statuses = _run_alone(first[0], settings, scratch, out)
    raise typer.Exit(1 if statuses["failed"] else 0 if statuses["ok"] else REFUSED)


def _workers(config: Path | None, count: int | None) -> Workers:
    from dicomnode.config import load_config
    from dicomnode.config.workers import Workers

    settings = load_config(config).workers if config else Workers()
    return settings.model_copy(update={"count": count or settings.count})


def _run_alone(task: Task, settings: Workers, scratch: Path, out: Path) -> Counter[str]:
    """Without a cluster it runs in this process, which has imported the pipeline already."""
    with importing():
        from dicomnode.worker.job import RESULT, read_result
        from dicomnode.worker.runner import run_job
        from dicomnode.workflow.cohort.destination import publish_alone

    assert task.job
    task.job.lay_out(folder := scratch / "job")
    with progress() as bars:
        bar = bars.add_task("Analysing", total=None)
        if settings.scheduler:
            _run_on_cluster(folder, settings)
        else:
            run_job(folder, lambda step: bars.update(bar, description=f"Analysing: {step}"))
    publish_alone(folder / RESULT, out)
    print_result(result := read_result(out), out)
    return Counter([result["status"]])


def _run_on_cluster(folder: Path, settings: Workers) -> None:
    from threading import Event

    from dicomnode.worker.pool import open_workers

    start_logging()
    with open_workers(settings, []) as (worker, *_):
        if failure := worker.run(folder, Event(), Event()):
            traces = [path.read_text(encoding="utf-8") for path in folder.glob("error.txt")]
            raise SystemExit("".join([*traces, failure.reason]))


def _run_cohort(
    request: Request,
    tasks: Iterable[Task],
    batches: int,
    settings: Workers,
    scratch: Path,
    out: Path,
) -> Counter[str]:
    from dicomnode.worker.pool import open_workers
    from dicomnode.workflow.cohort.destination import begin
    from dicomnode.workflow.cohort.running import Crew
    from dicomnode.workflow.cohort.table import TABLE, Table

    begin(out, request.fingerprint)
    start_logging()
    statuses, reached = Counter[str](), 0
    with (
        open_workers(_sized(settings, batches), [request.pipeline.name]) as workers,
        closing(Crew(workers, scratch, out)) as crew,
        closing(Table(request.pipeline)) as table,
        progress(redirect_stdout=True) as bars,
    ):
        bar = bars.add_task("Analysing", total=batches)
        for ended in crew.work(tasks):
            task, status, reason = ended.task, ended.result["status"], ended.result["reason"]
            table.add(task, ended.result)
            statuses[status] += 1
            bars.update(bar, completed=(reached := max(reached, task.batch)))
            if not ended.was_done:
                line = f"{reached}/{batches} {task.name} ({task.about['file']}): {status}."
                say(f"{line} {reason}" if reason else line)
        table.write(out)
    counts = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    say(f"{counts}. The list is {out / TABLE}")
    return statuses


def _sized(settings: Workers, batches: int) -> Workers:
    """Local workers share the cores, and by default are as many as cores and memory allow."""
    import psutil

    if settings.scheduler:
        return settings
    cores = len(os.sched_getaffinity(0))
    room = int(psutil.virtual_memory().total / 2**30 // settings.memory_gb)
    count = settings.count or max(min(cores // _CORES_A_WORKER, room, batches), 1)
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS") if count > 1 else ():
        os.environ.setdefault(variable, str(max(cores // count, 1)))
    return settings.model_copy(update={"count": count})
