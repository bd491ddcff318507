"""C-FIND, C-MOVE and C-GET, served from a catalogue (PS3.4 annex C)."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_FIND, C_GET, C_MOVE
from pynetdicom.dsutils import decode
from pynetdicom.pdu_primitives import P_DATA

from dicomnode.config import Config
from dicomnode.errors import Refusal
from dicomnode.imaging.tags import UNREADABLE
from dicomnode.logs import log_fault
from dicomnode.network.encoding import identifier, response
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import (
    LEVELS,
    PATIENT_ROOT,
    STUDY_ROOT,
    UNIQUE_KEYS,
    Query,
    Row,
    row_of,
)
from dicomnode.network.sender import Answer, Parcel, send, store
from dicomnode.network.transcoding import UNCOMPRESSED

log = logging.getLogger(__name__)
Request = C_FIND | C_MOVE | C_GET
MODELS = {
    f"{root}{number}": kind
    for root in (PATIENT_ROOT, STUDY_ROOT)
    for number, kind in enumerate((C_FIND, C_MOVE, C_GET), start=1)
}
MOST_OBJECTS = 2**16 - 1
"""The counters of a response hold no more."""
_RESPONSES = {C_FIND: 0x8020, C_MOVE: 0x8021, C_GET: 0x8010}
_PENDING, _PENDING_UNSUPPORTED, _CANCELLED, _SOME_FAILED = 0xFF00, 0xFF01, 0xFE00, 0xB000
_TOO_MANY, _ALL_FAILED, _NO_DESTINATION, _BAD_IDENTIFIER = 0xA701, 0xA702, 0xA801, 0xA900
_NOT_AUTHORISED, _UNABLE = 0x0124, 0xC000
_NOT_KEYS = (
    "QueryRetrieveLevel",
    "SpecificCharacterSet",
    "RetrieveAETitle",
    "TimezoneOffsetFromUTC",
)
_ANSWERS_AHEAD, _MOST_NAMED = 64, 1000


@dataclass(frozen=True)
class Holding:
    """An object that may be retrieved."""

    uid: str
    path: Path
    job_id: int | None
    """For a result, the job that made it."""


class Catalogue(Protocol):
    """What the node holds. A `Refusal` says in at most 64 characters what is wrong with a query."""

    def find(self, query: Query) -> Iterator[Row]:
        """Each match, with those of the keys that are known at its level."""

    def holdings(self, keys: Row, asker: str, receiver: str) -> Sequence[Holding]:
        """The objects under some unique keys, which are matched exactly. This is audited."""

    def hand_out(self, holding: Holding, receiver: str) -> bool:
        """Note that an object is about to leave, unless it has been withdrawn meanwhile."""


class Exchange:
    """One request from the peer called `asker`, and the responses to it."""

    def __init__(
        self, association: Association, request: Request, context_id: int, asker: str
    ) -> None:
        self._association, self._request, self._context_id = association, request, context_id
        context = association._accepted_cx[context_id]
        self._model = str(context.abstract_syntax)
        self._implicit = context.transfer_syntax[0].is_implicit_VR
        self._asker, self._message_id = asker, request.MessageID or 0
        self._latin_1 = False

    def serve(self, catalogue: Catalogue, config: Config) -> None:
        """Answer it, to its final status."""
        try:
            # Permissions are given by context, so a request must be on one of its own kind.
            if MODELS.get(self._model) is not type(self._request):
                self._refuse(_NOT_AUTHORISED, "This context is not for this service")
            elif isinstance(self._request, C_FIND):
                self._find(catalogue, config.node.ae_title)
            else:
                self._retrieve(catalogue, config)
        except Refusal as refusal:
            self._refuse(_BAD_IDENTIFIER, str(refusal))
        except Exception as error:  # the boundary: the peer must hear that its answer is not whole
            log_fault("A query", error)
            self._respond(_UNABLE, "The node failed; see its log")

    def _query(self) -> Query:
        try:
            assert self._request.Identifier
            row = row_of(decode(self._request.Identifier, self._implicit, True))
        except (*UNREADABLE, RecursionError):
            raise Refusal("The identifier can't be read") from None
        self._latin_1 = row.get("SpecificCharacterSet") == "ISO_IR 100"
        levels = LEVELS[self._model.startswith(STUDY_ROOT) :]
        for level in levels:
            if level == row.get("QueryRetrieveLevel"):
                return Query(level, {key: row[key] for key in row if key not in _NOT_KEYS})
        raise Refusal(f"QueryRetrieveLevel must be one of {', '.join(levels)}")

    def _find(self, catalogue: Catalogue, title: str) -> None:
        query = self._query()
        fixed = {"QueryRetrieveLevel": query.level, "RetrieveAETitle": title}
        for count, row in enumerate(catalogue.find(query), start=1):
            if self._is_cancelled():
                self._respond(_CANCELLED)
                return
            status = _PENDING if query.keys.keys() <= row.keys() else _PENDING_UNSUPPORTED
            self._respond(status, data={**row, **fixed})
            if count % _ANSWERS_AHEAD == 0:
                self._let_it_read()
        self._respond(0)

    def _let_it_read(self) -> None:
        """pynetdicom reads, and so sees a cancel, only while it has nothing to send."""
        dul = self._association.dul
        while dul.is_alive() and not dul.to_provider_queue.empty():
            time.sleep(0.001)

    def _is_cancelled(self) -> bool:
        association = self._association
        is_gone = not association.dul.is_alive() or association.acse.is_aborted()
        return is_gone or self._message_id in association.dimse.cancel_req

    def _retrieve(self, catalogue: Catalogue, config: Config) -> None:
        receiver: str | None = self._asker
        if isinstance(self._request, C_MOVE):
            title = (self._request.MoveDestination or "").strip()
            named = [n for n, p in config.callers.items() if p.port and p.ae_title == title]
            receiver = self._asker if self._asker in named else next(iter(named), None)
        if receiver is None:
            self._refuse(_NO_DESTINATION, f"{title!r} is no peer with a port")
            return
        keys = _unique_keys(self._query())
        held = {one.path: one for one in catalogue.holdings(keys, self._asker, receiver)}
        if len(held) > MOST_OBJECTS:
            self._refuse(_TOO_MANY, f"More than {MOST_OBJECTS} objects match")
            return

        def may_send(path: Path) -> bool:
            return not self._is_cancelled() and catalogue.hand_out(held[path], receiver)

        paths = [path for path in held if path.exists()]
        if isinstance(self._request, C_MOVE):
            entity = cast(Entity, self._association.ae)
            originator = (self._association.requestor.ae_title, self._message_id)
            answers = send(entity, config.callers[receiver], paths, may_send, originator)
        else:
            answers = self._send_back(paths, may_send)
        self._count(held, paths, answers)

    def _send_back(self, paths: list[Path], may_send: Callable[[Path], bool]) -> Iterator[Answer]:
        for path in paths:
            if not may_send(path):
                return
            yield store(self._association, Parcel.of(path, list(UNCOMPRESSED)))

    def _count(
        self, held: dict[Path, Holding], paths: list[Path], answers: Iterator[Answer]
    ) -> None:
        """Report each sub-operation. Whatever was not tried has failed, unless it was cancelled."""
        failed = [held[path].uid for path in held.keys() - paths]
        completed = warned = tried = 0
        why = None
        for tried, (answer, path) in enumerate(zip(answers, paths, strict=False), start=1):
            if answer.verdict == "stored":
                completed, warned = completed + (not answer.note), warned + bool(answer.note)
            else:
                failed.append(held[path].uid)
                why = why or f"The receiver {answer.note}"
            if tried < len(paths):
                counts = (len(paths) - tried, completed, len(failed), warned)
                self._respond(_PENDING, counts=counts)
        remaining = None
        if tried < len(paths) and self._is_cancelled():
            status, remaining = _CANCELLED, len(paths) - tried
        else:
            failed += [held[path].uid for path in paths[tried:]]
            is_all = failed and len(failed) == len(held)
            status = _ALL_FAILED if is_all else _SOME_FAILED if failed or warned else 0
        if failed:
            log.warning("%d of %d objects did not reach their receiver. %s", len(failed), len(held),
                        why or "", extra={"peer": self._asker})  # fmt: skip
        named = {"FailedSOPInstanceUIDList": "\\".join(failed[:_MOST_NAMED])} if failed else None
        comment = (why or "") if status == _ALL_FAILED else ""
        self._respond(status, comment, (remaining, completed, len(failed), warned), named)

    def _refuse(self, status: int, why: str) -> None:
        fields = {"peer": self._asker, "status": f"0x{status:04X}"}
        log.warning("Refused a request from %s. %s.", self._asker, why, extra=fields)
        self._respond(status, why)

    def _respond(
        self, status: int, why: str = "", counts: Sequence[int | None] = (), data: Row | None = None
    ) -> None:
        more = {tag: n for tag, n in enumerate(counts, start=0x1020) if n is not None}
        kind = _RESPONSES[type(self._request)]
        parts = {1: response(kind, self._model, self._message_id, status, why, more, bool(data))}
        if data:
            parts[0] = identifier(data, self._implicit, self._latin_1)
        room = (self._association.dimse.maximum_pdu_size or 2**20) - 6
        for is_command, part in parts.items():
            for start in range(0, len(part), room):
                header = is_command | 2 * (start + room >= len(part))
                primitive = P_DATA()
                fragment = bytes([header]) + part[start : start + room]
                primitive.presentation_data_value_list.append((self._context_id, fragment))
                self._association.dul.send_pdu(primitive)


def _unique_keys(query: Query) -> Row:
    """A retrieve names what it wants. An empty key or a wildcard must not mean everything."""
    own = UNIQUE_KEYS[query.level]
    if not query.keys.get(own):
        raise Refusal(f"A retrieve at this level needs a {own}")
    above = [UNIQUE_KEYS[level] for level in LEVELS[: LEVELS.index(query.level) + 1]]
    return {key: query.keys[key] for key in (*above, "IssuerOfPatientID") if query.keys.get(key)}
