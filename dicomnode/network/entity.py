"""What both directions share."""

import contextlib
import socket

from pynetdicom import AE, _config, evt

from dicomnode import __version__

_IMPLEMENTATION_UID = "2.25.88120457310992647118402650934871226513"

# pynetdicom would otherwise format every message for a log that is switched off.
_config.LOG_HANDLER_LEVEL = "none"


def new_entity(title: str) -> AE:
    """An application entity with seconds to connect and minutes to transfer."""
    entity = AE(title)
    entity.implementation_class_uid = _IMPLEMENTATION_UID
    entity.implementation_version_name = f"DICOMNODE{__version__}"
    entity.connection_timeout, entity.acse_timeout = 10, 15
    entity.dimse_timeout = entity.network_timeout = 300
    entity.maximum_pdu_size = 2**20
    return entity


def no_delay(event: evt.Event) -> None:
    """Without this, each small message waits 40 ms for a delayed acknowledgement."""
    connection = event.assoc.dul.socket
    if connection and connection.socket:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def hang_up(entity: AE) -> None:
    """End every association at once. A polite abort would wait for a peer that has stalled."""
    for association in entity.active_associations:
        connection = association.dul.socket
        if connection and connection.socket:
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
