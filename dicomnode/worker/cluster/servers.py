"""The scheduler and a worker, each as a process of its own."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from distributed import Scheduler, Worker

from dicomnode.config.workers import Workers
from dicomnode.errors import UsageError
from dicomnode.logs import cause_of
from dicomnode.worker.cluster.settings import CONNECT_SECONDS, GPU, prepare_dask
from dicomnode.worker.cluster.tasks import leaving

log = logging.getLogger(__name__)
_NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def until_signalled(serve: Callable[[], Coroutine[None, None, None]]) -> None:
    """Run a server until SIGINT or SIGTERM."""

    async def main() -> None:
        task = asyncio.create_task(serve())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop, task)
        with suppress(asyncio.CancelledError):
            await task

    def stop(task: asyncio.Task[None]) -> None:
        leaving.set()
        task.cancel()

    asyncio.run(main())


async def schedule(settings: Workers) -> None:
    """Listen at the address that `[workers]` names."""
    security = prepare_dask(settings)
    scheduler = Scheduler(host=settings.scheduler, security=security, **_NO_DASHBOARD)
    try:
        await scheduler
    except RuntimeError as error:
        raise UsageError(
            f"workers.scheduler: Can't listen at {settings.scheduler}: "
            f"{cause_of(error.__cause__ or error)}. Name a free port of this machine."
        ) from None
    async with scheduler:
        log.info("The scheduler is listening at %s.", settings.scheduler)
        await scheduler.finished()


async def work(settings: Workers, has_gpu: bool) -> None:
    """A Dask worker ends with its scheduler. This one joins the next."""
    security = prepare_dask(settings)
    while not leaving.is_set():
        worker = Worker(
            settings.scheduler,
            nthreads=1,
            memory_limit=0,  # so that nothing is spilled to disk
            resources={GPU: 1} if has_gpu else {},
            security=security,
            death_timeout=3 * CONNECT_SECONDS,
            **_NO_DASHBOARD,
        )
        try:
            async with worker:
                log.info("The worker has joined %s.", settings.scheduler)
                await worker.finished()
        except (OSError, RuntimeError):
            log.warning("%s does not answer, or trust this certificate.", settings.scheduler)
        await asyncio.sleep(1)
