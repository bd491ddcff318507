"""A peer that can be searched and retrieved from, whichever protocol it speaks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from dicomnode.config import Peer, WebPeer
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import Query, Row
from dicomnode.network.storage import Inbox

MOST_ANSWERS = 50_000
"""An answer is cut off here, like one that a peer has capped."""


@dataclass(frozen=True)
class Answers:
    """The matches of one query."""

    rows: Sequence[Row]
    cut: str | None = None
    """How the peer showed that there may be more, as the end of a sentence about it."""


@dataclass(frozen=True)
class Order:
    """A series, or with `uids` some of its instances."""

    study_uid: str
    series_uid: str
    classes: Collection[str]
    """Empty if the peer does not tell."""
    uids: Sequence[str] = ()


@dataclass(frozen=True)
class Tally:
    """What a peer says of a retrieve. Only what has arrived proves anything."""

    problem: str | None = None
    """The end of a sentence about the peer."""
    count: int | None = None
    """How many objects it meant to send."""
    may_follow: bool = False
    """Objects of a C-MOVE could still come."""


class NotOffered(Exception):
    """A way of retrieving that is not worth another try. It ends a sentence about the peer."""


class Archive(Protocol):
    """Each method may raise `Unreachable`."""

    @property
    def entity(self) -> Entity:
        """Who calls it."""

    @property
    def peer(self) -> Peer | WebPeer:
        """Its entry in the configuration."""

    @property
    def methods(self) -> Sequence[str]:
        """Its ways of retrieving, best first."""

    def find(self, query: Query) -> Answers:
        """One query, in the study root."""

    def retrieve(self, method: str, order: Order, inbox: Inbox) -> Tally:
        """One request. The objects of a "move" go to the node's listener, and not to `inbox`."""

    def close(self) -> None:
        """Let go of any connection. The next query opens another."""
