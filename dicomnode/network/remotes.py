"""The one place that tells a DIMSE peer from a DICOMweb one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from dicomnode.config import Peer, WebPeer
from dicomnode.network.archive import Archive
from dicomnode.network.dimse_archive import DimseArchive
from dicomnode.network.entity import Entity
from dicomnode.network.sender import Answer, probe, send


def archive_of(entity: Entity, peer: Peer | WebPeer) -> Archive:
    """A peer as a source."""
    if isinstance(peer, Peer):
        return DimseArchive(entity, peer)
    from dicomnode.network.web import WebArchive  # slow to import, and most sites do without

    return WebArchive(entity, peer)


def deliver(
    entity: Entity,
    peer: Peer | WebPeer,
    paths: Sequence[Path],
    may_send: Callable[[Path], bool] = lambda _: True,
) -> Iterator[Answer]:
    """Send to a peer of either kind, as `sender.send` does."""
    if isinstance(peer, Peer):
        return send(entity, peer, paths, may_send)
    from dicomnode.network.web import WebArchive

    return WebArchive(entity, peer).send(paths, may_send)


def echo(entity: Entity, peer: Peer | WebPeer) -> None:
    """C-ECHO, or one DICOMweb search. Raises `Unreachable`."""
    if isinstance(peer, Peer):
        probe(entity, peer, [])
        return
    from dicomnode.network.web import WebArchive

    with closing(WebArchive(entity, peer)) as archive:
        archive.probe()
