"""What goes in the outbox, and which peer wants it."""

from collections.abc import Sequence
from pathlib import Path

from dicomnode.config import Peer, WebPeer
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import read_instance
from dicomnode.workflow.tables import NOTE, OutboxRow

NOTE_ENDING = "rejection.dcm"
_KINDS = {
    "seg.dcm": "seg",
    "sr.dcm": "sr",
    "map.dcm": "maps",
    "report.dcm": "pdf",
    NOTE_ENDING: NOTE,
}


def entries_for(data_dir: Path, files: Sequence[Path], peers: Sequence[str]) -> list[OutboxRow]:
    """A row for each peer and file, in the order in which to send them."""
    instances = {file: read_instance(data_dir / file) for file in files}
    return [
        OutboxRow(
            peer=peer,
            file=str(file),
            kind=next(
                (kind for end, kind in _KINDS.items() if file.name.endswith(end)), "pictures"
            ),
            uid=instance.uid,
            series_uid=instance.series_uid,
        )
        for peer in peers
        for file, instance in instances.items()
    ]


def is_intact(path: Path) -> bool:
    """Whether a result's file is there and can be read."""
    try:
        return read_instance(path).damage is None
    except Refusal:
        return False


def is_wanted(item: OutboxRow, peer: Peer | WebPeer) -> bool:
    """Asked as each object leaves, so that a mended configuration applies to a retry."""
    return peer.rejection_notes if item.kind == NOTE else item.kind in peer.objects
