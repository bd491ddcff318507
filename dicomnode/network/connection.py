"""An incoming connection. pynetdicom's own reads 4 kB at a time, and sleeps between polls."""

import select
import socket

from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

_WAIT_MS = 4
_LARGEST_PDU = 32 * 2**20  # far above what the node offers, since some senders ignore that
_ASSOCIATE_REQUEST = 1
_TITLES = slice(4, 36)


class Connection(AssociationSocket):
    """Reads whole PDUs as soon as they come, and keeps the AE titles as they were sent."""

    def __init__(self, association: Association, accepted: socket.socket) -> None:
        super().__init__(association, accepted)
        self.called = self.calling = ""
        self.problem: str | None = None
        """Why the connection was dropped, as the end of a sentence about the peer."""
        self._poll = select.poll()
        self._poll.register(accepted, select.POLLIN)
        self._reads = 0

    @property
    def ready(self) -> bool:
        """Whether there is something to read, after a short wait for it."""
        return self.socket is not None and bool(self._poll.poll(_WAIT_MS))

    def recv(self, nr_bytes: int) -> bytearray:
        """A PDU's header, or its body. Fewer bytes than asked for end the association."""
        assert self.socket
        if nr_bytes > _LARGEST_PDU:
            self.problem = f"sent a PDU past the limit of {_LARGEST_PDU >> 20} MB"
            return bytearray()
        data, count = bytearray(nr_bytes), 0
        try:
            while count < nr_bytes and (more := self.socket.recv_into(memoryview(data)[count:])):
                count += more
        except TimeoutError:
            self.problem = "stalled"
        del data[count:]
        self._reads += 1
        if self._reads == 1 and data and data[0] != _ASSOCIATE_REQUEST:
            self.problem = "does not speak plain DICOM; is it set to use TLS or HTTP?"
            return bytearray()
        if self._reads == 2 and count >= _TITLES.stop:
            self._take_titles(data)
        return data

    def _take_titles(self, request: bytearray) -> None:
        """pynetdicom aborts on a blank or oddly padded title, before a reason could be given."""
        titles = request[_TITLES].decode("latin-1")
        self.called, self.calling = titles[:16].strip(" "), titles[16:].strip(" ")
        request[_TITLES] = (_legal(self.called) + _legal(self.calling)).encode()


def _legal(title: str) -> str:
    kept = "".join(c for c in title if c.isascii() and c.isprintable() and c != "\\")
    return (kept.strip() or "?").ljust(16)
