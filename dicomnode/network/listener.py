"""Takes associations from listed peers, with and without TLS."""

import logging
import ssl
import threading
from functools import cached_property
from socketserver import BaseServer
from typing import cast

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from dicomnode.config import Config
from dicomnode.errors import UsageError
from dicomnode.network.admission import Caller, Rejection, admit
from dicomnode.network.connection import Connection, connection_of
from dicomnode.network.entity import Entity, tune
from dicomnode.network.services import Services, offer
from dicomnode.network.storage import VERIFICATION, StorageProvider
from dicomnode.network.tls import tls_context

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
        server = cast(_Server, self.server)
        server.connections.add(connection)
        if server.tls:
            connection.secure(server.tls, None)
        opened = connection.socket
        if not server.tls or connection.certified is not None:
            _run(association)
        server.connections.discard(connection)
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
        if opened:
            opened.close()


def _run(association: Association) -> None:
    association.start()
    association._dul_ready.wait()
    association.dul.join()
    # After a bare connect and close, pynetdicom would wait out its timeout for a request.
    association.dul.to_user_queue.put(None)  # type: ignore[arg-type]
    association.join()


class _Server(ThreadedAssociationServer):
    request_queue_size = 128  # senders that start together must not wait for a TCP retry
    tls: ssl.SSLContext | None = None
    """pynetdicom's own shakes hands in the thread that accepts, so one peer could stall all."""

    @cached_property
    def connections(self) -> set[Connection]:
        """Those that are open, even if they have not begun an association."""
        return set()

    def verify_request(self, request: object, client_address: object) -> bool:
        if not (has_room := len(self.connections) < _MOST_CONNECTIONS):
            log.warning("Dropped a connection: the limit of %d is open.", _MOST_CONNECTIONS)
        return has_room


def ports_of(config: Config) -> dict[str, int]:
    """Where the node listens, by the key that says so."""
    secure = {"tls.port": config.tls.port} if config.tls and config.tls.port else {}
    return {"node.port": config.node.port, **secure}


def cannot_listen(config: Config, key: str, error: OSError) -> UsageError:
    """What to say of one of `ports_of`."""
    return UsageError(
        f"Can't listen on {config.node.host}:{ports_of(config)[key]}: {error.strerror}. "
        f"Stop what is using it, or change node.host or {key}."
    )


class Listener:
    """Listens from construction until `close`."""

    def __init__(self, config: Config, services: Services) -> None:
        self._entity = Entity(config.node.ae_title, config.tls)
        # Its own limit counts every connection, so health checks would use it up.
        self._entity.maximum_associations = 4 * _MOST_CONNECTIONS
        self._entity.add_supported_context(VERIFICATION)
        self._servers: list[_Server] = []
        self.reconfigure(config, services)
        for key, port in ports_of(config).items():
            try:
                server = self._entity.make_server(
                    (config.node.host, port),
                    evt_handlers=[(evt.EVT_REQUESTED, self._admit)],
                    server_class=_Server,
                    request_handler=_Handler,
                )
            except OSError as error:
                self.close()
                raise cannot_listen(config, key, error) from None
            self._servers.append(cast(_Server, server))
            self._servers[-1].tls = self._tls if key == "tls.port" else None
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()

    def reconfigure(self, config: Config, services: Services) -> None:
        """For associations from now on, at the same ports. Open ones carry on as they were."""
        self._tls = tls_context(config.tls, True) if config.tls else None
        self._config, self._services, self._entity.tls = config, services, config.tls
        # pynetdicom carries on if a handler raises, so this stands behind `_admit`.
        self._entity.require_calling_aet = [peer.ae_title for peer in config.callers.values()]
        for server in self._servers:
            server.tls = server.tls and self._tls

    @property
    def open_associations(self) -> int:
        """How many peers are connected and admitted."""
        return sum(
            one.is_established and one.is_acceptor for one in self._entity.active_associations
        )

    def close(self) -> None:
        """Stop listening, end open associations, and wait for an image that is being stored."""
        for server in self._servers:
            BaseServer.shutdown(server)  # pynetdicom's own would wait for the associations
        self._entity.close()
        for server in self._servers:
            for connection in list(server.connections):
                connection.hang_up()
            server.server_close()

    def _admit(self, event: evt.Event) -> None:
        association, connection = event.assoc, connection_of(event.assoc)
        if self._entity.is_closed:  # it connected at the last moment
            connection.hang_up()
        address = association.requestor.address
        caller = Caller(address, connection.calling, connection.called, connection.certified)
        peers = admit(caller, self._config.node, self._config.callers, self.open_associations)
        if isinstance(peers, Rejection):
            fields = {"calling": caller.calling, "address": caller.address}
            log.warning("Refused %r at %s: %s.", *fields.values(), peers.why, extra=fields)
            association.acse.send_reject(*peers.codes)
            association.kill()
            return
        first = next(iter(peers.values()))
        tune(association, first.connect_seconds, first.timeout_seconds)
        offer(association, peers, self._config, self._services)
