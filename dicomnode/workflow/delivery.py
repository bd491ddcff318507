"""Empties the outbox, trying again for as long as a peer is away."""

import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import bindparam, or_, select, update
from sqlalchemy.orm import Session

from dicomnode.config import Peer, WebPeer
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import deliver
from dicomnode.network.sender import Answer
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.outbox import is_intact, is_wanted
from dicomnode.workflow.states import audit, settle
from dicomnode.workflow.tables import IN_CONFLICT, NOTE, JobRow, OutboxRow, StudyRow

log = logging.getLogger(__name__)
_LONGEST_PAUSE_SECONDS = 30
_MAY_LEAVE = JobRow.state.in_(["sending", "refused"]) & StudyRow.planned & ~IN_CONFLICT
_DUE = (
    select(OutboxRow)
    .filter_by(peer=bindparam("peer"), state="pending")
    .join(JobRow)
    .join(StudyRow)
    .where(or_(_MAY_LEAVE, OutboxRow.kind == NOTE), OutboxRow.next_try_at <= bindparam("now"))
    .order_by(JobRow.urgent.desc(), OutboxRow.id)
)
_NEXT = _DUE.limit(1)


def flag_unknown_peers(ledger: Ledger, known: Mapping[str, Peer | WebPeer]) -> None:
    """At start-up: say why results wait for a peer that the configuration has lost."""
    committing = [name for name, peer in known.items() if isinstance(peer, Peer) and peer.commit]
    with ledger.transaction() as session:
        # A peer that is no longer asked to commit is sent its objects once more, and that is all.
        unasked = OutboxRow.state == "committing", OutboxRow.peer.not_in(committing)
        session.execute(update(OutboxRow).where(*unasked).values(state="pending", next_try_at=0))
        lost = (
            select(OutboxRow).filter_by(state="pending").where(OutboxRow.peer.not_in(list(known)))
        )
        for item in session.scalars(lost).all():
            item.note = "is not in the configuration with a port; add it again"
            settle(item.job)


class Courier:
    """Delivers to one peer, so that a dead one holds up no other."""

    def __init__(self, ledger: Ledger, entity: Entity, name: str, peer: Peer | WebPeer) -> None:
        self._ledger, self._name, self._peer = ledger, name, peer
        self._entity = entity

    def sweep(self) -> bool:
        """Send one job's objects, urgent jobs first. True if the peer may be ready for more."""
        if not (ids := self._next()):
            return False
        for path in [path for path in ids if not is_intact(path)]:
            gone = f"can't be sent {path.name}, which is damaged or gone from the data folder"
            self._record(ids.pop(path), Answer("never", gone), was_offered=False)
        answer = None
        answers = deliver(self._entity, self._peer, list(ids), lambda path: self._offer(ids[path]))
        for answer, item_id in zip(answers, ids.values(), strict=False):
            self._record(item_id, answer)
        return answer is not None and answer.verdict in ("stored", "never")

    def _next(self) -> dict[Path, int]:
        due = {"peer": self._name, "now": time.time()}
        with self._ledger.transaction() as session:
            first = session.scalars(_NEXT, due).first()
            if first is None:
                return {}
            items = session.scalars(_DUE.where(OutboxRow.job_id == first.job_id), due).all()
            for item in items:
                if not is_wanted(item, self._peer):
                    item.state, item.note = "dropped", None
            settle(first.job)
            return {self._ledger.data_dir / i.file: i.id for i in items if i.state == "pending"}

    def _offer(self, item_id: int) -> bool:
        """Note that an object is about to leave, unless its job was ended meanwhile."""
        with self._ledger.transaction() as session:
            item = session.get_one(OutboxRow, item_id)
            may_leave = item.state == "pending" and not self._entity.is_closed
            item.offers += may_leave
            return may_leave

    def _record(self, item_id: int, answer: Answer, was_offered: bool = True) -> None:
        with self._ledger.transaction() as session:
            item = session.get_one(OutboxRow, item_id)
            is_news, item.note = item.note != answer.note, answer.note
            item.attempts += 1
            if answer.verdict in ("later", "away"):
                self._put_off(session, item, whole_peer=answer.verdict == "away")
            elif answer.verdict == "never":
                item.state, item.offers = "failed", item.offers - was_offered
            else:
                self._arrived(item)
            if answer.note and is_news:
                fields = {"job": item.job_id, "peer": self._name}
                log.warning("Job %d: %s %s.", *fields.values(), answer.note, extra=fields)
            settle(item.job)

    def _arrived(self, item: OutboxRow) -> None:
        commits = isinstance(self._peer, Peer) and self._peer.commit and item.kind != NOTE
        item.state = "committing" if commits and item.state == "pending" else "stored"
        item.transaction_uid, item.next_try_at = None, 0.0
        audit(item.job, "sent", f"{item.kind} {item.uid} to {self._name}")

    def _put_off(self, session: Session, item: OutboxRow, whole_peer: bool) -> None:
        """A job's objects wait together, as the SEG must arrive before the SR that cites it."""
        pause = min(2 ** min(item.attempts - 1, 10), _LONGEST_PAUSE_SECONDS)
        next_try_at = time.time() + pause
        others = _DUE if whole_peer else _DUE.where(OutboxRow.job_id == item.job_id)
        waiting = session.scalars(others, {"peer": self._name, "now": math.inf}).all()
        for other in waiting:
            other.next_try_at, other.note = next_try_at, item.note
        for job in {other.job for other in waiting}:
            settle(job)
