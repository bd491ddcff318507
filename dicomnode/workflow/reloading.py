"""Takes up a changed configuration while the node runs, unless something is wrong with it."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from dicomnode.config import Config, WebPeer, parse_config, read_config
from dicomnode.errors import UsageError
from dicomnode.workflow.facts import CONFIGURATION, note
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.states import NODE
from dicomnode.workflow.tables import AuditRow

log = logging.getLogger(__name__)


def check_peers(config: Config, file: Path) -> None:
    """A node without peers could never be reached, nor one without its secret."""
    if not config.peers:
        raise UsageError(f"{file}: peers: Add a [peers.NAME] table; only listed peers may connect.")
    for peer in config.peers.values():
        if isinstance(peer, WebPeer):
            peer.secret()
    if config.webhook:
        config.webhook.target()


def _fixed_at_start(config: Config) -> dict[str, object]:
    node = config.node
    return {
        **{f"node.{key}": getattr(node, key) for key in ("ae_title", "host", "port", "data_dir")},
        "tls.port": config.tls and config.tls.port,
        "[workers]": config.workers,
        "[web]": config.web,
    }


class Reloader:
    """`apply` puts a configuration in force, or raises a `UsageError` and changes nothing."""

    def __init__(
        self, ledger: Ledger, file: Path, text: str, apply: Callable[[Config], None]
    ) -> None:
        self._ledger, self._file, self._apply = ledger, file, apply
        self._fixed = _fixed_at_start(parse_config(text, file))
        self._seen: str | None = text
        self._tried: str | None = text
        with ledger.transaction() as session:
            note(session, CONFIGURATION, text=text, since=time.time(), problem=None)

    def sweep(self) -> None:
        """Half a file may be valid too, so a text counts once it has been seen twice."""
        text, problem = None, None
        try:
            text = read_config(self._file)
        except UsageError as error:
            problem = str(error)
        is_steady, self._seen = text == self._seen, text
        if is_steady and text != self._tried:
            self._record(text, problem if text is None else self._try(text))
            self._tried = text

    def _try(self, text: str) -> str | None:
        try:
            config = parse_config(text, self._file)
            check_peers(config, self._file)
            if keys := [k for k, now in _fixed_at_start(config).items() if now != self._fixed[k]]:
                return f"{self._file}: Restart the node to change {', '.join(keys)}."
            self._apply(config)
        except UsageError as error:
            return str(error)
        return None

    def _record(self, text: str | None, problem: str | None) -> None:
        with self._ledger.transaction() as session:
            in_force = {} if problem else {"text": text, "since": time.time()}
            note(session, CONFIGURATION, problem=problem, **in_force)
            event = "configuration refused" if problem else "configuration loaded"
            session.add(AuditRow(event=event, actor=NODE, detail=problem))
        if problem:
            log.error("The configuration stays as it was. %s", problem)
        else:
            log.info("The changed configuration is in force.")
