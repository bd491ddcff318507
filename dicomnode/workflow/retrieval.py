"""Brings series from a peer into a folder, and proves that they are whole."""

import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

from dicomnode.config import Peer
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import PATIENT_KEYS, Instance, read_instance
from dicomnode.network.archive import Archive, NotOffered, Order, Tally
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import PAUSES_SECONDS, Series
from dicomnode.workflow.claims import Claim, Claims
from dicomnode.workflow.intake import Staging

_MOST_NAMED = 500
"""With more missing than this, the whole series is asked for again."""


def differences(study: Row, ours: Callable[[str], str]) -> list[str]:
    """The keys in which a peer names another patient. What either side leaves out is no clash."""
    return [key for key in PATIENT_KEYS if "" != study.get(key, "") != ours(key) != ""]


def title_of(name: str, archive: Archive) -> str:
    """What a route sees as the `CallingAETitle` of retrieved images."""
    return archive.peer.ae_title if isinstance(archive.peer, Peer) else name


class Retriever:
    """Retrieves from one peer. `listening` lasts for each C-MOVE."""

    def __init__(
        self,
        archive: Archive,
        claims: Claims,
        listening: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.archive = archive
        self._claims, self._listening = claims, listening

    def study(
        self,
        study: Row,
        wanted: Sequence[Series],
        folder: Path,
        held: Mapping[str, Collection[str]] = {},
    ) -> list[Instance]:
        """All of some series, but for what is `held` elsewhere. Raises `Unreachable` if short.

        What an earlier call left in the folder is not asked for again.
        """
        for series in wanted:
            self._series(series, folder / series.uid, held.get(series.uid, ()))
        instances: list[Instance] = []
        for path in (path for series in wanted for path in (folder / series.uid).glob("*.dcm")):
            try:
                instances.append(
                    one := read_instance(path, like=instances[-1] if instances else None)
                )
            except Refusal as refusal:
                path.unlink()
                raise Unreachable(f"sent a file that {refusal}") from None
            others = differences(study, one.tags.text)
            if others or one.study_uid != study["StudyInstanceUID"]:
                shutil.rmtree(folder)
                keys = ", ".join(others or ["StudyInstanceUID"])
                raise Unreachable(f"sent images that differ from its own record in {keys}")
        return instances

    def _series(self, series: Series, folder: Path, elsewhere: Collection[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():  # left by a crash, or deleted at the peer since
            if path.suffix != ".dcm" or (series.is_listed and path.stem not in series.classes):
                path.unlink()
        with ExitStack() as stack:
            attempt = _Attempt(series, folder, elsewhere)
            methods = list(self.archive.methods)
            for pause in PAUSES_SECONDS:
                time.sleep(pause * (bool(methods) and not self.archive.entity.is_closed))
                for method in list(methods):
                    if not attempt.is_whole() and not self._ask(method, attempt, stack):
                        methods.remove(method)
                if attempt.is_whole():
                    break
            is_whole = attempt.is_whole()
            if attempt.claim:  # a whole series accounts for one C-MOVE, and no more
                attempt.claim.is_settled = attempt.open_moves <= is_whole
        if not is_whole:
            raise Unreachable(attempt.shortfall())

    def _ask(self, method: str, attempt: "_Attempt", stack: ExitStack) -> bool:
        """One request. False if this method is of no use."""
        order = attempt.order()
        if method == "move" and not attempt.claim:
            source = title_of("", self.archive)
            attempt.claim = stack.enter_context(self._claims.on(order.series_uid, source))
            stack.enter_context(self._listening())
        try:
            with closing(Staging(attempt.folder, order.series_uid)) as inbox:
                attempt.note(order, self.archive.retrieve(method, order, inbox))
        except (NotOffered, Unreachable) as error:
            attempt.note(order, Tally(str(error)))
            return isinstance(error, Unreachable)
        return True


class _Attempt:
    """How far one series has come."""

    def __init__(self, series: Series, folder: Path, elsewhere: Collection[str]) -> None:
        self._series, self.folder, self._elsewhere = series, folder, elsewhere
        self.claim: Claim | None = None
        self.open_moves = 0
        """Those whose end does not rule out more objects."""
        self._problems: dict[str, None] = {}
        self._count = series.count
        self._ended_well = False

    def _held(self) -> set[str]:
        for path in self.claim.folder.glob("*.dcm") if self.claim else ():
            shutil.move(path, self.folder / "moving")  # it may be a copy, to another disk
            (self.folder / "moving").replace(self.folder / path.name)
        return {*self._elsewhere, *(path.stem for path in self.folder.glob("*.dcm"))}

    def is_whole(self) -> bool:
        """By the peer's list, its count and its counters. With none, a clean end must do."""
        held = self._held()
        is_known = self._series.count is not None or self._ended_well
        return is_known and not self._series.lacks(held) and len(held) >= (self._count or 1)

    def order(self) -> Order:
        """What is missing, where that can be named and the peer has not balked at names."""
        series, held = self._series, self._held()
        missing = sorted(series.classes.keys() - held)
        by_name = series.is_listed and held and len(missing) <= _MOST_NAMED
        uids = missing if by_name and len(self._problems) < 2 else []
        classes = set(series.classes.values())
        return Order(series.study_uid, series.uid, () if "" in classes else classes, uids)

    def note(self, order: Order, tally: Tally) -> None:
        """Take in what the peer said."""
        self.open_moves += tally.may_follow
        if tally.problem:
            self._problems[tally.problem] = None
        if not order.uids:
            self._ended_well = not tally.problem
            self._count = max(self._count or 0, tally.count or 0) or None

    def shortfall(self) -> str:
        """The end of a sentence about the peer."""
        number = self._series.row.get("SeriesNumber") or "without a number"
        how = "; it ".join(self._problems) or "reported success"
        of = f"of {self._count} " if self._count else ""
        return f"sent {len(self._held())} {of}images of series {number}: it {how}"
