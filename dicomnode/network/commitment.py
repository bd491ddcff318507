"""Storage commitment, push model, in both roles (PS3.4 annex J)."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import N_ACTION

from dicomnode.config import Peer
from dicomnode.imaging.instances import is_uid
from dicomnode.network.calling import Unreachable, associated
from dicomnode.network.entity import Entity

COMMITMENT, _WELL_KNOWN = uid.UID("1.2.840.10008.1.20.1"), "1.2.840.10008.1.20.1.1"
COMMITMENT_SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]
NOT_READABLE, NO_SUCH_OBJECT, OTHER_CLASS = 0x0110, 0x0112, 0x0119
MOST_REFERENCES = 20_000
_INVALID_ARGUMENT, _NO_SUCH_ACTION, _NOT_AUTHORISED, _TOO_MANY = 0x0115, 0x0123, 0x0124, 0x0213
_LINGER_SECONDS, _GRACE_SECONDS = 2.0, 0.3
References = Mapping[str, str]
"""The SOP class of each SOP Instance UID."""


@dataclass(frozen=True)
class Report:
    """The answer to a request. `failures` has a reason for each object that is not safe."""

    transaction: str
    references: References
    failures: Mapping[str, int]

    @classmethod
    def read(cls, information: Dataset) -> "Report":
        """An object in both lists has failed."""
        failed = information.get("FailedSOPSequence", ())
        return cls(
            information.TransactionUID,
            _references([*information.get("ReferencedSOPSequence", ()), *failed]),
            {i.ReferencedSOPInstanceUID: i.get("FailureReason") or NOT_READABLE for i in failed},
        )

    def dataset(self) -> Dataset:
        """The information of its N-EVENT-REPORT, or without failures that of the N-ACTION."""
        information = Dataset()
        information.TransactionUID = self.transaction
        for instance, sop_class in self.references.items():
            item = Dataset()
            item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, instance
            if instance in self.failures:
                item.FailureReason = self.failures[instance]
            keyword = "FailedSOPSequence" if instance in self.failures else "ReferencedSOPSequence"
            information.setdefault(keyword, []).value.append(item)
        return information


class Commitments(Protocol):
    """Where the listener takes requests and reports. `peer` is a name in the configuration."""

    def take_report(self, peers: Iterable[str], report: Report) -> None:
        """An archive has answered a request of ours."""

    def take_request(self, peer: str, transaction: str, references: References) -> int:
        """Owe a report, whose number this gives, until it is `reported`."""

    def report(self, number: int) -> Report:
        """Check the objects, which takes a while."""

    def reported(self, number: int, was_taken: bool) -> None:
        """What came of offering the report on the association of the request."""


def request_commitment(
    entity: Entity, peer: Peer, asked: Report, take_report: Callable[[Report], None]
) -> str | None:
    """Ask, and stay a moment for a report. Gives why the peer declines, or raises `Unreachable`."""
    with associated(
        entity, peer, [build_context(COMMITMENT, list(COMMITMENT_SYNTAXES))]
    ) as association:
        if not association.is_established:
            return "does not offer storage commitment"
        answered = threading.Event()
        association.bind(evt.EVT_N_EVENT_REPORT, _report_handler(take_report))
        _after_each_request(association, lambda _: answered.set())
        try:
            answer, _ = association.send_n_action(asked.dataset(), 1, COMMITMENT, _WELL_KNOWN)
        except RuntimeError:  # the association has ended
            answer = Dataset()
        if "Status" not in answer:
            return "broke off the request for commitment"
        if answer.Status:
            return f"answered 0x{answer.Status:04X} to the request for commitment"
        answered.wait(min(_LINGER_SECONDS, peer.commit_seconds))
    return None


def send_report(entity: Entity, peer: Peer, report: Report) -> None:
    """Report on an association of our own. Raises `Unreachable`."""
    contexts = [build_context(COMMITMENT, list(COMMITMENT_SYNTAXES))]
    with associated(entity, peer, contexts, as_scp=[COMMITMENT]) as association:
        if not _notify(association, report):
            raise Unreachable("does not take the commitment report")


def serve_commitment(
    association: Association, peers: Mapping[str, Peer], commitments: Commitments
) -> None:
    """Take reports and requests on an incoming association, as far as its peer may send them."""
    archives = [name for name, peer in peers.items() if peer.commit]
    asker = next((name for name, peer in peers.items() if "commit" in peer.allow), None)
    owed: list[int] = []

    def take_request(event: evt.Event) -> tuple[int, None]:
        if asker is None or event.action_type != 1:
            return _NO_SUCH_ACTION if asker else _NOT_AUTHORISED, None
        transaction = str(event.action_information.get("TransactionUID", ""))
        items = event.action_information.get("ReferencedSOPSequence", ())
        if len(items) > MOST_REFERENCES:
            return _TOO_MANY, None
        references = _references(items)
        if not (references and all(map(is_uid, [transaction, *references, *references.values()]))):
            return _INVALID_ARGUMENT, None
        owed.append(commitments.take_request(asker, transaction, references))
        return 0, None

    def report_here(message: object) -> None:
        if owed and isinstance(message, N_ACTION):
            report = commitments.report(number := owed.pop())
            was_taken = _stays(association) and _notify_briefly(association, report)
            commitments.reported(number, was_taken)

    association.bind(evt.EVT_N_ACTION, take_request)
    handler = _report_handler(lambda report: commitments.take_report(archives, report))
    association.bind(evt.EVT_N_EVENT_REPORT, handler)
    _after_each_request(association, report_here)


def _stays(association: Association) -> bool:
    """Most requesters release at once, and a report that crosses the release would be lost."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while not (association.dul.peek_next_pdu() or association.dimse.peek_msg()[1]):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.01)
    return False


def _notify_briefly(association: Association, report: Report) -> bool:
    usual, association.dimse_timeout = association.dimse_timeout, association.acse_timeout
    association._is_paused = True  # this is the association's own thread
    was_taken = _notify(association, report)
    association.dimse_timeout = usual
    return was_taken


def _notify(association: Association, report: Report) -> bool:
    event_type = 2 if report.failures else 1
    try:
        answer, _ = association.send_n_event_report(
            report.dataset(), event_type, COMMITMENT, _WELL_KNOWN
        )
    except RuntimeError:  # the association has ended, or no context was accepted
        return False
    return bool(answer.get("Status") == 0)


def _report_handler(take: Callable[[Report], None]) -> Callable[[evt.Event], tuple[int, None]]:
    def handle(event: evt.Event) -> tuple[int, None]:
        take(Report.read(event.event_information))
        return 0, None

    return handle


def _after_each_request(association: Association, then: Callable[[object], None]) -> None:
    """pynetdicom has no event for the moment when a response has gone."""
    serve = association._serve_request

    def serve_then(msg: Any, context_id: int) -> None:
        serve(msg, context_id)
        then(msg)

    association._serve_request = serve_then  # type: ignore[method-assign]


def _references(items: Iterable[Dataset]) -> dict[str, str]:
    return {
        str(item.get("ReferencedSOPInstanceUID", "")): str(item.get("ReferencedSOPClassUID", ""))
        for item in items
    }
