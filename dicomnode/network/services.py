"""What an admitted peer is offered: each service only if its entry allows it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_FIND, C_GET, C_MOVE
from pynetdicom.presentation import PresentationContext

from dicomnode.config import Config, Peer
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.network.admission import is_storable
from dicomnode.network.commitment import (
    COMMITMENT,
    COMMITMENT_SYNTAXES,
    Commitments,
    serve_commitment,
)
from dicomnode.network.connection import connection_of
from dicomnode.network.identifiers import QUERY_SYNTAXES
from dicomnode.network.query_provider import MODELS, Catalogue, Exchange
from dicomnode.network.storage import VERIFICATION, Inbox, StorageProvider
from dicomnode.network.transcoding import UNCOMPRESSED

log = logging.getLogger(__name__)
# For a C-GET, one syntax must do for a whole class, and any file can be sent uncompressed.
_OUTGOING = list(dict.fromkeys([*UNCOMPRESSED.values(), *SYNTAXES]))


@dataclass(frozen=True)
class Services:
    """What stands behind a listener. `inbox_for` takes a sender's AE title."""

    inbox_for: Callable[[str], Inbox]
    catalogue: Catalogue | None = None
    commitments: Commitments | None = None


def permission_for(sop_class: UID) -> str:
    """The word that a peer's `allow` needs for a class."""
    if sop_class in MODELS:
        return "find" if MODELS[sop_class] is C_FIND else "retrieve"
    return "commit" if sop_class == COMMITMENT else "store"


def offer(
    association: Association, peers: Mapping[str, Peer], config: Config, services: Services
) -> None:
    """Choose the contexts to accept, and bind what serves them."""
    request, title = association.requestor.primitive, next(iter(peers.values())).ae_title
    assert request
    allowed = {service: name for name in reversed(list(peers)) for service in peers[name].allow}
    roles = association.requestor.role_selection
    contexts, denied = [build_context(VERIFICATION)], set()
    for sop_class in {c.abstract_syntax for c in request.presentation_context_definition_list}:
        if sop_class is None:
            continue
        needs = permission_for(sop_class)
        wants_to_be_scp = sop_class in roles and bool(roles[sop_class].scp_role)
        if sop_class in MODELS and services.catalogue and needs in allowed:
            contexts.append(build_context(sop_class, list(QUERY_SYNTAXES)))
        elif sop_class == COMMITMENT and services.commitments:
            if needs in allowed or any(peer.commit for peer in peers.values()):
                contexts.append(_with_roles(sop_class, COMMITMENT_SYNTAXES, True, True))
                serve_commitment(association, peers, services.commitments)
            else:
                denied.add(needs)
        elif needs != "store":
            denied.add(needs)
        elif wants_to_be_scp and "retrieve" in allowed and is_storable(sop_class):
            contexts.append(_with_roles(sop_class, _OUTGOING, needs in allowed, True))
        elif is_storable(sop_class, config.node.accept_unknown_classes):
            if needs in allowed:
                contexts.append(build_context(sop_class, list(SYNTAXES)))
            elif not wants_to_be_scp:
                denied.add(needs)
    for service in sorted(denied - allowed.keys()):
        log.warning('Refused to %s for %r: its `allow` lacks "%s".', service, title, service)
    association.acceptor.supported_contexts = contexts
    if "store" in allowed:
        cast(StorageProvider, association.dimse).open(services.inbox_for(title))
    if services.catalogue:
        asker = allowed.get("retrieve") or allowed.get("find") or next(iter(peers))
        _serve_queries(association, services.catalogue, config, asker)


def _with_roles(sop_class: UID, syntaxes: list[UID], scu: bool, scp: bool) -> PresentationContext:
    """The roles are those that the caller may take."""
    context = build_context(sop_class, list(syntaxes))
    context.scu_role, context.scp_role = scu, scp
    return context


def _serve_queries(
    association: Association, catalogue: Catalogue, config: Config, asker: str
) -> None:
    """pynetdicom's own service reads each object whole, and can't fall back to another syntax."""
    serve_others = association._serve_request

    def serve(msg: Any, context_id: int) -> None:
        is_query = isinstance(msg, C_FIND | C_MOVE | C_GET) and msg.is_valid_request
        if not (is_query and context_id in association._accepted_cx):
            serve_others(msg, context_id)
            return
        connection_of(association).mostly_listens = False
        association._is_paused = True  # this is the association's own thread, and it may send
        Exchange(association, msg, context_id, asker).serve(catalogue, config)
        association.dimse.cancel_req = {}
        association.dul._idle_timer.restart()  # the peer was silent because it waited for us

    association._serve_request = serve  # type: ignore[method-assign]
