"""C-ECHO and C-STORE from listed peers."""

import logging
import threading
from collections.abc import Callable, Iterable
from socketserver import BaseServer
from typing import cast

from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from dicomnode.config import NodeSettings, Peer
from dicomnode.errors import UsageError
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.network.admission import Caller, Rejection, admit, is_storable
from dicomnode.network.connection import Connection
from dicomnode.network.entity import hang_up, new_entity, tune
from dicomnode.network.storage import VERIFICATION, Inbox, StorageProvider

log = logging.getLogger(__name__)
_REQUEST_SECONDS = 10
_MOST_CONNECTIONS = 400


class _Handler(RequestHandler):
    def handle(self) -> None:
        """Serve one connection to its end, however that comes."""
        association = self._create_association()
        association.dul.event_queue.get()  # the stock socket's notice that it is open
        association.dul.socket = connection = Connection(association, self.request)
        association.dimse = provider = StorageProvider(association)
        tune(association, _REQUEST_SECONDS, _REQUEST_SECONDS)
        association.start()
        association._dul_ready.wait()
        association.dul.join()
        # After a bare connect and close, pynetdicom would wait out its timeout for a request.
        association.dul.to_user_queue.put(None)  # type: ignore[arg-type]
        association.join()
        provider.close()
        if provider.is_mid_object or connection.problem:
            calling, address = connection.calling, association.requestor.address
            log.warning(
                "Dropped %r at %s: it %s%s.",
                calling,
                address,
                connection.problem or "cut off the transfer",
                " in the middle of an object, which was not stored" * provider.is_mid_object,
                extra={"calling": calling, "address": address},
            )
        self.request.close()


class _Server(ThreadedAssociationServer):
    request_queue_size = 128  # senders that start together must not wait for a TCP retry

    def verify_request(self, request: object, client_address: object) -> bool:
        if not (has_room := len(self.active_associations) < _MOST_CONNECTIONS):
            log.warning("Dropped a connection: the limit of %d is open.", _MOST_CONNECTIONS)
        return has_room


class Listener:
    """Listens from construction until `close`. `inbox_for` takes a sender's AE title."""

    def __init__(
        self, node: NodeSettings, peers: Iterable[Peer], inbox_for: Callable[[str], Inbox]
    ) -> None:
        self._node, self._peers, self._inbox_for = node, list(peers), inbox_for
        self._entity, self._is_closed = new_entity(node.ae_title), False
        # Its own limit counts every connection, so health checks would use it up.
        self._entity.maximum_associations = 2 * _MOST_CONNECTIONS
        self._entity.add_supported_context(VERIFICATION)
        # pynetdicom carries on if a handler raises, so this stands behind `_admit`.
        self._entity.require_calling_aet = [peer.ae_title for peer in self._peers]
        try:
            self._server = self._entity.make_server(
                (node.host, node.port),
                evt_handlers=[(evt.EVT_REQUESTED, self._admit)],
                server_class=_Server,
                request_handler=_Handler,
            )
        except OSError as error:
            raise UsageError(
                f"Can't listen on {node.host}:{node.port}: {error.strerror}. "
                "Stop what is using it, or change node.host or node.port."
            ) from None
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    @property
    def open_associations(self) -> int:
        """How many peers are connected and admitted."""
        return sum(one.is_established for one in self._server.active_associations)

    def close(self) -> None:
        """Stop listening, end open associations, and wait for an image that is being stored."""
        BaseServer.shutdown(self._server)  # pynetdicom's own would wait for the associations
        self._is_closed = True
        hang_up(self._entity)
        self._server.server_close()

    def _admit(self, event: evt.Event) -> None:
        association = event.assoc
        if self._is_closed:  # it connected at the last moment
            hang_up(self._entity)
        connection = cast(Connection, association.dul.socket)
        caller = Caller(association.requestor.address, connection.calling, connection.called)
        peers = admit(caller, self._node, self._peers, self.open_associations)
        if isinstance(peers, Rejection):
            fields = {"calling": caller.calling, "address": caller.address}
            log.warning("Refused %r at %s: %s.", *fields.values(), peers.why, extra=fields)
            association.acse.send_reject(*peers.codes)
            association.kill()
            return
        tune(association, peers[0].connect_seconds, peers[0].timeout_seconds)
        self._offer_storage(association, peers)

    def _offer_storage(self, association: Association, peers: list[Peer]) -> None:
        request, title = association.requestor.primitive, peers[0].ae_title
        assert request
        asked = {c.abstract_syntax for c in request.presentation_context_definition_list}
        classes = [u for u in asked if u and is_storable(u, self._node.accept_unknown_classes)]
        if not any("store" in peer.allow for peer in peers):
            if classes:
                log.warning('Refused to store for %r: its `allow` lacks "store".', title)
            return
        association.acceptor.supported_contexts = [
            build_context(VERIFICATION),
            *(build_context(sop_class, list(SYNTAXES)) for sop_class in classes),
        ]
        cast(StorageProvider, association.dimse).open(self._inbox_for(title))
