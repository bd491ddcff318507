"""Runs tasks side by side. A result's folder appears whole, and is all that resuming needs."""

import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dicomnode.errors import UsageError
from dicomnode.worker.interface import Worker
from dicomnode.worker.job import RESULT, read_result
from dicomnode.workflow.cohort.tasks import Task
from dicomnode.workflow.disk import flush

ERRORS = "errors"
_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Ended:
    """`result` is the task's `result.json`, or a failure's status and reason."""

    task: Task
    result: dict[str, Any]
    was_done: bool = False


class Crew:
    """Results go in subfolders of `out`."""

    def __init__(self, workers: Sequence[Worker], scratch: Path, out: Path) -> None:
        self._idle, self._scratch, self._out = list(workers), scratch, out
        self._busy: dict[Future[Ended], Worker] = {}
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(len(workers))

    def close(self) -> None:
        """Give up the jobs that are running."""
        self._stopping.set()
        self._threads.shutdown()

    def work(self, tasks: Iterable[Task]) -> Iterator[Ended]:
        """Each task once, as it ends. Planning stays one task ahead of the workers."""
        seen = set()
        for task in tasks:
            if task.name in seen:
                continue
            seen.add(task.name)
            if not task.job:
                yield _failed(task, task.fault)
            elif (self._out / task.name / "result.json").exists():
                yield Ended(task, read_result(self._out / task.name), was_done=True)
            else:
                while not (worker := next((w for w in self._idle if w.is_available()), None)):
                    yield from self._collect()
                self._idle.remove(worker)
                self._busy[self._threads.submit(self._run, task, worker)] = worker
        while self._busy:
            yield from self._collect()

    def _collect(self) -> Iterator[Ended]:
        if not self._busy:
            time.sleep(_PAUSE_SECONDS)
        for future in wait(self._busy, _PAUSE_SECONDS, FIRST_COMPLETED).done:
            self._idle.append(self._busy.pop(future))
            yield future.result()

    def _run(self, task: Task, worker: Worker) -> Ended:
        assert task.job
        folder, errors = self._scratch / task.name, self._out / ERRORS / task.name
        shutil.rmtree(errors, ignore_errors=True)
        try:
            task.job.lay_out(folder)
            if failure := worker.run(folder, self._stopping, self._stopping):
                if (folder / "error.txt").exists():
                    errors.mkdir(parents=True)
                    shutil.copy(folder / "error.txt", errors)
                return _failed(task, failure.reason)
            self._publish(folder / RESULT, task.name)
        except OSError as error:
            raise UsageError(
                f"{error.filename or self._out} can't be written: {error.strerror}. Make room, "
                "and run the same command to carry on."
            ) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return Ended(task, read_result(self._out / task.name))

    def _publish(self, results: Path, name: str) -> None:
        draft = self._out / f".{name}"
        shutil.rmtree(draft, ignore_errors=True)
        shutil.move(results, draft)
        for path in (*draft.rglob("*"), draft):
            flush(path)
        draft.rename(self._out / name)


def _failed(task: Task, reason: str) -> Ended:
    return Ended(task, {"status": "failed", "reason": reason})
