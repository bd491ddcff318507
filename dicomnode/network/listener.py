"""C-ECHO and C-STORE from listed peers."""

import ipaddress
import logging
import socket
from collections.abc import Callable, Iterable

from pydicom.uid import UID
from pynetdicom import build_context, evt
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import register_uid, uid_to_service_class

from dicomnode.config import NodeSettings, Peer
from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.network.entity import hang_up, new_entity, no_delay

log = logging.getLogger(__name__)
Store = Callable[[bytes, str, str], None]
"""Takes a file's bytes and the calling and called AE titles; returns once the image is safe."""
_VERIFICATION, _STORAGE_ROOT = "1.2.840.10008.1.1", "1.2.840.10008.5.1.4.1.1."
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLING_UNKNOWN, _CALLED_UNKNOWN = 3, 7


class Listener:
    """Listens from construction until `close`."""

    def __init__(self, node: NodeSettings, peers: Iterable[Peer], store: Store) -> None:
        self._title, self._peers, self._store = node.ae_title, list(peers), store
        self._entity = new_entity(node.ae_title)
        self._entity.maximum_associations = 64
        self._entity.add_supported_context(_VERIFICATION)
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, no_delay),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_C_STORE, self._receive),
        ]
        # pynetdicom carries on if a handler raises, so this stands behind `_admit`.
        self._entity.require_calling_aet = [peer.ae_title for peer in self._peers]
        try:
            server = self._entity.start_server(
                (node.host, node.port), block=False, evt_handlers=handlers
            )
        except OSError as error:
            raise UsageError(
                f"Can't listen on {node.host}:{node.port}: {error.strerror}. "
                "Stop what is using it, or change node.host or node.port."
            ) from None
        assert server
        self._server = server

    def close(self) -> None:
        """Stop listening, and end open associations."""
        self._server.shutdown()
        hang_up(self._entity)

    def _admit(self, event: evt.Event) -> None:
        association, request = event.assoc, event.assoc.requestor.primitive
        assert request
        calling, address = request.calling_ae_title.strip(), association.requestor.address
        peers = [p for p in self._peers if p.ae_title == calling and _is_at(p.host, address)]
        if not peers or request.called_ae_title.strip() != self._title:
            why = (
                f"it called {request.called_ae_title!r}"
                if peers
                else "no peer has that title and host"
            )
            log.warning("Refused %r at %s: %s.", calling, address, why)
            association.acse.send_reject(1, 1, _CALLED_UNKNOWN if peers else _CALLING_UNKNOWN)
            association.kill()
        elif any("store" in peer.allow for peer in peers):
            asked = {
                context.abstract_syntax for context in request.presentation_context_definition_list
            }
            association.acceptor.supported_contexts = [
                build_context(_VERIFICATION),
                *(build_context(uid, list(SYNTAXES)) for uid in asked if uid and _is_storable(uid)),
            ]

    def _receive(self, event: evt.Event) -> int:
        calling = event.assoc.requestor.ae_title
        try:
            self._store(event.encoded_dataset(), calling, self._title)
        except Refusal as refusal:
            log.warning("Refused an object from %r: it %s.", calling, refusal)
            return _CANNOT_UNDERSTAND
        except Exception as error:  # the boundary: the sender must keep its copy and try later
            log.error(
                "Could not store an object from %r: %s.",
                calling,
                getattr(error, "strerror", None) or type(error).__name__,
            )
            return _OUT_OF_RESOURCES
        return _SUCCESS


def _is_storable(sop_class: UID) -> bool:
    """Private and retired classes are taken too: one refused object can make a sender give up."""
    may_store = sop_class.is_private or sop_class.startswith(_STORAGE_ROOT)
    if may_store and sop_class.is_valid and uid_to_service_class(sop_class) is ServiceClass:
        register_uid(sop_class, f"Other_{sop_class.replace('.', '_')}", StorageServiceClass)
    return issubclass(uid_to_service_class(sop_class), StorageServiceClass)


def _is_at(host: str, address: str) -> bool:
    def plain(text: object) -> object:
        parsed = ipaddress.ip_address(str(text).split("%")[0])
        return getattr(parsed, "ipv4_mapped", None) or parsed

    try:
        return plain(address) in {plain(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, ValueError):
        return False
