"""Keeps an eye on the peers and the disk, for the console and the webhook."""

import time
from functools import partial
from typing import Any

from dicomnode.config import Config, Webhook
from dicomnode.errors import UsageError
from dicomnode.network.calling import Unreachable
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import echo
from dicomnode.workflow.disk import free_gb, has_room
from dicomnode.workflow.facts import fact, note
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.states import NODE
from dicomnode.workflow.tables import AuditRow
from dicomnode.workflow.timetable import Duties

PEER_DOWN, DISK_LOW = "peer down", "disk low"
_EVERY_SECONDS, _DAY_SECONDS = 60, 86_400


def watches(config: Config, ledger: Ledger, entity: Entity) -> Duties:
    """A sweep for each peer, so that one that stalls hides no other, and one for the disk."""
    seconds = max(min(_EVERY_SECONDS, _patience_seconds(config)), 1)
    return {
        "Watch": (partial(_watch_disk, config, ledger), seconds),
        **{
            f"Watch {name}": (partial(_watch_peer, config, ledger, entity, name), seconds)
            for name in config.destinations
        },
    }


def echo_peer(config: Config, ledger: Ledger, entity: Entity, name: str) -> dict[str, Any]:
    """Call a peer, and give what is then known of it."""
    if fix := config.why_not_callable(name):
        raise UsageError(f"{fix}.")
    problem = None
    try:
        echo(entity, config.peers[name])
    except (Unreachable, UsageError) as error:
        problem = str(error)
    key, now = f"peer {name}", time.time()
    with ledger.transaction() as session:
        known = fact(session, key)
        since = known.get("down_since") or now
        is_overdue = bool(problem) and now - since >= _patience_seconds(config)
        if not entity.is_closed:
            if is_overdue and not known.get("is_told"):
                session.add(AuditRow(event=PEER_DOWN, actor=NODE, detail=name))
            down_since = since if problem else None
            note(session, key, at=now, problem=problem, down_since=down_since, is_told=is_overdue)
    return {"peer": name, "answers": not problem, "problem": problem}


def is_disk_low(config: Config) -> bool:
    """Whether studies are deleted early, or images refused."""
    folder = config.node.data_dir
    return free_gb(folder) < config.retention.min_free_gb or not has_room(folder)


def _patience_seconds(config: Config) -> float:
    default: float = Webhook.model_fields["peer_down_seconds"].default
    return config.webhook.peer_down_seconds if config.webhook else default


def _watch_peer(config: Config, ledger: Ledger, entity: Entity, name: str) -> None:
    echo_peer(config, ledger, entity, name)


def _watch_disk(config: Config, ledger: Ledger) -> None:
    """Once a day at most, since retention keeps a full disk hovering at its limit."""
    if is_disk_low(config):
        with ledger.transaction() as session:
            if time.time() - fact(session, DISK_LOW).get("at", 0) >= _DAY_SECONDS:
                note(session, DISK_LOW, at=time.time())
                detail = f"{free_gb(ledger.data_dir):.1f} GB"
                session.add(AuditRow(event=DISK_LOW, actor=NODE, detail=detail))
