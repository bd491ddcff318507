"""`dicomnode serve`, `route` and `jobs`"""

import signal
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from dicomnode.cli.terminal import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    Paths,
    print_json,
    print_table,
    say,
    start_logging,
    watched,
)


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Receive images, analyse them by the configured routes and send the results on."""
    from dicomnode.config import load_config
    from dicomnode.workflow.node import running_node

    settings, stop = load_config(config), threading.Event()
    start_logging()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with running_node(settings, config):
        stop.wait()


def route(
    paths: Paths,
    config: ConfigFile = DEFAULT_CONFIG,
    calling: Annotated[str, typer.Option(help="The AE title that would send the files.")] = "",
    as_json: AsJson = False,
) -> None:
    """Say for each series which route would take it, or which condition fails."""
    from dicomnode.config import load_config
    from dicomnode.imaging.files import find
    from dicomnode.imaging.series import stacks_of
    from dicomnode.workflow.routing import Router

    settings = load_config(config)
    router = Router(settings, config)
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        found = find(paths, Path(scratch), watched)
    for image in found.images:
        image.received.update(CallingAETitle=calling, CalledAETitle=settings.node.ae_title)
    stacks = stacks_of(found.images)
    verdicts: dict[Any, list[dict[str, Any]]] = {stack: [] for stack in stacks}
    for plan in router.plans(stacks):
        for stack, verdict in plan.verdicts.items():
            refusal = plan.job.refusal if plan.job and stack in plan.taken else None
            verdicts[stack].append(
                {
                    "route": next(
                        n for n, r in enumerate(settings.routes, start=1) if r is plan.route
                    ),
                    "pipeline": plan.route.pipeline,
                    "taken": stack in plan.taken and not refusal,
                    "reason": refusal.removeprefix(f"{stack.title}: ") if refusal else verdict,
                }
            )
    if as_json:
        print_json(
            [{"series_uid": s.series_uid, "title": s.title, "routes": verdicts[s]} for s in stacks]
        )
        return
    for stack in stacks:
        say(f"{stack.title}, {stack.series_uid}")
        for one in verdicts[stack]:
            left = "" if one["taken"] else "Not taken. "
            say(f"  route {one['route']} ({one['pipeline']}): {left}{one['reason']}")
    if not (stacks and settings.routes):
        say(f"{config} has no routes." if stacks else "No DICOM images were found.")
    for name, reason in found.skipped:
        say(f"Skipped {name}: it {reason}.")


def jobs(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the node's jobs, with the reason for any that is refused, failed or waiting."""
    from dicomnode.config import load_config
    from dicomnode.workflow.ledger import list_jobs

    rows = list_jobs(load_config(config).node.data_dir)
    if as_json:
        print_json(rows)
    elif rows:
        print_table(
            [
                {key: row[key] for key in ("id", "created", "pipeline", "state", "reason")}
                for row in rows
            ]
        )
    else:
        say("No jobs yet.")
