"""An association's connection. pynetdicom's own reads 4 kB at a time, and sleeps between polls."""

import contextlib
import select
import socket
import ssl
import struct
from collections.abc import Iterator
from functools import cached_property

from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicomnode.network.tls import names_in, tls_cause

_WAIT_MS = 4
_LARGEST_PDU = 32 * 2**20  # far above what the node offers, since some senders ignore that
_ASSOCIATE_REQUEST, _DATA = 1, 4
_PDU_START, _FRAGMENT_START = struct.Struct(">BxI"), struct.Struct(">IB")
_READ_BYTES = 2**19
_TITLES = slice(4, 36)
Fragment = tuple[int, bytes | memoryview]
"""A presentation context's ID, and part of a message after one byte of flags."""


class Connection(AssociationSocket):
    """Reads whole PDUs as soon as they come, and keeps a caller's AE titles as they were sent."""

    def __init__(
        self,
        association: Association,
        accepted: socket.socket | None = None,
        address: AddressInformation | None = None,
    ) -> None:
        super().__init__(association, accepted, address)
        self.called = self.calling = ""
        self.problem: str | None = None
        """Why the connection was dropped, as the end of a sentence about the peer."""
        self.certified: frozenset[str] | None = None
        """The names in the peer's certificate; None without TLS."""
        self.mostly_listens = accepted is not None
        """Then it waits for data, which holds up what another thread wants to send."""
        assert self.socket
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)
        self._reads, self._ahead = 0, bytearray()

    def secure(self, context: ssl.SSLContext, server_name: str | None) -> None:
        """Shake hands, as the client if there is a name. On failure, the connection is ended."""
        assert self.socket
        try:
            self.socket = context.wrap_socket(
                self.socket,
                server_side=server_name is None,
                server_hostname=server_name,
                do_handshake_on_connect=False,
            )
            self.socket.do_handshake()
            self.certified = names_in(self.socket.getpeercert() or {})
        except OSError as error:
            is_probe = server_name is None and isinstance(error, ssl.SSLEOFError | ConnectionError)
            self.problem = None if is_probe else _failed(error)
            self.hang_up()

    def hang_up(self) -> None:
        """End it from any thread."""
        shut(self.socket)

    @property
    def ready(self) -> bool:
        """Whether there is something to read."""
        return (self._is_connected and bool(self._ahead)) or self._has_more()

    def _has_more(self) -> bool:
        connection = self.socket
        if connection is None or not self._is_connected:
            return False
        wait_ms = _WAIT_MS * self.mostly_listens
        if not isinstance(connection, ssl.SSLSocket):
            return bool(self._poll.poll(wait_ms))
        if connection.pending():  # OpenSSL has it, so the kernel does not
            return True
        return bool(self._poll.poll(wait_ms)) and self._peek(connection)

    def _peek(self, connection: ssl.SSLSocket) -> bool:
        """What has come may be TLS's own business, such as a session ticket."""
        timeout = connection.gettimeout()
        try:
            connection.settimeout(0)
            self._ahead += connection.recv(1)
            connection.settimeout(timeout)
        except ssl.SSLWantReadError:
            connection.settimeout(timeout)
            return False
        except OSError as error:
            if isinstance(error, ssl.SSLError):
                self.problem = self.problem or _failed(error)
            self.hang_up()
        return True

    def recv(self, nr_bytes: int) -> bytearray:
        """A PDU's header, or its body. Fewer bytes than asked for end the association."""
        assert self.socket
        if nr_bytes > _LARGEST_PDU:
            self.problem = f"sent a PDU past the limit of {_LARGEST_PDU >> 20} MB"
            return bytearray()
        data, count = bytearray(nr_bytes), min(len(self._ahead), nr_bytes)
        data[:count] = self._ahead[:count]
        del self._ahead[:count]
        try:
            while count < nr_bytes and (more := self.socket.recv_into(memoryview(data)[count:])):
                count += more
        except TimeoutError:
            self.problem = "stalled"
        del data[count:]
        self._reads += self.assoc.is_acceptor
        if self._reads == 1 and data and data[0] != _ASSOCIATE_REQUEST:
            self.problem = "does not speak plain DICOM; is it set to use TLS or HTTP?"
            return bytearray()
        if self._reads == 2 and count >= _TITLES.stop:
            self._take_titles(data)
        return data

    def fragments(self) -> list[Fragment]:
        """Those of the next P-DATA PDUs, as many as have come. `ValueError` if one is malformed.

        There are none after a pause, or before anything else: pynetdicom then takes over.
        """
        while (end := _end_of_data(self._ahead)) is None:
            if not self._read_more():
                return []
        pdus, self._ahead = memoryview(self._ahead)[:end], self._ahead[end:]
        return list(_fragments_in(pdus))

    def _read_more(self) -> bool:
        before = len(self._ahead)
        with contextlib.suppress(OSError):  # pynetdicom's next read meets it too
            if self._has_more() and self.socket and len(self._ahead) == before:
                self._ahead += self._room[: self.socket.recv_into(self._room)]
        return len(self._ahead) > before

    @cached_property
    def _room(self) -> memoryview:
        return memoryview(bytearray(_READ_BYTES))

    def _take_titles(self, request: bytearray) -> None:
        """pynetdicom aborts on a blank or oddly padded title, before a reason could be given."""
        titles = request[_TITLES].decode("latin-1")
        self.called, self.calling = titles[:16].strip(" "), titles[16:].strip(" ")
        request[_TITLES] = (_legal(self.called) + _legal(self.calling)).encode()


def _end_of_data(data: bytearray) -> int | None:
    """Where the whole P-DATA PDUs at the start end. None if the first is yet to come."""
    at = 0
    while at + _PDU_START.size <= len(data):
        kind, length = _PDU_START.unpack_from(data, at)
        if kind != _DATA or length > _LARGEST_PDU:
            return at
        if at + _PDU_START.size + length > len(data):
            break
        at += _PDU_START.size + length
    return at or None


def _fragments_in(pdus: memoryview) -> Iterator[Fragment]:
    """PS3.8 section 9.3.5."""
    while pdus:
        end = _PDU_START.size + _PDU_START.unpack_from(pdus)[1]
        items, pdus = pdus[_PDU_START.size : end], pdus[end:]
        while items:
            length, context_id = _FRAGMENT_START.unpack_from(items)
            if 4 + length > len(items):
                raise ValueError
            yield context_id, items[_FRAGMENT_START.size : 4 + length]
            items = items[4 + length :]


def shut(connection: socket.socket | None) -> None:
    """Wake whoever waits on a socket. An `SSLSocket`'s own shutdown would first stop encrypting."""
    if connection:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


def connection_of(association: Association) -> Connection:
    """Every association of the node has one of ours."""
    assert isinstance(association.dul.socket, Connection)
    return association.dul.socket


def _failed(error: OSError) -> str:
    return f"fails the TLS handshake ({tls_cause(error)})"


def _legal(title: str) -> str:
    kept = "".join(c for c in title if c.isascii() and c.isprintable() and c != "\\")
    return (kept.strip() or "?").ljust(16)
