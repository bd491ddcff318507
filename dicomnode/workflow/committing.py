"""Has an archive commit to the results that it has stored, or sends them again."""

import logging
import time
from collections.abc import Iterable

from pydicom.uid import generate_uid
from sqlalchemy import bindparam, select
from sqlalchemy.orm import aliased

from dicomnode.config import Peer
from dicomnode.network.calling import Unreachable
from dicomnode.network.commitment import Report, request_commitment
from dicomnode.network.entity import Entity
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.states import audit, settle
from dicomnode.workflow.tables import InstanceRow, OutboxRow

log = logging.getLogger(__name__)
MOST_TRIES = 3
_AWAY_SECONDS = 10
_other = aliased(OutboxRow)
_STILL_SENDING = select(_other.id).filter_by(
    job_id=OutboxRow.job_id, peer=OutboxRow.peer, state="pending"
)
_DUE = (
    select(OutboxRow)
    .filter_by(peer=bindparam("peer"), state="committing")
    .where(OutboxRow.next_try_at <= bindparam("now"), ~_STILL_SENDING.exists())
    .order_by(OutboxRow.id)
)


def take_report(ledger: Ledger, peers: Iterable[str], report: Report) -> None:
    """Only an object that the report names as safe is. One for no open request changes nothing."""
    asked = select(OutboxRow).filter_by(transaction_uid=report.transaction, state="committing")
    with ledger.transaction() as session:
        items = session.scalars(asked.where(OutboxRow.peer.in_(list(peers)))).all()
        for item in items:
            if item.uid in report.failures:
                _fail(item, f"did not commit to it (0x{report.failures[item.uid]:04X})")
            elif item.uid not in report.references:
                _fail(item, "left it out of its commitment")
            else:
                item.state, item.note, item.transaction_uid = "stored", None, None
                audit(item.job, "committed", f"{item.kind} {item.uid} by {item.peer}")
        _conclude(items)


class Committer:
    """Asks one peer, for one job's objects at a time."""

    def __init__(self, ledger: Ledger, entity: Entity, name: str, peer: Peer) -> None:
        self._ledger, self._entity, self._name, self._peer = ledger, entity, name, peer

    def sweep(self) -> bool:
        """Make one request, or give up on an overdue report. True if there was either."""
        due = {"peer": self._name, "now": time.time()}
        with self._ledger.transaction() as session:
            first = session.scalars(_DUE.limit(1), due).first()
            if first is None:
                return False
            alike = _DUE.filter_by(job_id=first.job_id, transaction_uid=first.transaction_uid)
            items = session.scalars(alike, due).all()
            if first.transaction_uid:
                for item in items:
                    _fail(item, f"sent no commitment within {self._peer.commit_seconds:g} s")
                _conclude(items)
                return True
            # It is on disk before the request leaves, as the report may come after a restart.
            transaction = generate_uid(None)
            for item in items:
                item.transaction_uid, item.note = transaction, "has yet to commit to it"
                item.next_try_at = time.time() + self._peer.commit_seconds
            settle(first.job)
            files = InstanceRow.file.in_([item.file for item in items])
            classes = session.execute(select(InstanceRow.uid, InstanceRow.sop_class).where(files))
            asked = Report(transaction, dict(classes.all()), {})
        return self._request(asked)

    def _request(self, asked: Report) -> bool:
        is_away = False
        try:
            why = request_commitment(
                self._entity,
                self._peer,
                asked,
                lambda r: take_report(self._ledger, [self._name], r),
            )
        except Unreachable as error:
            why, is_away = str(error), True
        if why:
            with self._ledger.transaction() as session:
                query = select(OutboxRow).filter_by(transaction_uid=asked.transaction)
                items = session.scalars(query).all()
                for item in items:
                    if is_away or self._entity.is_closed:
                        item.transaction_uid, item.note = None, why
                        item.next_try_at = time.time() + _AWAY_SECONDS
                    else:
                        _fail(item, why)
                _conclude(items)
        return not is_away


def _fail(item: OutboxRow, why: str) -> None:
    item.uncommitted += 1
    item.transaction_uid, item.next_try_at = None, time.time() + item.uncommitted
    is_last = item.uncommitted >= MOST_TRIES
    item.state = "failed" if is_last else "pending"
    item.note = f"{why}, in {MOST_TRIES} tries" if is_last else f"{why}, so it is sent again"


def _conclude(items: Iterable[OutboxRow]) -> None:
    for job, peer, note in {(item.job, item.peer, item.note) for item in items}:
        if note:
            log.warning("Job %d: %s %s.", job.id, peer, note, extra={"job": job.id, "peer": peer})
        settle(job)
