"""What both directions share."""

import contextlib
import socket

from pynetdicom import AE, _config
from pynetdicom.association import Association

from dicomnode import __version__

IMPLEMENTATION_UID = "2.25.88120457310992647118402650934871226513"
IMPLEMENTATION_NAME = f"DICOMNODE{__version__}"

# pynetdicom would otherwise format every message, and each query's names and IDs, for its log.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


def new_entity(title: str) -> AE:
    """An application entity that names this product."""
    entity = AE(title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = IMPLEMENTATION_NAME
    entity.maximum_pdu_size = 2**20
    return entity


def tune(association: Association, answer_seconds: float, silence_seconds: float) -> None:
    """Set how long the peer may take to negotiate, and to move or answer a message."""
    association.acse_timeout = answer_seconds
    association.dimse_timeout = association.network_timeout = silence_seconds
    if connection := _socket_of(association):
        # pynetdicom's timers can't end a read or a write that has begun.
        connection.settimeout(silence_seconds)
        # Without this, each small message waits 40 ms for a delayed acknowledgement.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def hang_up(entity: AE) -> None:
    """End every association at once. A polite abort would wait for a peer that has stalled."""
    for association in entity.active_associations:
        if connection := _socket_of(association):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _socket_of(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None
