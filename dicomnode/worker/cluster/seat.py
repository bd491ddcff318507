"""Takes one job at a time to a cluster, and sees it through the loss of a worker or scheduler."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from distributed import KilledWorker

from dicomnode.logs import cause_of, trace_of
from dicomnode.worker.cluster.client import LOST, Cluster, Link
from dicomnode.worker.cluster.parcels import pack, unpack
from dicomnode.worker.cluster.settings import ANSWER_SECONDS
from dicomnode.worker.cluster.tasks import run_parcel, stamp
from dicomnode.worker.interface import Cancelled, Failure, Flag
from dicomnode.worker.job import Job

_POLL_SECONDS = 0.1
_MOST_TRIES = 5
_Answer = tuple[bytes, Failure | None]


class Seat:
    """A `Worker`. As many seats are available as the cluster has workers."""

    def __init__(self, cluster: Cluster, number: int) -> None:
        self._cluster, self._number = cluster, number

    def is_available(self) -> bool:
        """Other jobs stay in the caller's queue, where an urgent one can pass them."""
        link = self._cluster.link
        return link is not None and self._number < len(link.workers)

    def run(self, folder: Path, cancel: Flag, stopping: Flag) -> Failure | None:
        """Only one answer is ever unpacked, however often the job had to start."""

        def check() -> None:
            if cancel.is_set() or stopping.is_set():
                raise Cancelled

        job = Job.read(folder)
        for _ in range(_MOST_TRIES):
            if not (found := self._find(job, check)):
                return Failure(self._why_none(job))
            if answer := self._try(*found, pack(folder), check):
                parcel, failure = answer
                if parcel:
                    unpack(parcel, folder)
                return failure
        return Failure(f"The job lost its worker {_MOST_TRIES} times. Check their memory.")

    def _find(self, job: Job, check: Callable[[], None]) -> tuple[Link, list[str]] | None:
        """Waits for an able worker: without end if there are none at all, or else for a time."""
        patience_seconds = self._cluster.settings.timeout_seconds
        while patience_seconds > 0:
            check()
            if (link := self._cluster.link) and link.workers:
                patience_seconds -= _POLL_SECONDS
                with suppress(*LOST):
                    if able := link.able(job.pipeline, stamp(job)):
                        return link, able
            time.sleep(_POLL_SECONDS)
        return None

    def _why_none(self, job: Job) -> str:
        gpu = " with a GPU" * (job.pipeline in self._cluster.settings.gpu_pipelines)
        return (
            f"No worker{gpu} has this dicomnode, {job.pipeline} {job.version} and its models. "
            "Install the same versions everywhere, restart the workers, and retry."
        )

    def _try(
        self, link: Link, able: list[str], parcel: bytes, check: Callable[[], None]
    ) -> _Answer | None:
        """None if the job must start again."""
        key, settings, ended = f"job-{uuid.uuid4().hex}", self._cluster.settings, threading.Event()
        arguments = parcel, key, settings.timeout_seconds, settings.memory_gb
        future = None
        try:
            future = link.client.submit(run_parcel, *arguments, key=key, workers=able)
            future.add_done_callback(lambda _: ended.set())
            while not ended.wait(_POLL_SECONDS):
                check()
                if link.workers.keys().isdisjoint(able):
                    return None
            if future.status == "error" and not isinstance(
                error := future.exception(), KilledWorker
            ):
                reason = f"The worker raised {cause_of(error)}. Check its disk and installation."
                return b"", Failure(reason, trace_of(error))
            answer: _Answer | None = future.result(timeout=ANSWER_SECONDS)
        except (*LOST, KilledWorker):
            self._wait_out(link, check)
            return None
        finally:
            if future is not None:
                future.release()
        return answer

    def _wait_out(self, link: Link, check: Callable[[], None]) -> None:
        """One lost connection must not use up every try."""
        while self._cluster.link is link and link.client.status != "running":
            check()
            time.sleep(_POLL_SECONDS)
