"""`dicomnode jobs`, `audit`, `export`, `retry`, `release`, `drop` and `withdraw`"""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dicomnode.cli.terminal import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    importing,
    print_json,
    print_table,
    say,
)
from dicomnode.errors import UsageError

_LARGEST_ID = 2**63 - 1
JobId = Annotated[int, typer.Argument(min=1, max=_LARGEST_ID, help="As `dicomnode jobs` lists it.")]

Version = Annotated[
    str | None,
    typer.Option(help="Act only if the job still has this `version`, as `jobs --json` gave it."),
]


def jobs(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the node's jobs, with the reason for any that is held, refused, failed or waiting."""
    with importing():
        from dicomnode.workflow.status import list_jobs

    columns = ("id", "created", "pipeline", "state", "reason")
    _show(list_jobs(_data_dir(config)), as_json, columns, "No jobs yet.")


def audit(
    config: ConfigFile = DEFAULT_CONFIG,
    job: Annotated[
        int | None, typer.Option(min=1, max=_LARGEST_ID, help="Only the study of this job.")
    ] = None,
    study: Annotated[str | None, typer.Option(help="Only this Study Instance UID.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show who sent what, what became of it, and who acted. This lists patient IDs."""
    from dicomnode.workflow.status import list_audit

    columns = ("time", "event", "actor", "job", "patient_id", "detail")
    _show(list_audit(_data_dir(config), job, study), as_json, columns, "Nothing is recorded.")


def export(
    since: Annotated[str | None, typer.Option(help="The first day, as YYYY-MM-DD.")] = None,
    until: Annotated[str | None, typer.Option(help="The last day.")] = None,
    by: Annotated[
        Literal["received", "study"], typer.Option(help="The day of arrival, or the study's date.")
    ] = "received",
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Print the measurements of the results that stand, as CSV. This lists patient IDs."""
    import psutil

    from dicomnode.workflow.browsing import Wanted
    from dicomnode.workflow.export import measurements_csv
    from dicomnode.workflow.fetch.study_list import day_of
    from dicomnode.workflow.ledger import existing_ledger

    first, last = (None if typed is None else day_of(typed) for typed in (since, until))
    with existing_ledger(_data_dir(config)) as ledger:
        if ledger is None:
            raise UsageError("There are no results: the node has not run yet.")
        wanted = Wanted(since=first, until=last, by=by)
        sys.stdout.buffer.writelines(measurements_csv(ledger, wanted, psutil.Process().username()))


def retry(job: JobId, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Send a job's results again, with the same UIDs; or run it again if it gave none."""
    from dicomnode.workflow import actions

    _act(config, job, as_json, actions.retry)


def release(
    job: JobId,
    config: ConfigFile = DEFAULT_CONFIG,
    keep: Annotated[
        Literal["first", "last"],
        typer.Option(help="Which version counts, of images that came twice with other content."),
    ] = "last",
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Send a result that waits for review, or run a job that is held."""
    from dicomnode.workflow import actions

    _act(config, job, as_json, lambda row, actor: actions.release(row, actor, keep, version))


def drop(
    job: JobId,
    findings: Annotated[list[int], typer.Argument(help="Their ids in the job's result.json.")],
    config: ConfigFile = DEFAULT_CONFIG,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Leave false findings out of a held result. A new job takes its place, and is held too."""
    from dicomnode.workflow import revising

    folder = _data_dir(config)
    _act(config, job, as_json, lambda r, actor: revising.drop(r, actor, folder, findings, version))


def withdraw(job: JobId, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """End a job: nothing more is sent, and peers are asked to reject what they have."""
    from dicomnode.workflow import actions

    _act(config, job, as_json, actions.withdraw)


def _data_dir(config: Path) -> Path:
    from dicomnode.config.loading import data_dir_of

    return data_dir_of(config)


def _show(
    rows: Sequence[Mapping[str, Any]], as_json: bool, columns: Sequence[str], if_none: str
) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        print_table([{key: row[key] for key in columns} for row in rows])
    else:
        say(if_none)


def _act(config: Path, job_id: int, as_json: bool, action: Callable[[Any, str], Any]) -> None:
    import psutil

    from dicomnode.workflow.actions import act
    from dicomnode.workflow.disk import is_in_use
    from dicomnode.workflow.ledger import existing_ledger

    data_dir = _data_dir(config)
    with existing_ledger(data_dir) as ledger:
        if ledger is None:
            raise UsageError(f"There is no job {job_id}: the node has not run yet.")
        job = act(ledger, job_id, lambda row: action(row, psutil.Process().username()))
    if as_json:
        print_json(job)
        return
    say(f"Job {job['id']} is {job['state']}. {job['reason'] or ''}".strip())
    if not is_in_use(data_dir):
        say("The node is not running. It will carry on from here when it starts.")
