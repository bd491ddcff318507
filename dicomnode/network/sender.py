"""C-STORE to a peer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association

from dicomnode.config import Peer
from dicomnode.network.entity import no_delay


@dataclass(frozen=True)
class Answer:
    """What came of sending one object."""

    verdict: Literal["stored", "later", "never"]
    note: str | None = None


def send(
    entity: AE, peer: Peer, paths: Sequence[Path], may_send: Callable[[Path], bool] = lambda _: True
) -> Iterator[Answer]:
    """Send files in order on one association, with an answer for each.

    It ends after the first "later", or when `may_send`, asked just before each file, says no.
    """
    assert peer.port
    pairs = {
        (meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
        for meta in map(read_file_meta_info, paths)
    }
    pairs |= {
        (sop_class, ImplicitVRLittleEndian)
        for sop_class, syntax in pairs
        if syntax == ExplicitVRLittleEndian
    }
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in sorted(pairs)]
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, no_delay)],
        )
    except OSError as error:
        yield Answer("later", f"can't be reached ({error.strerror})")
        return
    if not association.is_established and not association.rejected_contexts:
        yield Answer(
            "later",
            "rejects the association; check both AE titles"
            if association.is_rejected
            else "does not answer",
        )
        return
    try:
        for path in paths:
            if not may_send(path):
                return
            answer = _store(association, path)
            yield answer
            if answer.verdict == "later":
                return
    finally:
        association.release()


def _store(association: Association, path: Path) -> Answer:
    sop_class = read_file_meta_info(path).MediaStorageSOPClassUID
    if not any(context.abstract_syntax == sop_class for context in association.accepted_contexts):
        return Answer("never", f"does not accept {sop_class.name}")
    try:
        status = association.send_c_store(path).get("Status")
    except ValueError:
        return Answer("never", f"does not accept {sop_class.name} in this transfer syntax")
    except RuntimeError:
        status = None
    if status is None:
        return Answer("later", "broke off the transfer")
    if status == 0 or status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116):
        return Answer("stored", f"stored it with warning 0x{status:04X}" if status else None)
    if status == 0x0111:  # a duplicate: an earlier try arrived, and only its answer was lost
        return Answer("stored")
    transient = status >> 8 == 0xA7 or status in (0x0110, 0x0213)
    return Answer("later" if transient else "never", f"answered 0x{status:04X}")
