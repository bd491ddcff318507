"""Watches the resident memory of a process and all that it has started."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

import psutil

_EVERY_SECONDS = 0.1


@contextmanager
def peaks_gb(pid: int, group_of: Callable[[int], Hashable] = lambda _: "all") -> Iterator[Counter]:
    """The highest sum seen in each group, which `group_of` names from a process's id."""
    root, peaks, done = psutil.Process(pid), Counter(), threading.Event()

    def watch() -> None:
        while not done.wait(_EVERY_SECONDS):
            now = Counter()
            with suppress(psutil.NoSuchProcess):
                for process in (root, *root.children(recursive=True)):
                    now[group_of(process.pid)] += process.memory_info().rss / 2**30
            peaks.update(now - peaks)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
