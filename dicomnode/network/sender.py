"""C-ECHO and C-STORE to a peer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydicom import uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import build_context
from pynetdicom.association import Association

from dicomnode.config import Peer
from dicomnode.imaging.tags import UNREADABLE
from dicomnode.network.calling import MOST_CONTEXTS, Unreachable, associated
from dicomnode.network.entity import Entity
from dicomnode.network.storage import VERIFICATION, Originator
from dicomnode.network.transcoding import UNCOMPRESSED, in_syntax, syntaxes_for

_Context = tuple[uid.UID, uid.UID]
"""A class and one transfer syntax."""


@dataclass(frozen=True)
class Answer:
    """What came of sending one object. `note` ends a sentence about the peer."""

    verdict: Literal["stored", "later", "away", "never"]
    """It is "away" if there was no association, so that no other object would fare better."""
    note: str | None = None


@dataclass(frozen=True)
class Parcel:
    """A file, and the contexts that suit it, best first."""

    path: Path
    stored_as: uid.UID
    contexts: Sequence[_Context]

    @classmethod
    def of(cls, path: Path, syntaxes: Sequence[str]) -> "Parcel":
        """`syntaxes` are the names of the uncompressed ones to offer."""
        meta = read_file_meta_info(path)
        offers = syntaxes_for(meta.TransferSyntaxUID, syntaxes)
        return cls(
            path, meta.TransferSyntaxUID, [(meta.MediaStorageSOPClassUID, s) for s in offers]
        )


def send(
    entity: Entity,
    peer: Peer,
    paths: Sequence[Path],
    may_send: Callable[[Path], bool] = lambda _: True,
    originator: Originator | None = None,
) -> Iterator[Answer]:
    """Send files in order, on as few associations as will do, with an answer for each.

    It ends after "later" or "away", or when `may_send`, asked just before each file, says no.
    """
    for batch in _batches(Parcel.of(path, peer.syntaxes) for path in paths):
        try:
            with _offering(entity, peer, [c for one in batch for c in one.contexts]) as association:
                for parcel in batch:
                    if not may_send(parcel.path):
                        return
                    answer = store(association, parcel, originator)
                    yield answer
                    if answer.verdict == "later":
                        return
        except Unreachable as error:
            yield Answer("away", str(error))
            return


def probe(entity: Entity, peer: Peer, classes: Iterable[uid.UID]) -> set[uid.UID]:
    """Echo a peer, and return those of the classes that it takes. Raises `Unreachable`."""
    echo = (uid.UID(VERIFICATION), uid.ImplicitVRLittleEndian)
    contexts = [(one, UNCOMPRESSED[name]) for one in classes for name in peer.syntaxes]
    with _offering(entity, peer, [echo, *contexts]) as association:
        accepted = _accepted(association)
        if echo in accepted and association.send_c_echo().get("Status") != 0:
            raise Unreachable("takes the association, but fails C-ECHO")
    return {sop_class for sop_class, _ in accepted - {echo}}


def store(association: Association, parcel: Parcel, originator: Originator | None = None) -> Answer:
    """One C-STORE, on an association in either direction."""
    accepted = _accepted(association)
    syntax = next((context[1] for context in parcel.contexts if context in accepted), None)
    if syntax is None:
        return Answer("never", f"does not accept {parcel.contexts[0][0].name}")
    try:
        source = parcel.path if syntax == parcel.stored_as else in_syntax(parcel.path, syntax)
    except (*UNREADABLE, RuntimeError):
        return Answer("never", f"does not accept {parcel.stored_as.name}, and it can't be decoded")
    title, message_id = originator or (None, None)
    try:
        answer = association.send_c_store(source, originator_aet=title, originator_id=message_id)
    except RuntimeError:  # the association has ended
        return answer_to(None)
    return answer_to(answer.get("Status"))


def answer_to(status: int | None) -> Answer:
    """What the status of a C-STORE means, or the failure reason of a STOW-RS."""
    if status is None:
        return Answer("later", "broke off the transfer")
    if status == 0 or status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116):
        return Answer("stored", f"stored it with warning 0x{status:04X}" if status else None)
    if status == 0x0111:  # a duplicate: an earlier try arrived, and only its answer was lost
        return Answer("stored")
    transient = status >> 8 == 0xA7 or status in (0x0110, 0x0213)
    return Answer("later" if transient else "never", f"answered 0x{status:04X}")


def _batches(parcels: Iterable[Parcel]) -> list[list[Parcel]]:
    """Runs that fit one association."""
    batches: list[list[Parcel]] = []
    proposed: set[_Context] = set()
    for parcel in parcels:
        proposed.update(parcel.contexts)
        if not batches or len(proposed) > MOST_CONTEXTS:
            batches.append([])
            proposed = set(parcel.contexts)
        batches[-1].append(parcel)
    return batches


def _offering(
    entity: Entity, peer: Peer, contexts: Sequence[_Context]
) -> AbstractContextManager[Association]:
    """One context for each syntax, so that the choice among them stays ours."""
    return associated(entity, peer, [build_context(*one) for one in dict.fromkeys(contexts)])


def _accepted(association: Association) -> set[_Context]:
    return {
        (context.abstract_syntax, context.transfer_syntax[0])
        for context in association.accepted_contexts
        if context.abstract_syntax and context.as_scu
    }
