"""Opening an association with a peer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pynetdicom import build_role, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from dicomnode.config import Peer
from dicomnode.errors import UsageError
from dicomnode.network.connection import connection_of
from dicomnode.network.entity import LARGEST_PDU, Entity, tune
from dicomnode.network.storage import StorageProvider
from dicomnode.network.tls import tls_context

MOST_CONTEXTS = 128


class Unreachable(Exception):
    """A peer gave no usable answer. The message ends a sentence about the peer."""


@contextmanager
def associated(
    entity: Entity, peer: Peer, contexts: Sequence[PresentationContext], as_scp: Sequence[str] = ()
) -> Iterator[Association]:
    """An association, on which every context may have been rejected. Raises `Unreachable`."""
    association = _open(entity, peer, contexts, as_scp)
    if association.is_rejected:
        answer = association.acceptor.primitive
        raise Unreachable(f"rejects the association ({answer and answer.reason_str})")
    if not association.is_established and not association.rejected_contexts:
        raise Unreachable(connection_of(association).problem or "does not answer")
    try:
        yield association
    except BaseException:  # a message may be under way, so the peer would not answer a release
        connection_of(association).hang_up()
        association.kill()
        raise
    association.release()


def _open(
    entity: Entity, peer: Peer, contexts: Sequence[PresentationContext], as_scp: Sequence[str]
) -> Association:
    assert peer.port
    assert entity.tls or not peer.tls
    if entity.is_closed:
        raise Unreachable("was not called, as the node is stopping")
    try:
        context = tls_context(entity.tls, False) if peer.tls and entity.tls else None
    except UsageError as error:
        raise Unreachable(f"can't be called by TLS ({str(error).rstrip('.')})") from None

    def asking(event: evt.Event) -> None:
        event.assoc.connection_timeout = peer.connect_seconds  # the entity's is shared by peers

    def opened(event: evt.Event) -> None:
        event.assoc.dimse = StorageProvider(event.assoc)
        if context:
            tune(event.assoc, peer.connect_seconds, peer.connect_seconds)
            connection_of(event.assoc).secure(context, peer.tls_name or peer.host)
        tune(event.assoc, peer.connect_seconds, peer.timeout_seconds)

    try:
        return entity.associate(
            peer.host,
            peer.port,
            list(contexts),
            peer.ae_title,
            LARGEST_PDU,
            ext_neg=[build_role(sop_class, scp_role=True) for sop_class in as_scp],
            evt_handlers=[(evt.EVT_ACSE_SENT, asking), (evt.EVT_CONN_OPEN, opened)],
        )
    except OSError as error:
        raise Unreachable(f"can't be reached ({error.strerror})") from None
