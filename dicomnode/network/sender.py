"""C-ECHO and C-STORE to a peer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association

from dicomnode.config import Peer
from dicomnode.network.entity import tune
from dicomnode.network.storage import VERIFICATION

_MOST_CONTEXTS = 128
_UNCOMPRESSED = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
}
_Context = tuple[uid.UID, uid.UID]
"""A class and one transfer syntax."""


@dataclass(frozen=True)
class Answer:
    """What came of sending one object. `note` ends a sentence about the peer."""

    verdict: Literal["stored", "later", "away", "never"]
    """It is "away" if there was no association, so that no other object would fare better."""
    note: str | None = None


class Unreachable(Exception):
    """No association came about. The message ends a sentence about the peer."""


def send(
    entity: AE, peer: Peer, paths: Sequence[Path], may_send: Callable[[Path], bool] = lambda _: True
) -> Iterator[Answer]:
    """Send files in order, on as few associations as will do, with an answer for each.

    It ends after "later" or "away", or when `may_send`, asked just before each file, says no.
    """
    for batch in _batches(paths, peer):
        try:
            with _associated(entity, peer, [c for _, some in batch for c in some]) as association:
                for path, contexts in batch:
                    if not may_send(path):
                        return
                    answer = _store(association, path, contexts)
                    yield answer
                    if answer.verdict == "later":
                        return
        except Unreachable as error:
            yield Answer("away", str(error))
            return


def probe(entity: AE, peer: Peer, classes: Iterable[uid.UID]) -> set[uid.UID]:
    """Echo a peer, and return those of the classes that it takes. Raises `Unreachable`."""
    echo = (uid.UID(VERIFICATION), uid.ImplicitVRLittleEndian)
    contexts = [(one, _UNCOMPRESSED[name]) for one in classes for name in peer.syntaxes]
    with _associated(entity, peer, [echo, *contexts]) as association:
        accepted = _accepted(association)
        if echo in accepted and association.send_c_echo().get("Status") != 0:
            raise Unreachable("takes the association, but fails C-ECHO")
    return {sop_class for sop_class, _ in accepted - {echo}}


def _batches(paths: Sequence[Path], peer: Peer) -> list[list[tuple[Path, list[_Context]]]]:
    """Each file with the contexts that suit it, best first, in runs that fit one association."""
    batches: list[list[tuple[Path, list[_Context]]]] = []
    proposed: set[_Context] = set()
    for path in paths:
        meta = read_file_meta_info(path)
        syntaxes = [meta.TransferSyntaxUID]
        if meta.TransferSyntaxUID in _UNCOMPRESSED.values():
            syntaxes = [_UNCOMPRESSED[name] for name in peer.syntaxes]
        contexts = [(meta.MediaStorageSOPClassUID, syntax) for syntax in syntaxes]
        proposed.update(contexts)
        if not batches or len(proposed) > _MOST_CONTEXTS:
            batches.append([])
            proposed = set(contexts)
        batches[-1].append((path, contexts))
    return batches


@contextmanager
def _associated(entity: AE, peer: Peer, contexts: Sequence[_Context]) -> Iterator[Association]:
    """One context for each syntax, so that the choice among them stays ours."""
    assert peer.port
    entity.connection_timeout = peer.connect_seconds

    def opened(event: evt.Event) -> None:
        tune(event.assoc, peer.connect_seconds, peer.timeout_seconds)

    try:
        association = entity.associate(
            peer.host,
            peer.port,
            [build_context(*context) for context in dict.fromkeys(contexts)],
            peer.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, opened)],
        )
    except OSError as error:
        raise Unreachable(f"can't be reached ({error.strerror})") from None
    if association.is_rejected:
        answer = association.acceptor.primitive
        raise Unreachable(f"rejects the association ({answer and answer.reason_str})")
    if not association.is_established and not association.rejected_contexts:
        raise Unreachable("does not answer")
    try:
        yield association
    finally:
        association.release()


def _accepted(association: Association) -> set[_Context]:
    return {
        (context.abstract_syntax, context.transfer_syntax[0])
        for context in association.accepted_contexts
        if context.abstract_syntax
    }


def _store(association: Association, path: Path, contexts: Sequence[_Context]) -> Answer:
    accepted = _accepted(association)
    syntax = next((context[1] for context in contexts if context in accepted), None)
    if syntax is None:
        return Answer("never", f"does not accept {contexts[0][0].name}")
    try:
        status = association.send_c_store(_in_syntax(path, syntax)).get("Status")
    except RuntimeError:  # the association has ended
        status = None
    if status is None:
        return Answer("later", "broke off the transfer")
    if status == 0 or status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116):
        return Answer("stored", f"stored it with warning 0x{status:04X}" if status else None)
    if status == 0x0111:  # a duplicate: an earlier try arrived, and only its answer was lost
        return Answer("stored")
    transient = status >> 8 == 0xA7 or status in (0x0110, 0x0213)
    return Answer("later" if transient else "never", f"answered 0x{status:04X}")


def _in_syntax(path: Path, syntax: uid.UID) -> Dataset:
    stored = dcmread(path)
    if stored.file_meta.TransferSyntaxUID == syntax:
        return stored
    # A new data set has no encoding of its own, which pynetdicom would prefer to the one asked for.
    converted = Dataset({element.tag: element for element in stored})
    converted.file_meta = stored.file_meta
    converted.file_meta.TransferSyntaxUID = syntax
    return converted
