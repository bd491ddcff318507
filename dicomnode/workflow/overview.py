"""How the node is doing, with no patient in it."""

import shutil
import time
from typing import Any, get_args

from sqlalchemy import Integer, cast, func, select
from sqlalchemy.orm import Session

from dicomnode.config import Config, Peer
from dicomnode.logs import timestamp
from dicomnode.workflow.alerts import ALERTS
from dicomnode.workflow.browsing import State
from dicomnode.workflow.disk import has_room, is_in_use
from dicomnode.workflow.facts import CONFIGURATION, PIPELINES, fact
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import OWED, AuditRow, JobRow, OutboxRow
from dicomnode.workflow.watching import is_disk_low

_HOURS = 24
_COUNTED = ("analysed", "delivered", "failed")


def health(ledger: Ledger) -> str:
    """`ok`, or what keeps the node from taking images."""
    with ledger.reading() as session:
        fact(session, CONFIGURATION)
    if not is_in_use(ledger.data_dir):
        return "stopped"
    return "ok" if has_room(ledger.data_dir) else "disk full"


def overview(config: Config, ledger: Ledger) -> dict[str, Any]:
    """Peers, the queue, throughput, and the disk."""
    disk = shutil.disk_usage(ledger.data_dir)
    with ledger.reading() as session:
        counts = session.execute(select(JobRow.state, func.count()).group_by(JobRow.state)).all()
        return {
            "time": timestamp(time.time()),
            "jobs": dict.fromkeys(get_args(State), 0) | dict(counts),
            "hours": _hours(session),
            "peers": _peers(session, config),
            "disk": {
                "free_bytes": disk.free,
                "total_bytes": disk.total,
                "is_low": is_disk_low(config),
            },
            "configuration_problem": fact(session, CONFIGURATION).get("problem"),
            "broken_pipelines": fact(session, PIPELINES).get("broken", []),
            "webhook_problem": fact(session, ALERTS).get("problem"),
        }


def event_totals(ledger: Ledger) -> dict[str, int]:
    """How often jobs have ever been analysed, delivered and failed."""
    query = select(AuditRow.event, func.count()).where(AuditRow.event.in_(_COUNTED))
    with ledger.reading() as session:
        counts = session.execute(query.group_by(AuditRow.event)).all()
    return dict.fromkeys(_COUNTED, 0) | dict(counts)


def _hours(session: Session) -> list[dict[str, Any]]:
    """The last day, this hour included."""
    start = (time.time() // 3600 - _HOURS + 1) * 3600
    hour = cast((AuditRow.at - start) / 3600, Integer)
    query = select(hour, AuditRow.event, func.count()).group_by(hour, AuditRow.event)
    rows = session.execute(query.where(AuditRow.event.in_(_COUNTED), AuditRow.at >= start))
    counts = {(number, event): count for number, event, count in rows}
    return [
        {"start": timestamp(start + 3600 * n), **{e: counts.get((n, e), 0) for e in _COUNTED}}
        for n in range(_HOURS)
    ]


def _peers(session: Session, config: Config) -> list[dict[str, Any]]:
    owed = select(OutboxRow.peer, func.count()).join(JobRow).group_by(OutboxRow.peer)
    counts = dict(
        session.execute(owed.where(OutboxRow.state.in_(OWED), JobRow.state != "held")).all()
    )
    peers = []
    for name, peer in config.peers.items():
        known = fact(session, f"peer {name}") if peer.can_be_called else {}
        if isinstance(peer, Peer):
            address = f"{peer.ae_title} at {peer.host}{f':{peer.port}' if peer.port else ''}"
        peers.append(
            {
                "name": name,
                "address": address if isinstance(peer, Peer) else peer.url,
                "can_be_called": peer.can_be_called,
                "answers": not known["problem"] if known else None,
                "checked": known.get("at") and timestamp(known["at"]),
                "problem": known.get("problem"),
                "down_since": known.get("down_since") and timestamp(known["down_since"]),
                "objects_owed": counts.get(name, 0),
            }
        )
    return peers
