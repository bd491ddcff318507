"""The running node: its parts, started and stopped in order."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DatabaseError

from dicomnode.config import Config, Peer, parse_config, read_config
from dicomnode.imaging.samples import check_codecs
from dicomnode.network.entity import Entity
from dicomnode.network.listener import Listener, ports_of
from dicomnode.network.remotes import archive_of
from dicomnode.network.services import Services
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.pool import open_workers
from dicomnode.workflow.alerts import Alerter
from dicomnode.workflow.bringing import Bringer
from dicomnode.workflow.catalogue import LedgerCatalogue
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.committing import Committer
from dicomnode.workflow.confirming import Confirmer
from dicomnode.workflow.delivery import Courier, flag_unknown_peers
from dicomnode.workflow.disk import check_hard_links, only_node_in
from dicomnode.workflow.execution import Executor, requeue_interrupted
from dicomnode.workflow.intake import Intake
from dicomnode.workflow.ledger import Ledger, explained
from dicomnode.workflow.polling import Poller
from dicomnode.workflow.promising import Promiser
from dicomnode.workflow.reloading import Reloader, check_peers
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.retraction import Retractor
from dicomnode.workflow.routing import Router
from dicomnode.workflow.scheduling import Planner, Timekeeper
from dicomnode.workflow.seeking import Seeker
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.timetable import Duties, Sweep, Timetable
from dicomnode.workflow.upgrading import adopt_versions, follow_pipelines
from dicomnode.workflow.watching import watches

log = logging.getLogger(__name__)
_SWEEP_SECONDS, _CALM_SECONDS, _TIDY_SECONDS = 0.25, 1, 600


@contextmanager
def running_node(file: Path) -> Iterator[Config]:
    """The node runs for the length of the block. Gives the configuration with which it started."""
    config, stopping = parse_config(text := read_config(file), file), threading.Event()
    node = config.node
    with ExitStack() as parts:
        router = _router_for(config, file, {})
        check_peers(config, file)
        parts.enter_context(only_node_in(node.data_dir, file))
        check_hard_links(node.data_dir)
        ledger = Ledger(node.data_dir)
        parts.callback(ledger.close)
        workers = parts.enter_context(open_workers(config.workers, router.pipelines))
        executors = [Executor(ledger, worker, stopping) for worker in workers]
        check_codecs()
        with explained(node.data_dir):
            ledger.migrate()
            requeue_interrupted(ledger)
            adopt_versions(ledger, router)
            running = _Node(config, ledger, executors, stopping)
            parts.callback(running.close)
            running.start(config, router, file, text)
        ports = " and by TLS on ".join(map(str, ports_of(config).values()))
        log.info("%s is listening on %s:%s.", node.ae_title, node.host, ports)
        yield config
    log.info("%s has stopped.", node.ae_title)


def _router_for(config: Config, file: Path, known: dict[str, Declaration]) -> Router:
    router = Router(config.routes, file, known, carries_on=True)
    router.prove_site_models()
    return router


class _Node:
    """The parts that outlast a change of configuration, and the sweeps that follow one."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        executors: Sequence[Executor],
        stopping: threading.Event,
    ) -> None:
        self._ledger, self._executors, self._stopping = ledger, executors, stopping
        self._spool, self._claims = Spool(ledger, config.node.ae_title), Claims(config.node)
        self._entity = Entity(config.node.ae_title, config.tls)
        self._collector = Collector(ledger, self._spool, self._claims, self._notice)
        self._turns = defaultdict[str, threading.Lock](threading.Lock)
        self._listener = Listener(config, self._services(config))
        self._started_at, self._changing = time.time(), threading.Lock()
        self._timetable = Timetable(stopping)

    def start(self, config: Config, router: Router, file: Path, text: str) -> None:
        """Begin the sweeps. `text` is what `config` was read from."""

        def reload(changed: Config) -> None:
            self._follow(changed, _router_for(changed, file, router.known))

        self._reloader = Reloader(self._ledger, file, text, reload)
        self._follow(config, router)

    def close(self) -> None:
        """End every transfer, and wait for the sweeps."""
        with self._changing:
            self._stopping.set()
        self._listener.close()
        self._entity.close()
        self._timetable.close()
        with suppress(DatabaseError, OSError):  # or else the next start does it
            self._spool.sweep()

    def _notice(self, series_uid: str) -> None:
        for executor in self._executors:
            executor.notice(series_uid)

    def _services(self, config: Config) -> Services:
        return Services(
            lambda title: Intake(self._spool, title, self._notice, self._claims),
            LedgerCatalogue(self._ledger),
            Promiser(config, self._ledger, self._entity),
        )

    def _follow(self, config: Config, router: Router) -> None:
        with self._changing:
            if self._stopping.is_set():
                return
            self._listener.reconfigure(config, self._services(config))
            self._entity.tls = config.tls
            flag_unknown_peers(self._ledger, config.destinations)
            follow_pipelines(self._ledger, router)
            sweeps = {**self._job_sweeps(config, router), **self._deliveries(config)}
            self._timetable.follow(
                {
                    **{name: (sweep, _SWEEP_SECONDS) for name, sweep in sweeps.items()},
                    **self._calm_duties(config),
                    **self._polls(config, router),
                }
            )

    def _job_sweeps(self, config: Config, router: Router) -> dict[str, Sweep]:
        node, ledger, spool, peers = config.node, self._ledger, self._spool, config.destinations
        archives = {name: archive_of(self._entity, p) for name, p in peers.items() if p.confirm}
        confirmer = Confirmer(node, archives, ledger, spool, router, self._collector)
        seeker = Seeker(config, ledger, spool, router, self._entity, self._claims)
        return {
            "Planner": Planner(node, ledger, spool, router).sweep,
            "Seeker of arrivals": seeker.sweep_arrivals,
            "Seeker at peers": seeker.sweep_searches,
            "Timekeeper": Timekeeper(node, ledger, spool, confirmer, self._started_at).sweep,
            "Retractor": Retractor(ledger, peers).sweep,
            "Janitor": Janitor(config, ledger, spool).sweep,
            "Promiser": Promiser(config, ledger, self._entity).sweep,
            **({"Confirmer": confirmer.sweep} if archives else {}),
            **{f"Executor {n}": executor.sweep for n, executor in enumerate(self._executors)},
        }

    def _deliveries(self, config: Config) -> dict[str, Sweep]:
        sweeps: dict[str, Sweep] = {}
        for name, peer in config.destinations.items():
            sweeps[f"Courier {name}"] = Courier(self._ledger, self._entity, name, peer).sweep
            if isinstance(peer, Peer) and peer.commit:
                committer = Committer(self._ledger, self._entity, name, peer)
                sweeps[f"Committer {name}"] = committer.sweep
        return sweeps

    def _calm_duties(self, config: Config) -> Duties:
        ledger, entity = self._ledger, self._entity
        return {
            "Reloader": (self._reloader.sweep, _CALM_SECONDS),
            "Spool": (self._spool.sweep, _CALM_SECONDS),
            "Collector": (self._collector.sweep, _TIDY_SECONDS),
            "Bringer": (Bringer(config, ledger, entity, self._claims).sweep, _CALM_SECONDS),
            "Alerter": (Alerter(config, ledger).sweep, _CALM_SECONDS),
            **(watches(config, ledger, entity) if config.web or config.webhook else {}),
        }

    def _polls(self, config: Config, router: Router) -> Duties:
        duties = {}
        for number, poll in enumerate(config.polls):
            archive, turn = (
                archive_of(self._entity, config.peers[poll.peer]),
                self._turns[poll.peer],
            )
            poller = Poller(poll, archive, self._ledger, router, self._collector, turn)
            duties[f"Poller {number}"] = (poller.sweep, poll.every_seconds)
        return duties
