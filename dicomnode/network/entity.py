"""What both directions share."""

import socket
from typing import Any
from weakref import WeakSet

from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation

from dicomnode import __version__
from dicomnode.config import Tls
from dicomnode.network.connection import Connection, shut

IMPLEMENTATION_UID = "2.25.88120457310992647118402650934871226513"
IMPLEMENTATION_NAME = f"DICOMNODE{__version__}"
LARGEST_PDU = 2**20

# pynetdicom would otherwise format every message, and each query's names and IDs, for its log.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
_config.STORE_SEND_CHUNKED_DATASET = True  # a file named by its path goes byte for byte


class Entity(AE):
    """An application entity that names this product. `tls` is for the peers that want it."""

    def __init__(self, title: str, tls: Tls | None = None) -> None:
        super().__init__(title)
        self.implementation_class_uid = IMPLEMENTATION_UID
        self.implementation_version_name = IMPLEMENTATION_NAME
        self.maximum_pdu_size = LARGEST_PDU
        self.tls = tls
        self.is_closed = False
        self.web_connections = WeakSet[Any]()
        """Those of DICOMweb, each with a `sock`."""

    def close(self) -> None:
        """End every connection at once. A polite abort would wait for a peer that has stalled."""
        self.is_closed = True
        for association in self.active_associations:
            if isinstance(association.dul.socket, Connection):
                association.dul.socket.hang_up()
        for connection in list(self.web_connections):
            shut(connection.sock)

    def _create_socket(
        self, assoc: Association, address: AddressInformation, tls_args: Any
    ) -> Connection:
        return Connection(assoc, address=address)


def tune(association: Association, answer_seconds: float, silence_seconds: float) -> None:
    """Set how long the peer may take to negotiate, and to move or answer a message."""
    association.acse_timeout = answer_seconds
    association.dimse_timeout = association.network_timeout = silence_seconds
    if connection := association.dul.socket and association.dul.socket.socket:
        # pynetdicom's timers can't end a read or a write that has begun.
        connection.settimeout(silence_seconds)
        # Without this, each small message waits 40 ms for a delayed acknowledgement.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
