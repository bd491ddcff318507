"""A warm worker process, with limits on time and memory."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from dicomnode.children import end_with_parent, ending_of
from dicomnode.errors import UsageError
from dicomnode.logs import start_node_log, trace_of
from dicomnode.quiet import silence_libraries
from dicomnode.worker.interface import Cancelled, Failure, Flag
from dicomnode.worker.job import Job

_POLL_SECONDS = 0.1
_WARM_UP_SECONDS = 300
_STARTED, _CANCEL = "started", "cancel"


class LocalWorker:
    """Runs one job at a time. A process that hangs, crashes or swells is replaced."""

    def __init__(
        self, pipelines: Sequence[str], timeout_seconds: float, memory_gb: float, niceness: int = 0
    ) -> None:
        self._pipelines, self._niceness = pipelines, niceness
        self._timeout_seconds, self._memory_gb = timeout_seconds, memory_gb
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, self._pipelines, self._niceness)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def is_available(self) -> bool:
        """Always, since a process that has died is replaced."""
        return True

    def run(self, folder: Path, cancel: Flag, stopping: Flag) -> Failure | None:
        """Wait for the job in a folder. Raises `Cancelled` once either flag has taken effect."""
        if not self._process.is_alive():
            self._restart()
        self._has_begun, whose = False, f"The pipeline {Job.read(folder).pipeline!r}"
        try:
            self._pipe.send((folder, whose))
            reason = self._answer(cancel, stopping)
        except (EOFError, OSError, psutil.NoSuchProcess):
            if stopping.is_set():
                raise Cancelled from None
            self._process.join(1)
            ending = ending_of(self._process.exitcode)
            reason = f"its process died ({ending}). Check the pipeline, and the machine's memory."
        if not isinstance(reason, str):
            return reason
        # One pipeline that no longer imports must not cost the jobs of the others.
        was_warming_up = bool(self._pipelines) and not self._has_begun
        self._pipelines = () if was_warming_up else self._pipelines
        self._restart()
        if was_warming_up:
            return self.run(folder, cancel, stopping)
        return Failure(f"{whose} gave no result: {reason}")

    def _answer(self, cancel: Flag, stopping: Flag) -> Failure | str | None:
        """Text says which limit was passed."""
        deadline, told = time.monotonic() + _WARM_UP_SECONDS, False
        while True:
            if self._pipe.poll(_POLL_SECONDS):
                answer: Failure | Cancelled | str | None = self._pipe.recv()
                if isinstance(answer, Cancelled):
                    raise answer
                if not isinstance(answer, str):
                    return answer
                deadline, self._has_begun = time.monotonic() + self._timeout_seconds, True
            if stopping.is_set():
                raise Cancelled
            if cancel.is_set() and not told:
                self._pipe.send(_CANCEL)
                told = True
            if reason := self._past_limit(deadline):
                return reason

    def _past_limit(self, deadline: float) -> str | None:
        if time.monotonic() > deadline:
            return f"it took more than {self._timeout_seconds:g} s (workers.timeout_seconds)."
        if psutil.Process(self._process.pid).memory_info().rss > self._memory_gb * 2**30:
            return f"it took more than {self._memory_gb:g} GB of memory (workers.memory_gb)."
        return None

    def _restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        """End the process, and any that a pipeline started."""
        started = []
        if self._process.is_alive():
            started = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection, pipelines: Sequence[str], niceness: int) -> None:
    os.nice(niceness)
    # A signal to the whole process group must not fail a job: the node decides when this ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    silence_libraries()
    start_node_log()
    from dicomnode.imaging.tags import forget_values
    from dicomnode.worker.discovery import load_pipeline
    from dicomnode.worker.runner import run_job

    for name in pipelines:
        with contextlib.suppress(UsageError):  # its own jobs will say so
            load_pipeline(name)

    def step(_: str) -> None:
        if pipe.poll():
            raise Cancelled

    while True:
        try:
            order = pipe.recv()
        except EOFError:
            return
        if order == _CANCEL:
            continue
        folder, whose = order
        pipe.send(_STARTED)
        try:
            run_job(folder, step)
            pipe.send(None)
        except Cancelled as cancelled:
            pipe.send(cancelled)
        except UsageError as error:
            pipe.send(Failure(str(error)))
        except Exception as error:  # the process boundary
            with contextlib.suppress(OSError):  # the fault may be a full disk
                (folder / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")
            reason = f"{whose} raised {type(error).__name__}. See the job's error.txt."
            pipe.send(Failure(reason, trace_of(error)))
        forget_values()
