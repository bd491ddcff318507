"""`dicomnode scheduler` and `worker`"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.terminal import DEFAULT_CONFIG, ConfigFile
from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.config.workers import Workers


def scheduler(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Hand a cluster's jobs to its workers."""
    settings = _start(config)
    from dicomnode.worker.cluster.servers import schedule, until_signalled

    until_signalled(lambda: schedule(settings))


def worker(
    config: ConfigFile = DEFAULT_CONFIG,
    gpu: Annotated[bool, typer.Option("--gpu", help="Also take workers.gpu_pipelines.")] = False,
) -> None:
    """Run a cluster's jobs, one at a time."""
    settings = _start(config)
    from dicomnode.worker.cluster.servers import until_signalled, work

    until_signalled(lambda: work(settings, gpu))


def _start(config: Path) -> Workers:
    from dicomnode.config import load_config
    from dicomnode.logs import start_node_log
    from dicomnode.worker.pool import need_dask

    settings = load_config(config).workers
    if not settings.scheduler:
        raise UsageError(f"{config}: workers.scheduler: Add the scheduler's address.")
    need_dask()
    os.umask(0o077)
    start_node_log()
    return settings
