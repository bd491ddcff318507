"""C-STORE as it arrives: each fragment goes straight to the inbox, so no object is ever in memory.

It runs in pynetdicom's reading thread, which spares two hand-overs of a millisecond per image.
While objects keep coming it reads their PDUs too, as pynetdicom would copy each one five times.
Every other message takes pynetdicom's usual way.
"""

from __future__ import annotations

import logging
import queue
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Protocol

from pydicom.filereader import data_element_generator
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.pdu_primitives import P_DATA

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import is_uid
from dicomnode.logs import cause_of
from dicomnode.network.admission import is_storable
from dicomnode.network.connection import Fragment, connection_of
from dicomnode.network.encoding import file_start, store_response

log = logging.getLogger(__name__)
VERIFICATION = "1.2.840.10008.1.1"
_SUCCESS, _OUT_OF_RESOURCES, _FLAWED, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xB007, 0xC000
_CLASS_NOT_SUPPORTED = 0x0122
_IS_COMMAND, _IS_LAST = 1, 2
_LONGEST_COMMAND = 2**16
LARGEST_MESSAGE = 16 * 2**20
"""Of any but a C-STORE, since those are kept in memory."""
_IDLE_SECONDS = 0.01
Originator = tuple[str, int]
"""The AE title and message ID of the C-MOVE that a C-STORE is part of."""


class Inbox(Protocol):
    """Where one association's objects go, one after another. `Refusal` ends a sentence."""

    def write(self, data: bytes | memoryview) -> None:
        """Take the next bytes of a DICOM file."""

    def keep(self, originator: Originator | None = None) -> str | None:
        """Return once the file is safe, with what is wrong with it, if anything."""

    def prepare(self) -> None:
        """Get ready for another file, dropping any part of one. The sender is busy meanwhile."""

    def close(self) -> None:
        """The association is over."""


@dataclass
class _Request:
    context_id: int
    sop_class: str
    instance: str
    message_id: int
    originator: Originator | None
    status: int = _SUCCESS
    why: str = ""
    pieces: list[bytes | memoryview] = field(default_factory=list)
    """What one read has brought of its file, to be written at once."""


class StorageProvider(DIMSEServiceProvider):
    """Serves the C-STOREs of one association, once `open` has given it an inbox."""

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self._inbox: Inbox | None = None
        self._syntaxes: dict[int | None, str] = {}
        self._command, self._other_bytes = b"", 0
        self._request: _Request | None = None
        self._is_storing = False

    @property
    def is_mid_object(self) -> bool:
        """Whether part of an object has come."""
        return self._request is not None

    @property
    def _sender(self) -> str:
        return (self.assoc.requestor if self.assoc.is_acceptor else self.assoc.acceptor).ae_title

    def open(self, inbox: Inbox) -> None:
        """Allow storing."""
        self._inbox = inbox

    def close(self) -> None:
        """Drop any part of an object."""
        if self._inbox:
            self._inbox.close()

    def get_msg(self, block: bool = False) -> Any:
        """As pynetdicom's, but its idle loop waits here instead of waking every millisecond."""
        if self.assoc.is_requestor and not block:
            return None, None  # that loop could take an answer for which a caller is waiting
        try:
            item = self.msg_queue.get(timeout=self.dimse_timeout if block else _IDLE_SECONDS)
        except queue.Empty:
            return None, None
        if block and item == (None, None):
            self.msg_queue.put(item)  # the association has ended, for the next caller too
        return item

    def receive_primitive(self, primitive: P_DATA) -> None:
        """Take the fragments of one PDU, and of those that follow it with more to store."""
        try:
            self._take(primitive.presentation_data_value_list)
            while self._may_read_on() and (fragments := connection_of(self.assoc).fragments()):
                self.dul._idle_timer.restart()
                self._take(fragments)
        except (ValueError, LookupError, AttributeError, EOFError, struct.error):
            log.warning("Dropped %r: it sent a malformed or oversized message.", self._sender)
            self.dul.event_queue.put("Evt19")  # an invalid PDU, which aborts the association

    def _may_read_on(self) -> bool:
        """Not if another thread wants this one to send something, or to end."""
        return self._is_storing and self.dul.to_provider_queue.empty() and not self.dul._kill_thread

    def _take(self, fragments: Sequence[Fragment]) -> None:
        for context_id, fragment in fragments:
            if fragment[0] & _IS_COMMAND:
                self._take_command(context_id, fragment)
            elif self._request:
                self._take_data(self._request, fragment)
            else:
                self._other_bytes += len(fragment)
                if self._other_bytes > LARGEST_MESSAGE:
                    raise ValueError
                super().receive_primitive(_primitive(context_id, bytes(fragment)))
        if self._request:
            self._pass_on(self._request)

    def _take_command(self, context_id: int, fragment: bytes | memoryview) -> None:
        self._command += fragment[1:]
        if self._request or len(self._command) > _LONGEST_COMMAND:
            raise ValueError
        if not fragment[0] & _IS_LAST:
            return
        command, self._command = self._command, b""
        values = {
            int(element.tag): element.value or b""
            for element in data_element_generator(BytesIO(command), True, True)
        }
        self._is_storing = values[0x0100] == b"\1\0"
        if not self._is_storing:
            self._other_bytes = 0
            super().receive_primitive(_primitive(context_id, b"\3" + command))
            return
        if values[0x0800] == b"\1\1":  # a C-STORE without a data set
            raise ValueError
        sop_class, instance, mover = (
            values.get(tag, b"").strip(b"\0 ").decode("latin-1") for tag in (0x0002, 0x1000, 0x1030)
        )
        (message_id,) = struct.unpack("<H", values[0x0110])
        originator = (mover, int.from_bytes(values.get(0x1031, b""), "little")) if mover else None
        self._request = request = _Request(context_id, sop_class, instance, message_id, originator)
        self._syntaxes = self._syntaxes or {
            context.context_id: context.transfer_syntax[0]
            for context in self.assoc.accepted_contexts
            if context.as_scp and context.abstract_syntax and is_storable(context.abstract_syntax)
        }
        if not self._inbox or context_id not in self._syntaxes:
            request.status, request.why = _CLASS_NOT_SUPPORTED, "came on no context for storage"
        elif not (is_uid(sop_class) and is_uid(instance)):
            request.status, request.why = _CANNOT_UNDERSTAND, "has a malformed UID in its request"
        else:
            request.pieces.append(file_start(sop_class, instance, self._syntaxes[context_id]))

    def _take_data(self, request: _Request, fragment: bytes | memoryview) -> None:
        request.pieces.append(memoryview(fragment)[1:])
        if fragment[0] & _IS_LAST:
            self._pass_on(request, is_last=True)
            self._request = None
            self._answer(request)

    def _pass_on(self, request: _Request, is_last: bool = False) -> None:
        pieces, request.pieces = request.pieces, []
        if request.status != _SUCCESS:
            return
        assert self._inbox
        try:
            self._inbox.write(b"".join(pieces))
            if is_last and (flaw := self._inbox.keep(request.originator)):
                request.status, request.why = _FLAWED, flaw
        except Refusal as refusal:
            request.status, request.why = _CANNOT_UNDERSTAND, str(refusal)
        except Exception as error:  # the boundary: the sender must keep its copy and try later
            request.status, request.why = _OUT_OF_RESOURCES, f"can't be stored: {cause_of(error)}"

    def _answer(self, request: _Request) -> None:
        if request.status != _SUCCESS:
            title, status = self._sender, f"0x{request.status:04X}"
            log.warning(
                "%s an object from %r: it %s.",
                "Kept" if request.status == _FLAWED else "Refused",
                title,
                request.why,
                extra={"calling": title, "status": status},
            )
        response = store_response(
            request.sop_class, request.instance, request.message_id, request.status, request.why
        )
        assert self.dul.socket
        self.dul.socket.send(P_DATA_TF(_primitive(request.context_id, b"\3" + response)).encode())
        if self._inbox:
            self._inbox.prepare()


def _primitive(context_id: int, fragment: bytes) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, fragment))
    return primitive
