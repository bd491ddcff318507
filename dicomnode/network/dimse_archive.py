"""C-FIND, C-GET and C-MOVE as a client."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import cast

from pydicom import Dataset
from pynetdicom import StoragePresentationContexts, build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from dicomnode.config import Peer
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.imaging.tags import UNREADABLE
from dicomnode.network.archive import MOST_ANSWERS, Answers, NotOffered, Order, Tally
from dicomnode.network.calling import MOST_CONTEXTS, Unreachable, associated
from dicomnode.network.connection import connection_of
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import QUERY_SYNTAXES, STUDY_ROOT, Query, Row, row_of
from dicomnode.network.storage import Inbox, StorageProvider

FIND, MOVE, GET = (f"{STUDY_ROOT}{number}" for number in (1, 2, 3))
MOVE_ID = 0x5EED
"""The message ID of every C-MOVE, by which the listener knows the objects that answer one."""
_LOW_PRIORITY, _UNKNOWN_DESTINATION = 2, 0xA801
_COUNTERS = [f"NumberOf{word}Suboperations" for word in ("Completed", "Failed", "Warning")]


class DimseArchive:
    """An `Archive`. Queries that follow each other share an association."""

    def __init__(self, entity: Entity, peer: Peer) -> None:
        self.entity, self.peer = entity, peer
        self.methods: Sequence[str] = peer.retrieve_by
        self._open = ExitStack()
        self._association: Association | None = None

    def close(self) -> None:
        """Release the association of the queries."""
        self._association = None
        self._open.close()

    def find(self, query: Query) -> Answers:
        """Any status but success means that the list is not whole."""
        association = self._for_queries()
        rows: list[Row] = []
        status, cut = Dataset(), None
        try:
            for status, identifier in association.send_c_find(query.dataset(), FIND):
                if len(rows) == MOST_ANSWERS:
                    connection_of(association).hang_up()
                    association.kill()
                    return Answers(rows, f"has more than {MOST_ANSWERS} matches")
                if identifier is not None:
                    rows.append(row_of(identifier))
                elif _is_pending(status):
                    cut = "gave a match that can't be read"
        except (*UNREADABLE, RuntimeError):
            status = Dataset()
        if "Status" not in status:
            # For a moment after an abort it still counts as established, and would be used again.
            connection_of(association).hang_up()
            association.kill()
            raise Unreachable(f"broke off a query, which it may not allow {self.entity.ae_title}")
        if status.Status:
            cut = f"ended a query with 0x{status.Status:04X} after {len(rows)} matches"
        return Answers(rows, cut)

    def _for_queries(self) -> Association:
        if not (self._association and self._association.is_established):
            self.close()
            contexts = [build_context(FIND, list(QUERY_SYNTAXES))]
            self._association = self._open.enter_context(
                associated(self.entity, self.peer, contexts)
            )
            if not self._association.is_established:
                raise Unreachable("does not offer C-FIND in the study root")
        return self._association

    def retrieve(self, method: str, order: Order, inbox: Inbox) -> Tally:
        """A C-GET is sent only once the peer has agreed to send on this association."""
        self.close()
        keys = {"StudyInstanceUID": order.study_uid, "SeriesInstanceUID": order.series_uid}
        query = Query("SERIES", keys)
        if order.uids:
            query = Query("IMAGE", {**keys, "SOPInstanceUID": "\\".join(order.uids)})
        model, name = (GET, "C-GET") if method == "get" else (MOVE, "C-MOVE")
        storage = _storage_contexts(order) if model == GET else []
        classes = list({str(context.abstract_syntax) for context in storage})
        contexts = [build_context(model, list(QUERY_SYNTAXES)), *storage]
        with associated(self.entity, self.peer, contexts, classes) as association:
            accepted = association.accepted_contexts
            if not any(context.abstract_syntax == model for context in accepted):
                association.release()
                raise NotOffered(f"does not offer {name}")
            if storage and not any(context.as_scp for context in accepted):
                association.release()
                raise NotOffered("does not agree to the roles that C-GET needs")
            if storage:
                cast(StorageProvider, association.dimse).open(inbox)
            status, is_late = self._await(association, model, query)
        if "Status" not in status:
            late = f"took more than {self.peer.retrieve_seconds:g} s (retrieve_seconds)"
            return Tally(late if is_late else f"broke off the {name}", may_follow=model == MOVE)
        return self._tally(status, name)

    def _await(self, association: Association, model: str, query: Query) -> tuple[Dataset, bool]:
        """The last status, and whether time ran out. A recall from tape may be silent."""
        connection, seconds = connection_of(association), self.peer.retrieve_seconds
        association.dimse_timeout = seconds + self.peer.connect_seconds
        deadline = threading.Timer(seconds, connection.hang_up)
        deadline.daemon = True
        deadline.start()
        try:
            responses: Iterator[tuple[Dataset, Dataset | None]]
            if model == GET:
                responses = association.send_c_get(query.dataset(), GET, priority=_LOW_PRIORITY)
            else:
                title = self.entity.ae_title
                responses = association.send_c_move(
                    query.dataset(), title, MOVE, MOVE_ID, _LOW_PRIORITY
                )
            *_, (status, _) = responses
        except RuntimeError:  # the association has ended
            status = Dataset()
        finally:
            is_late = deadline.finished.is_set()
            deadline.cancel()
        return status, is_late

    def _tally(self, status: Dataset, name: str) -> Tally:
        code, is_move = status.Status, name == "C-MOVE"
        where = f"the destination {self.entity.ae_title}"
        if code == _UNKNOWN_DESTINATION:
            raise NotOffered(f"does not know {where} of a C-MOVE; list the node there")
        counts = [status.get(keyword) for keyword in _COUNTERS]
        count = None if counts[0] is None else sum(one or 0 for one in counts)
        if code == 0 and not counts[1]:
            return Tally(None, count, may_follow=is_move)
        advice = f"; check the host and port that it has for {where}" * is_move
        failures = f" and {counts[1]} failed sub-operations" if counts[1] else ""
        return Tally(f"ended the {name} with 0x{code:04X}{failures}{advice}", count)


def _is_pending(status: Dataset) -> bool:
    return "Status" in status and code_to_category(status.Status) == "Pending"


def _storage_contexts(order: Order) -> list[PresentationContext]:
    """With a context for each syntax, the peer can send each file as it has it."""
    room = MOST_CONTEXTS - 1
    classes = sorted(order.classes) or [str(c.abstract_syntax) for c in StoragePresentationContexts]
    offers = [[one] for one in SYNTAXES] if len(classes) * len(SYNTAXES) <= room else [SYNTAXES]
    return [build_context(one, list(offer)) for one in classes for offer in offers][:room]
