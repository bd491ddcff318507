"""Empties the outbox, trying again for as long as a peer is away."""

import logging
import time
from collections.abc import Collection

from sqlalchemy import select

from dicomnode.config import Peer
from dicomnode.network.entity import hang_up, new_entity
from dicomnode.network.sender import Answer, send
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import JobRow, OutboxRow, StudyRow

log = logging.getLogger(__name__)
_LONGEST_PAUSE_SECONDS = 60


def settle(job: JobRow) -> None:
    """Bring a sending job's state and reason into line with its outbox."""
    if job.state != "sending":
        return
    notes = dict.fromkeys(f"{item.peer} {item.note}." for item in job.outbox if item.note)
    job.reason = " ".join(notes) or None
    states = {item.state for item in job.outbox}
    if "pending" not in states:
        job.state = "failed" if "failed" in states else "delivered"
        log.info("Job %d is %s. %s", job.id, job.state, job.reason or "")


def flag_unknown_peers(ledger: Ledger, known: Collection[str]) -> None:
    """At start-up: say why results wait for a peer that the configuration has lost."""
    with ledger.transaction() as session:
        for item in session.scalars(
            select(OutboxRow).filter_by(state="pending").where(OutboxRow.peer.not_in(known))
        ):
            item.note = "is not in the configuration with a port; add it again"
            settle(item.job)


class Courier:
    """Delivers to one peer, so that a dead one holds up no other."""

    def __init__(self, ledger: Ledger, title: str, name: str, peer: Peer) -> None:
        self._ledger, self._name, self._peer = ledger, name, peer
        self._entity = new_entity(title)

    def close(self) -> None:
        """Break off a transfer. What was not answered for stays in the outbox."""
        hang_up(self._entity)

    def sweep(self) -> None:
        """Send the oldest job's objects that are due."""
        with self._ledger.transaction() as session:
            due = (
                select(OutboxRow)
                .filter_by(peer=self._name, state="pending")
                .join(JobRow)
                .join(StudyRow)
                .where(
                    JobRow.state.in_(["sending", "refused"]),
                    StudyRow.planned,
                    OutboxRow.next_try_at <= time.time(),
                )
            )
            first = session.scalars(due.order_by(OutboxRow.id).limit(1)).first()
            if first is None:
                return
            items = session.scalars(
                due.where(OutboxRow.job_id == first.job_id).order_by(OutboxRow.id)
            )
            ids = {self._ledger.data_dir / item.file: item.id for item in items}
        for path in [path for path in ids if not path.is_file()]:
            self._record(
                ids.pop(path),
                Answer("never", f"can't be sent {path.name}, which is gone from the data folder"),
            )
        answers = (
            send(self._entity, self._peer, list(ids), lambda path: self._offer(ids[path]))
            if ids
            else ()
        )
        for answer, item_id in zip(answers, ids.values(), strict=False):
            self._record(item_id, answer)

    def _offer(self, item_id: int) -> bool:
        """Note that an object is about to leave, unless its job was superseded meanwhile."""
        with self._ledger.transaction() as session:
            item = session.get_one(OutboxRow, item_id)
            item.offered = item.offered or item.state == "pending"
            return item.state == "pending"

    def _record(self, item_id: int, answer: Answer) -> None:
        with self._ledger.transaction() as session:
            item = session.get_one(OutboxRow, item_id)
            item.note, item.attempts = answer.note, item.attempts + 1
            if answer.verdict == "later":
                pause = min(2 ** min(item.attempts - 1, 10), _LONGEST_PAUSE_SECONDS)
                log.warning(
                    "Job %d: %s %s. Next try in %d s.", item.job_id, self._name, answer.note, pause
                )
                for other in item.job.outbox:  # the SEG must arrive before the SR that cites it
                    if other.peer == self._name:
                        other.next_try_at = time.time() + pause
            else:
                item.state = "stored" if answer.verdict == "stored" else "failed"
            if answer.verdict == "never":
                log.error("Job %d: %s %s.", item.job_id, self._name, answer.note)
                if item.job.state == "refused":
                    item.job.reason = f"{item.job.reason} ({self._name} {answer.note}.)"
            settle(item.job)
