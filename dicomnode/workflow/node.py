"""The running node: its parts, started and stopped in order."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from dicomnode.config import Config, Peer, WebPeer
from dicomnode.errors import UsageError
from dicomnode.imaging.samples import check_codecs
from dicomnode.logs import log_fault
from dicomnode.network.entity import Entity
from dicomnode.network.listener import Listener, ports_of
from dicomnode.network.remotes import archive_of
from dicomnode.network.services import Services
from dicomnode.worker.local import LocalWorker
from dicomnode.workflow.catalogue import LedgerCatalogue
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.committing import Committer
from dicomnode.workflow.confirming import Confirmer
from dicomnode.workflow.delivery import Courier, flag_unknown_peers
from dicomnode.workflow.disk import only_node_in
from dicomnode.workflow.execution import Executor, requeue_interrupted
from dicomnode.workflow.intake import Intake
from dicomnode.workflow.ledger import Ledger, explained
from dicomnode.workflow.polling import Poller
from dicomnode.workflow.promising import Promiser
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.retraction import Retractor
from dicomnode.workflow.routing import Router
from dicomnode.workflow.scheduling import Planner, Timekeeper
from dicomnode.workflow.spool import Spool

log = logging.getLogger(__name__)
Sweep = Callable[[], bool | None]
"""One step of work. It is called again at once if it returns True."""
_SWEEP_SECONDS, _TIDY_SECONDS = 0.25, 600
_PAUSE_AFTER_FAULT_SECONDS = 5


def check_peers(config: Config, file: Path) -> None:
    """A node without peers could never be reached, nor one without its secret."""
    if not config.peers:
        raise UsageError(f"{file}: peers: Add a [peers.NAME] table; only listed peers may connect.")
    for peer in config.peers.values():
        if isinstance(peer, WebPeer):
            peer.secret()


@contextmanager
def running_node(config: Config, file: Path) -> Iterator[None]:
    """The node runs for the length of the block. `file` is named in errors."""
    node, stopping = config.node, threading.Event()
    with ExitStack() as parts:
        router = Router(config.routes, file)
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

        entity, claims = Entity(node.ae_title, config.tls), Claims(node)
        promiser = Promiser(config, ledger, entity)
        with explained(node.data_dir):
            collector = Collector(ledger, spool, claims, notice)
        services = Services(
            lambda title: Intake(spool, title, notice, claims), LedgerCatalogue(ledger), promiser
        )
        listener = Listener(config, services)
        archives = {n: archive_of(entity, p) for n, p in config.destinations.items() if p.confirm}
        confirmer = Confirmer(node, archives, ledger, spool, router, collector)
        sweeps: list[Sweep] = [
            Planner(node, ledger, spool, router).sweep,
            Timekeeper(node, ledger, spool, confirmer).sweep,
            Retractor(ledger, config.destinations).sweep,
            Janitor(config, ledger, spool).sweep,
            promiser.sweep,
            *([confirmer.sweep] if archives else []),
            *(executor.sweep for executor in executors),
            *_deliveries(config, ledger, entity),
        ]
        timetable = {
            **dict.fromkeys(sweeps, _SWEEP_SECONDS),
            collector.sweep: _TIDY_SECONDS,
            **_polls(config, ledger, entity, router, collector),
        }
        parts.callback(_schedule(timetable, stopping).shutdown)
        parts.callback(entity.close)
        parts.callback(listener.close)
        parts.callback(stopping.set)
        ports = " and by TLS on ".join(map(str, ports_of(config).values()))
        log.info("%s is listening on %s:%s.", node.ae_title, node.host, ports)
        yield
    log.info("%s has stopped.", node.ae_title)


def _deliveries(config: Config, ledger: Ledger, entity: Entity) -> Iterator[Sweep]:
    for name, peer in config.destinations.items():
        yield Courier(ledger, entity, name, peer).sweep
        if isinstance(peer, Peer) and peer.commit:
            yield Committer(ledger, entity, name, peer).sweep


def _polls(
    config: Config, ledger: Ledger, entity: Entity, router: Router, collector: Collector
) -> dict[Sweep, float]:
    turns, timetable = {name: threading.Lock() for name in config.peers}, dict[Sweep, float]()
    for poll in config.polls:
        archive = archive_of(entity, config.peers[poll.peer])
        poller = Poller(poll, archive, ledger, router, collector, turns[poll.peer])
        timetable[poller.sweep] = poll.every_seconds
    return timetable


def _schedule(timetable: dict[Sweep, float], stopping: threading.Event) -> BackgroundScheduler:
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
    for number, (sweep, seconds) in enumerate(timetable.items()):
        # In a shared pool, every thread's heap would come to keep what planning a study takes.
        scheduler.add_executor(ThreadPoolExecutor(1), str(number))
        scheduler.add_job(
            guarded,
            "interval",
            [sweep],
            executor=str(number),
            seconds=seconds,
            next_run_time=datetime.now(UTC),
            coalesce=True,
            misfire_grace_time=None,
        )
    scheduler.start()
    return scheduler
