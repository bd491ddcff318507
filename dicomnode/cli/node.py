"""`dicomnode serve`, `route` and `check`"""

import os
import signal
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.terminal import (
    DEFAULT_CONFIG,
    WRONG_USAGE,
    AsJson,
    ConfigFile,
    Paths,
    print_json,
    say,
    watched,
)


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Receive images, analyse them by the configured routes and send the results on."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    from dicomnode.logs import start_node_log
    from dicomnode.web.process import running_console
    from dicomnode.workflow.node import running_node

    os.umask(0o077)
    start_node_log()
    with running_node(config) as settings, running_console(settings, config, say):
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
    router = Router(settings.routes, config, carries_on=True)
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        found = find(paths, Path(scratch), watched)
    for image in found.images:
        image.received.update(CallingAETitle=calling, CalledAETitle=settings.node.ae_title)
    stacks = stacks_of(found.images)
    verdicts = router.verdicts(stacks, router.plans(stacks))
    if as_json:
        print_json(verdicts)
        return
    for series in verdicts:
        say(f"{series['title']}, {series['series_uid']}")
        for one in series["routes"]:
            left = "" if one["taken"] else "Not taken. "
            say(f"  route {one['route']} ({one['pipeline']}): {left}{one['reason']}")
    if not (stacks and settings.routes):
        say(f"{config} has no routes." if stacks else "No DICOM images were found.")
    for name, reason in found.skipped:
        say(f"Skipped {name}: it {reason}.")


def check(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Test the configuration, codecs, models and each peer, and say what to fix."""
    from dicomnode.config import load_config
    from dicomnode.workflow.checks import run_checks

    checks = []
    for one in run_checks(load_config(config), config):
        checks.append(one)
        if not as_json:
            say(f"{'ok ' if one.ok else 'FIX'} {one.subject}: {one.detail}")
    if as_json:
        print_json([asdict(one) for one in checks])
    raise typer.Exit(0 if all(one.ok for one in checks) else WRONG_USAGE)
