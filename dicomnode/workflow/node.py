"""The running node: its parts, started and stopped in order."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from dicomnode.config import Config
from dicomnode.errors import UsageError
from dicomnode.imaging.samples import check_codecs
from dicomnode.logs import log_fault
from dicomnode.network.listener import Listener
from dicomnode.worker.local import LocalWorker
from dicomnode.workflow.delivery import Courier, flag_unknown_peers
from dicomnode.workflow.disk import only_node_in
from dicomnode.workflow.execution import Executor, requeue_interrupted
from dicomnode.workflow.intake import Intake
from dicomnode.workflow.ledger import Ledger, explained
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.retraction import Retractor
from dicomnode.workflow.routing import Router
from dicomnode.workflow.scheduling import Planner, Timekeeper
from dicomnode.workflow.spool import Spool

log = logging.getLogger(__name__)
Sweep = Callable[[], bool | None]
"""One step of work. It is called again at once if it returns True."""
_SWEEP_SECONDS = 0.25
_PAUSE_AFTER_FAULT_SECONDS = 5


def check_peers(config: Config, file: Path) -> None:
    """A node without peers could never be reached."""
    if not config.peers:
        raise UsageError(f"{file}: peers: Add a [peers.NAME] table; only listed peers may connect.")


@contextmanager
def running_node(config: Config, file: Path) -> Iterator[None]:
    """The node runs for the length of the block. `file` is named in errors."""
    node, stopping = config.node, threading.Event()
    with ExitStack() as parts:
        router = Router(config, file)
        check_peers(config, file)
        parts.enter_context(only_node_in(node.data_dir, file))
        executors = []
        ledger = Ledger(node.data_dir)
        parts.callback(ledger.close)
        pipelines, limits = [route.pipeline for route in config.routes], config.workers
        for _ in range(limits.count):
            worker = LocalWorker(pipelines, limits.timeout_seconds, limits.memory_gb)
            parts.callback(worker.close)
            executors.append(Executor(ledger, worker, stopping))
        check_codecs()
        with explained(node.data_dir):
            ledger.migrate()
            spool = Spool(ledger, node.ae_title)
            requeue_interrupted(ledger)
            flag_unknown_peers(ledger, config.destinations)

        def notice(series_uid: str) -> None:
            for executor in executors:
                executor.notice(series_uid)

        listener = Listener(node, config.peers.values(), lambda peer: Intake(spool, peer, notice))
        couriers = [Courier(ledger, node.ae_title, *one) for one in config.destinations.items()]
        sweeps: list[Sweep] = [
            Planner(node, ledger, spool, router).sweep,
            Timekeeper(node, ledger, spool).sweep,
            Retractor(ledger).sweep,
            Janitor(config, ledger, spool).sweep,
            *(executor.sweep for executor in executors),
            *(courier.sweep for courier in couriers),
        ]
        parts.callback(_schedule(sweeps, stopping).shutdown)
        for courier in couriers:
            parts.callback(courier.close)
        parts.callback(listener.close)
        parts.callback(stopping.set)
        log.info("%s is listening on %s:%d.", node.ae_title, node.host, node.port)
        yield
    log.info("%s has stopped.", node.ae_title)


def _schedule(sweeps: list[Sweep], stopping: threading.Event) -> BackgroundScheduler:
    def guarded(sweep: Sweep) -> None:
        try:
            while not stopping.is_set() and sweep():
                pass
        except Exception as error:  # a thread's boundary
            log_fault(sweep.__qualname__, error)
            stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)

    # A sweep that outlasts its interval is normal.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(timezone="UTC")
    for number, sweep in enumerate(sweeps):
        # In a shared pool, every thread's heap would come to keep what planning a study takes.
        scheduler.add_executor(ThreadPoolExecutor(1), str(number))
        scheduler.add_job(
            guarded,
            "interval",
            [sweep],
            executor=str(number),
            seconds=_SWEEP_SECONDS,
            coalesce=True,
            misfire_grace_time=None,
        )
    scheduler.start()
    return scheduler
