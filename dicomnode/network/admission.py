"""Who may connect, and what they may store."""

import ipaddress
import socket
from collections.abc import Iterable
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


def admit(
    caller: Caller, node: NodeSettings, peers: Iterable[Peer], open_now: int
) -> list[Peer] | Rejection:
    """The entries that a caller matches, or why it is refused."""
    calling, called = caller.calling.strip("\0 "), caller.called.strip("\0 ")
    named = [peer for peer in peers if peer.ae_title == calling]
    found = [peer for peer in named if _is_at(peer.host, caller.address)]
    if not found:
        why = "that title is listed with another host" if named else "no peer has that title"
        return Rejection(why, _CALLING_UNKNOWN)
    if called != node.ae_title:
        return Rejection(f"it called {caller.called!r}, not {node.ae_title!r}", _CALLED_UNKNOWN)
    if "\0" in caller.calling + caller.called and not any(p.null_padded_titles for p in found):
        why = "it pads titles with null bytes; set null_padded_titles for this peer"
        return Rejection(why, _CALLING_UNKNOWN)
    if open_now >= node.max_associations:
        return Rejection(f"{open_now} associations are open (node.max_associations)", _BUSY)
    return found


def is_storable(sop_class: UID, unknown_too: bool) -> bool:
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


def _is_at(host: str, address: str) -> bool:
    return _plain(address) in addresses_of(host)


def _plain(address: object) -> object:
    parsed = ipaddress.ip_address(str(address).split("%")[0])
    return getattr(parsed, "ipv4_mapped", None) or parsed
