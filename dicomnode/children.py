"""Child processes that never outlive the node, and whose end it survives."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from dicomnode.errors import UsageError

T = TypeVar("T")
PATIENCE_SECONDS = 60
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Lost:
    """A call that gave no answer. `how` goes on from "it"."""

    how: str


def end_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends, even by kill -9."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    if parent and parent.pid != os.getppid():
        os._exit(1)


def ending_of(exitcode: int | None) -> str:
    """How a process has ended."""
    if exitcode is not None and exitcode < 0:
        return f"{signal.strsignal(-exitcode)}, signal {-exitcode}"
    return f"exit status {exitcode}"


def each_apart(function: Callable[[Any], T], items: Sequence[Any]) -> list[T | UsageError | Lost]:
    """Call a function on each item in a child, so that what it imports stays out of this process.

    A call that hangs or crashes costs only its own answer.
    """
    answers: list[T | UsageError | Lost] = []
    while len(answers) < len(items):
        answers.extend(_until_lost(function, items[len(answers) :]))
    return answers


def _until_lost(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    # A fork saves importing everything again, but would inherit the locks of other threads.
    is_alone = threading.active_count() == 1 and "torch" not in sys.modules
    context: Any = multiprocessing.get_context("fork" if is_alone else "spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(theirs, function, items))
    child.start()
    theirs.close()
    try:
        for _ in items:
            if not ours.poll(PATIENCE_SECONDS):
                yield Lost(f"still hangs after {PATIENCE_SECONDS} s")
                return
            yield ours.recv()
    except EOFError:
        child.join(PATIENCE_SECONDS)
        yield Lost(f"crashes Python ({ending_of(child.exitcode)})")
    finally:
        child.kill()
        child.join()
        ours.close()


def _answer(pipe: Connection, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr  # the parent's may be JSON
    for item in items:
        try:
            pipe.send(function(item))
        except UsageError as error:
            pipe.send(error)
        except Exception as error:  # the process boundary
            pipe.send(Lost(f"raises {error!r}"))
