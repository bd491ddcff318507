"""Who may connect, and what they may store."""

import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from pydicom.uid import UID
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from dicomnode.config import NodeSettings, Peer

_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
# Result, source and reason of an A-ASSOCIATE-RJ (PS3.8 table 9-21).
_CALLING_UNKNOWN, _CALLED_UNKNOWN, _BUSY = (1, 1, 3), (1, 1, 7), (2, 3, 2)


@dataclass(frozen=True)
class Rejection:
    """Why an association is refused: for the log, and for the peer."""

    why: str
    codes: tuple[int, int, int]


@dataclass(frozen=True)
class Caller:
    """Where a request comes from, and its titles as they were sent."""

    address: str
    calling: str
    called: str
    certified: frozenset[str] | None
    """The names in its certificate; None without TLS."""


def admit(
    caller: Caller, node: NodeSettings, peers: Mapping[str, Peer], open_now: int
) -> dict[str, Peer] | Rejection:
    """The entries that a caller matches, or why it is refused."""
    calling, called = caller.calling.strip("\0 "), caller.called.strip("\0 ")
    named = {name: peer for name, peer in peers.items() if peer.ae_title == calling}
    found = {name: peer for name, peer in named.items() if _is_at(peer.host, caller.address)}
    if not found:
        why = "that title is listed with another host" if named else "no peer has that title"
        return Rejection(why, _CALLING_UNKNOWN)
    found = {name: peer for name, peer in found.items() if _is_proven(caller, peer)}
    if not found:
        why = "its certificate is not for its tls_name" if caller.certified else "it must use TLS"
        return Rejection(why, _CALLING_UNKNOWN)
    found = {name: peer for name, peer in found.items() if peer.tls} or found
    if called != node.ae_title:
        return Rejection(f"it called {caller.called!r}, not {node.ae_title!r}", _CALLED_UNKNOWN)
    may_pad = any(peer.null_padded_titles for peer in found.values())
    if "\0" in caller.calling + caller.called and not may_pad:
        why = "it pads titles with null bytes; set null_padded_titles for this peer"
        return Rejection(why, _CALLING_UNKNOWN)
    if open_now >= node.max_associations:
        return Rejection(f"{open_now} associations are open (node.max_associations)", _BUSY)
    return found


def is_storable(sop_class: UID, unknown_too: bool = True) -> bool:
    """Private and retired classes count too: one refused object can make a sender give up."""
    service = uid_to_service_class(sop_class)
    if service is ServiceClass:
        return unknown_too and (sop_class.is_private or sop_class.startswith(_STORAGE_ROOT))
    return issubclass(service, StorageServiceClass)


def addresses_of(host: str) -> set[object]:
    """Every address that a host name stands for; none if it can't be looked up."""
    try:
        return {_plain(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except OSError:
        return set()


def _is_proven(caller: Caller, peer: Peer) -> bool:
    if caller.certified is None:
        return not peer.tls
    return peer.tls_name is None or peer.tls_name.lower() in caller.certified


def _is_at(host: str, address: str) -> bool:
    return _plain(address) in addresses_of(host)


def _plain(address: object) -> object:
    parsed = ipaddress.ip_address(str(address).split("%")[0])
    return getattr(parsed, "ipv4_mapped", None) or parsed
