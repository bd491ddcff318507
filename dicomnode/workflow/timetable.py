"""Runs each sweep at its interval, in a thread of its own."""

import logging
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from dicomnode.logs import log_fault

Sweep = Callable[[], bool | None]
"""One step of work. It is called again at once if it returns True."""
Duties = Mapping[str, tuple[Sweep, float]]
"""By name: a sweep, and the seconds between its turns."""
_PAUSE_AFTER_FAULT_SECONDS = 5


class Timetable:
    """A name keeps its thread, so a sweep ends its step before one that replaces it begins."""

    def __init__(self, stopping: threading.Event) -> None:
        # A sweep that outlasts its interval is normal.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._stopping, self._scheduler = stopping, BackgroundScheduler(timezone="UTC")
        self._duties: Duties = {}
        self._threads: set[str] = set()
        self._scheduler.start()

    def follow(self, duties: Duties) -> None:
        """From now on, these and no others."""
        before, self._duties = self._duties, duties
        for name in before.keys() - duties.keys():
            self._scheduler.remove_job(name)
        for name, (_, seconds) in duties.items():
            if name not in self._threads:
                # In a shared pool, every thread's heap would come to keep what planning takes.
                self._scheduler.add_executor(ThreadPoolExecutor(1), name)
                self._threads.add(name)
            self._scheduler.add_job(
                self._work,
                "interval",
                [name],
                id=name,
                executor=name,
                seconds=seconds,
                next_run_time=datetime.now(UTC),
                coalesce=True,
                misfire_grace_time=None,
                replace_existing=True,
            )

    def close(self) -> None:
        """Wait for the steps that are under way."""
        self._scheduler.shutdown()

    def _work(self, name: str) -> None:
        try:
            while not self._stopping.is_set() and (duty := self._duties.get(name)) and duty[0]():
                pass
        except Exception as error:  # a thread's boundary
            log_fault(name.partition(" ")[0], error)
            self._stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)
