"""Keeps a connection to the scheduler, and knows what each of its workers can run."""

import asyncio
import functools
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import closing, suppress

from distributed import Client
from distributed.client import ClosedClientError
from distributed.utils import LoopRunner

from dicomnode.config.workers import Workers
from dicomnode.errors import UsageError
from dicomnode.logs import cause_of
from dicomnode.worker.cluster.settings import ANSWER_SECONDS, CONNECT_SECONDS, GPU, prepare_dask
from dicomnode.worker.cluster.tasks import Stamp, stamp, stamp_of
from dicomnode.worker.discovery import Declaration

log = logging.getLogger(__name__)
LOST = (OSError, CancelledError, asyncio.CancelledError, ClosedClientError, RuntimeError)
"""What Dask raises when the scheduler goes away."""
_LOOK_SECONDS = 0.5


@functools.cache
def _runner() -> LoopRunner:
    """One loop for all clients, since one that fails to connect leaves its own running."""
    runner = LoopRunner()
    runner.start()
    return runner


class Link:
    """One connection. A scheduler that restarts has forgotten it, and gets a new one."""

    def __init__(self, settings: Workers, timeout_seconds: float = CONNECT_SECONDS) -> None:
        self._settings, security = settings, prepare_dask(settings)
        self.client = Client(
            settings.scheduler,
            _runner().loop,
            timeout_seconds,
            set_as_default=False,
            security=security,
        )
        self.workers: dict[str, bool] = {}
        """By address, whether each has a GPU."""
        self._scheduler_id: str | None = None
        self._stamps: dict[tuple[str, str], Stamp] = {}
        self._asking = threading.Lock()

    def look(self) -> None:
        """Bring `workers` up to date, or raise one of `LOST`."""
        scheduler = self.client.scheduler
        if scheduler is None or self.client.status != "running":
            raise ConnectionError
        seen = self.client.sync(scheduler.identity, n_workers=-1, callback_timeout=ANSWER_SECONDS)
        if self._scheduler_id not in (None, seen["id"]):
            raise ConnectionError
        self._scheduler_id = seen["id"]
        self.workers = {name: GPU in one["resources"] for name, one in seen["workers"].items()}

    def able(self, pipeline: str, wanted: Stamp) -> list[str]:
        """The workers that have a pipeline in just these versions, and a GPU if it needs one."""
        needs_gpu = pipeline in self._settings.gpu_pipelines
        names = [name for name, has_gpu in self.workers.items() if has_gpu or not needs_gpu]
        with self._asking:
            if new := [name for name in names if (name, pipeline) not in self._stamps]:
                answers = self.client.run(stamp_of, pipeline, workers=new, on_error="ignore")
                self._stamps |= {(name, pipeline): one for name, one in answers.items()}
        return [name for name in names if wanted <= self._stamps.get((name, pipeline), Stamp())]

    def close(self) -> None:
        """The scheduler then drops this client's tasks."""
        self.workers = {}
        with suppress(*LOST):
            self.client.close(timeout=CONNECT_SECONDS)


def survey(settings: Workers, pipelines: Iterable[Declaration]) -> str:
    """How many workers can run each pipeline, or a `UsageError` if one has none."""
    try:
        with closing(Link(settings)) as link:
            link.look()
            counts = {p.name: len(link.able(p.name, stamp(p))) for p in pipelines}
    except LOST:
        raise UsageError(
            f"{settings.scheduler} does not answer. Check that the scheduler runs, and that each "
            "side trusts the other's certificate."
        ) from None
    if lacking := [name for name, count in counts.items() if not count]:
        raise UsageError(
            f"No worker can run {', '.join(lacking)}. Start one with this node's versions, and "
            "with --gpu for workers.gpu_pipelines."
        )
    return " ".join(f"Workers for {name}: {count}." for name, count in counts.items())


class Cluster:
    """`link` is None while the scheduler is away, which delays jobs and fails none."""

    def __init__(self, settings: Workers) -> None:
        prepare_dask(settings)
        self.settings = settings
        self.link: Link | None = None
        self._closed, self._said = threading.Event(), ""
        self._keeper = threading.Thread(target=self._keep, name="Cluster")
        self._keeper.start()

    def _keep(self) -> None:
        while not self._closed.is_set():
            try:
                self.link = self.link or Link(self.settings, timeout_seconds=3)
                self.link.look()
                count = len(self.link.workers)
                self._say(logging.INFO if count else logging.WARNING, f"has workers: {count}.")
            except LOST:
                self._say(logging.WARNING, "does not answer, or trust this certificate. Jobs wait.")
                self._drop()
            except Exception as error:  # a thread's boundary
                self._say(logging.ERROR, f"can't be used: {cause_of(error)}. Jobs wait.")
                self._drop()
            self._closed.wait(_LOOK_SECONDS)
        self._drop()

    def _say(self, level: int, news: str) -> None:
        if news != self._said:
            log.log(level, "The scheduler at %s %s", self.settings.scheduler, news)
        self._said = news

    def _drop(self) -> None:
        link, self.link = self.link, None
        if link:
            link.close()

    def close(self) -> None:
        """End the connection."""
        self._closed.set()
        self._keeper.join()
