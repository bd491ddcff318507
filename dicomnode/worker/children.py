"""Child processes that never outlive the node."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends, even by kill -9."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    if parent and parent.pid != os.getppid():
        os._exit(1)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a child process, so that what it imports stays out of this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), end_with_parent) as child:
        return child.submit(function, *arguments).result()
