"""Commits to objects that peers have stored here, and sees that each gets its report."""

import logging
import time
from collections.abc import Iterable

from sqlalchemy import delete, select

from dicomnode.config import Config
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import read_instance
from dicomnode.network.calling import Unreachable
from dicomnode.network.commitment import (
    NO_SUCH_OBJECT,
    NOT_READABLE,
    OTHER_CLASS,
    References,
    Report,
    send_report,
)
from dicomnode.network.entity import Entity
from dicomnode.workflow.committing import take_report
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.spool import is_as_received
from dicomnode.workflow.tables import AuditRow, InstanceRow, ReportRow, StudyRow

log = logging.getLogger(__name__)
_FIRST_OFFER_SECONDS = 60
"""How long the association of a request has to deliver the report."""
_LONGEST_PAUSE_SECONDS, _MOST_ATTEMPTS = 300, 300  # about a day


class Promiser:
    """A `network.commitment.Commitments`."""

    def __init__(self, config: Config, ledger: Ledger, entity: Entity) -> None:
        self._config, self._ledger, self._entity = config, ledger, entity

    def take_report(self, peers: Iterable[str], report: Report) -> None:
        """An archive has answered a request of ours."""
        take_report(self._ledger, peers, report)

    def take_request(self, peer: str, transaction: str, references: References) -> int:
        """It is on disk before the request is answered."""
        row = ReportRow(peer=peer, transaction_uid=transaction, classes=dict(references))
        row.next_try_at = time.time() + _FIRST_OFFER_SECONDS
        with self._ledger.transaction() as session:
            session.add(row)
        return row.id

    def report(self, number: int) -> Report:
        """Each file is read back, after its study has been put out of retention's reach."""
        with self._ledger.transaction() as session:
            row = session.get_one(ReportRow, number)
            if row.failures is not None:
                return Report(row.transaction_uid, row.classes, row.failures)
            named = InstanceRow.uid.in_(list(row.classes)), InstanceRow.job_id.is_(None)
            in_order = select(InstanceRow).where(*named).order_by(InstanceRow.received_at)
            latest = {one.uid: one for one in session.scalars(in_order)}
            for study_uid in {one.study_uid for one in latest.values()}:
                study = session.get_one(StudyRow, study_uid)
                study.kept_until = time.time() + self._config.retention.days * 86_400
                session.add(AuditRow(event="commitment asked", actor=row.peer, study_uid=study_uid))
        reasons = {uid: self._fault(latest.get(uid), kind) for uid, kind in row.classes.items()}
        failures = {uid: reason for uid, reason in reasons.items() if reason}
        with self._ledger.transaction() as session:
            if owed := session.get(ReportRow, number):
                owed.failures = failures
        if failures:
            log.warning("%s asked for commitment to %d objects that are not safe here.",
                        row.peer, len(failures), extra={"peer": row.peer})  # fmt: skip
        return Report(row.transaction_uid, row.classes, failures)

    def _fault(self, row: InstanceRow | None, sop_class: str) -> int | None:
        if row is None or row.sop_class != sop_class:
            return OTHER_CLASS if row else NO_SUCH_OBJECT
        path = self._ledger.data_dir / row.file
        try:
            return None if is_as_received(path) and not read_instance(path).damage else NOT_READABLE
        except Refusal:
            return NOT_READABLE

    def reported(self, number: int, was_taken: bool) -> None:
        """If it was not taken, the sweep calls the peer."""
        with self._ledger.transaction() as session:
            if was_taken:
                session.execute(delete(ReportRow).filter_by(id=number))
            elif row := session.get(ReportRow, number):
                row.next_try_at = 0

    def sweep(self) -> bool:
        """Deliver one report on an association of our own. True if one was due."""
        due = select(ReportRow).where(ReportRow.next_try_at <= time.time())
        with self._ledger.reading() as session:
            row = session.scalars(due.order_by(ReportRow.next_try_at).limit(1)).first()
        if row is None:
            return False
        peer, why = self._config.callers.get(row.peer), None
        can_call = bool(peer and peer.port)
        try:
            if not (peer and can_call):
                raise Unreachable("has left, and has no port")
            send_report(self._entity, peer, self.report(row.id))
        except Unreachable as error:
            why = str(error)
        is_last = not (why and can_call) or row.attempts + 1 >= _MOST_ATTEMPTS
        if why and (is_last or not row.attempts):
            outcome = "is dropped" if is_last else "waits"
            log.warning(
                "A commitment report %s: %s %s.", outcome, row.peer, why, extra={"peer": row.peer}
            )
        with self._ledger.transaction() as session:
            if is_last:
                session.execute(delete(ReportRow).filter_by(id=row.id))
            elif owed := session.get(ReportRow, row.id):
                pause = min(2**owed.attempts, _LONGEST_PAUSE_SECONDS)
                owed.attempts, owed.next_try_at = owed.attempts + 1, time.time() + pause
        return True
