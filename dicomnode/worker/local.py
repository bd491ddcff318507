"""A warm worker process, with limits on time and memory."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Event
from pathlib import Path

import psutil

from dicomnode.errors import UsageError
from dicomnode.quiet import silence_libraries

_POLL_SECONDS = 0.1


class Cancelled(Exception):
    """The job was stopped on request."""


@dataclass(frozen=True)
class Failure:
    """A fault. `reason` and `trace` hold no patient data: an exception's own text might."""

    reason: str
    trace: str = ""


class LocalWorker:
    """Runs one job at a time. A process that hangs, crashes or swells is replaced."""

    def __init__(self, pipelines: Sequence[str], timeout_seconds: float, memory_gb: float) -> None:
        self._pipelines, self._timeout_seconds, self._memory_gb = (
            pipelines,
            timeout_seconds,
            memory_gb,
        )
        self._context = multiprocessing.get_context("spawn")
        self._cancel = self._context.Event()
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = self._context.Pipe()
        self._process = self._context.Process(
            target=_serve, args=(theirs, self._cancel, self._pipelines), daemon=True
        )
        self._process.start()
        theirs.close()

    def run(
        self, folder: Path, cancel: threading.Event, stopping: threading.Event
    ) -> Failure | None:
        """Wait for the job in a folder. Raises `Cancelled` once either event has taken effect."""
        if not self._process.is_alive():
            self._restart()
        self._cancel.clear()
        deadline = time.monotonic() + self._timeout_seconds
        try:
            self._pipe.send(folder)
            while not self._pipe.poll(_POLL_SECONDS):
                if stopping.is_set():
                    raise Cancelled
                if cancel.is_set():
                    self._cancel.set()
                if reason := self._past_limit(deadline):
                    self._restart()
                    return Failure(reason)
            answer: Failure | Cancelled | None = self._pipe.recv()
        except (EOFError, OSError, psutil.NoSuchProcess):
            if stopping.is_set():
                raise Cancelled from None
            self._restart()
            return Failure("The worker process died. Check the machine's memory.")
        if isinstance(answer, Cancelled):
            raise answer
        return answer

    def _past_limit(self, deadline: float) -> str | None:
        if time.monotonic() > deadline:
            return f"The job took more than {self._timeout_seconds:g} s (workers.timeout_seconds)."
        if psutil.Process(self._process.pid).memory_info().rss > self._memory_gb * 2**30:
            return f"The job took more than {self._memory_gb:g} GB of memory (workers.memory_gb)."
        return None

    def _restart(self) -> None:
        self.close()
        self._cancel = self._context.Event()  # the old one's lock may have died with the process
        self._start()

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection, cancel: Event, pipelines: Sequence[str]) -> None:
    # A signal to the whole process group must not fail a job: the node decides when this ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    silence_libraries()
    from dicomnode.worker.discovery import load_pipeline
    from dicomnode.worker.runner import run_job

    for name in pipelines:
        load_pipeline(name)

    def step(_: str) -> None:
        if cancel.is_set():
            raise Cancelled

    while True:
        try:
            folder = pipe.recv()
        except EOFError:
            return
        try:
            run_job(folder, step)
            pipe.send(None)
        except Cancelled as cancelled:
            pipe.send(cancelled)
        except UsageError as error:
            pipe.send(Failure(str(error)))
        except Exception as error:  # the process boundary
            (folder / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")
            trace = "".join(traceback.format_tb(error.__traceback__))
            pipe.send(
                Failure(
                    f"The pipeline raised {type(error).__name__}. See the job's error.txt.",
                    trace,
                )
            )


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        wait([parent.sentinel])
        os._exit(1)
