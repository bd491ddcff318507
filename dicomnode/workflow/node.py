"""The running node: its parts, started and stopped in order."""

import fcntl
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from dicomnode.config import Config
from dicomnode.errors import UsageError
from dicomnode.network.listener import Listener
from dicomnode.worker.local import LocalWorker
from dicomnode.workflow.delivery import Courier, flag_unknown_peers
from dicomnode.workflow.execution import Executor, requeue_interrupted
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.routing import Router
from dicomnode.workflow.scheduling import Planner
from dicomnode.workflow.spool import Spool

log = logging.getLogger(__name__)
_SWEEP_SECONDS = 0.25
_PAUSE_AFTER_FAULT_SECONDS = 5


@contextmanager
def running_node(config: Config, file: Path) -> Iterator[None]:
    """The node runs for the length of the block. `file` is named in errors."""
    node, stopping = config.node, threading.Event()
    with ExitStack() as parts:
        router = Router(config, file)
        if not config.peers:
            raise UsageError(
                f"{file}: peers: Add a [peers.NAME] table; only listed peers may connect."
            )
        parts.enter_context(_only_node_in(node.data_dir, file))
        ledger = Ledger(node.data_dir)
        parts.callback(ledger.engine.dispose)
        ledger.migrate()
        spool = Spool(ledger)
        destinations = {name: peer for name, peer in config.peers.items() if peer.port}
        requeue_interrupted(ledger)
        flag_unknown_peers(ledger, destinations)
        executors = []
        for _ in range(config.workers.count):
            pipelines = [route.pipeline for route in config.routes]
            worker = LocalWorker(
                pipelines, config.workers.timeout_seconds, config.workers.memory_gb
            )
            parts.callback(worker.close)
            executors.append(Executor(ledger, worker, stopping))

        def store(data: bytes, calling: str, called: str) -> None:
            if image := spool.store(data, calling, called):
                for executor in executors:
                    executor.notice(image.series_uid)

        couriers = [Courier(ledger, node.ae_title, *named) for named in destinations.items()]
        sweeps = [
            Planner(node, ledger, spool, router).sweep,
            *(executor.sweep for executor in executors),
            *(courier.sweep for courier in couriers),
        ]
        parts.callback(_schedule(sweeps, stopping).shutdown)
        for courier in couriers:
            parts.callback(courier.close)
        parts.callback(stopping.set)
        parts.callback(Listener(node, config.peers.values(), store).close)
        log.info("%s is listening on %s:%d.", node.ae_title, node.host, node.port)
        yield


@contextmanager
def _only_node_in(data_dir: Path, file: Path) -> Iterator[None]:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (data_dir / "lock").open("w")
    except OSError as error:
        raise UsageError(
            f"{file}: node.data_dir: {data_dir}: {error.strerror}. Choose a folder you can write."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"Another node is using {data_dir}. Stop it, or change node.data_dir."
            ) from None
        yield


def _schedule(sweeps: list[Callable[[], None]], stopping: threading.Event) -> BackgroundScheduler:
    def guarded(sweep: Callable[[], None]) -> None:
        try:
            if not stopping.is_set():
                sweep()
        except (
            Exception
        ) as error:  # a thread's boundary; the text is left out, as it may quote a header
            trace = "".join(traceback.format_tb(error.__traceback__))
            log.error(
                "%s raised %s.\n%s",
                sweep.__qualname__,
                getattr(error, "strerror", None) or type(error).__name__,
                trace,
            )
            stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)

    logging.getLogger("apscheduler").setLevel(
        logging.ERROR
    )  # a sweep that outlasts its interval is normal
    scheduler = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(len(sweeps))}, timezone="UTC"
    )
    for sweep in sweeps:
        scheduler.add_job(
            guarded,
            "interval",
            [sweep],
            seconds=_SWEEP_SECONDS,
            coalesce=True,
            misfire_grace_time=None,
        )
    scheduler.start()
    return scheduler
