"""What runs on a Dask worker. The job itself runs in a warm child, with a local worker's limits."""

import asyncio
import functools
import multiprocessing
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from distributed import Status, Worker, get_worker

from dicomnode import __version__
from dicomnode.worker.cluster.parcels import pack, unpack
from dicomnode.worker.discovery import Declaration, declare_apart
from dicomnode.worker.interface import Cancelled, Failure
from dicomnode.worker.job import Job
from dicomnode.worker.local import LocalWorker

Stamp = frozenset[str]
leaving = threading.Event()
"""Set as this process stops."""
_turn = threading.Lock()


def stamp(work: Declaration | Job) -> Stamp:
    """What a worker must have. A site's models travel with the job, and a revision runs none."""
    is_revision = isinstance(work, Job) and work.revision
    own = () if is_revision else work.models.keys() - work.site_models.keys()
    models = (f"model {name} {work.models[name]}" for name in own)
    return frozenset([f"dicomnode {__version__}", f"pipeline {work.version}", *models])


async def stamp_of(pipeline: str) -> Stamp:
    """That of a pipeline as it is installed here; empty if it is not."""
    multiprocessing.current_process().daemon = False  # or one under a nanny may have no child
    return await asyncio.to_thread(_installed_stamp, pipeline)


@functools.cache
def _installed_stamp(pipeline: str) -> Stamp:
    found = declare_apart([pipeline])[pipeline]
    return stamp(found) if isinstance(found, Declaration) else Stamp()


@functools.cache
def _child(worker_id: str, timeout_seconds: float, memory_gb: float) -> LocalWorker:
    """A child dies with the thread that started it, so a worker that rejoins needs its own."""
    return LocalWorker([], timeout_seconds, memory_gb)


@dataclass(frozen=True)
class _Unwanted:
    """Dask can't interrupt a task, but marks one that nobody waits for."""

    worker: Worker
    key: str

    def is_set(self) -> bool:
        task = self.worker.state.tasks.get(self.key)
        is_closing = self.worker.status in (Status.closing, Status.closed)
        return is_closing or task is None or task.state == "cancelled"


def run_parcel(
    parcel: bytes, key: str, timeout_seconds: float, memory_gb: float
) -> tuple[bytes, Failure | None] | None:
    """What the job added to its folder, and any fault; or None if it was stopped."""
    worker = get_worker()
    # Dask deletes a killed worker's local directory when the next one starts.
    with _turn, tempfile.TemporaryDirectory(prefix="job-", dir=worker.local_directory) as name:
        unpack(parcel, Path(name))
        child = _child(worker.id, timeout_seconds, memory_gb)
        try:
            failure = child.run(Path(name), _Unwanted(worker, key), leaving)
        except Cancelled:
            if leaving.is_set():
                child.close()
            return None
        return pack(Path(name), but="input"), failure
