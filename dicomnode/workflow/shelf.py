"""The studies of one patient that the node holds, among which a prior is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Select, func, or_, select
from sqlalchemy.orm import Session

from dicomnode.config import NodeSettings
from dicomnode.errors import Refusal
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.stacks import Stack
from dicomnode.worker.planning import by_study
from dicomnode.worker.priors import Offer
from dicomnode.workflow.holds import Contents
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.spool import Transfers, contents_of
from dicomnode.workflow.states import FOR_REVIEW
from dicomnode.workflow.tables import AS_PRIOR, JobRow, LabelRow, StudyRow

_SETTLE_SECONDS = 2.0
_HELD = "Its study is held, as its images conflict. Release it, or send it again corrected."


def settled_before(node: NodeSettings, now: float) -> float:
    """Work may start on a study that has been silent since this time."""
    return now - min(_SETTLE_SECONDS, node.quiet_seconds)


def is_arriving(study: StudyRow, node: NodeSettings, transfers: Transfers, now: float) -> bool:
    """Whether slices have just come, or their sender is still connected."""
    is_open = study.uid in transfers.open and now - study.last_heard_at < node.gather_seconds
    return not study.origin and (is_open or study.last_heard_at > settled_before(node, now))


def patient_ids_of(study: StudyRow) -> Select[str]:
    """Those under which a study has come. An empty one matches nobody."""
    ids = select(LabelRow.patient_id).filter_by(study_uid=study.uid)
    return ids.where(LabelRow.patient_id != "")


def studies_beside(session: Session, study: StudyRow) -> dict[StudyRow, float]:
    """The stored studies under one of this one's patient IDs, and when each began to arrive.

    The latest is first. What people upload or fetch never serves a live study.
    """
    query = (
        select(StudyRow, first := func.min(LabelRow.received_at))
        .join(LabelRow, LabelRow.study_uid == StudyRow.uid)
        .where(LabelRow.patient_id.in_(patient_ids_of(study)), StudyRow.touched_at.is_not(None))
        .where(StudyRow.awaited.is_(None))
        .group_by(StudyRow.uid)
        .order_by(first.desc())
    )
    if not study.origin:
        query = query.where(or_(StudyRow.origin.is_(None), StudyRow.origin == AS_PRIOR))
    return dict(session.execute(query).tuples().all())


@dataclass(frozen=True)
class Stored:
    """A study with its headers. A series that is held has that as its `problem`."""

    study: StudyRow
    began_at: float
    contents: Contents
    stacks: Sequence[Stack]

    def offers(self, before: float | None) -> list[Offer]:
        """To an image that arrived at a time. What was not sent here has no order of arrival."""
        came_first = None if self.study.origin or before is None else self.began_at < before
        return [Offer(stacks, came_first) for stacks in by_study(self.stacks)]


class Shelf:
    """It keeps the last patient's headers, as an operation sends one X-ray after another."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: dict[tuple[str, float], tuple[Contents, Sequence[Stack]]] = {}

    def beside(self, study: StudyRow, contents: Contents, stacks: Sequence[Stack]) -> list[Stored]:
        """As `studies_beside`. The study's own headers are given, to be read only once."""
        with self._ledger.reading() as session:
            studies = studies_beside(session, study)
            doubted = _doubted(session, [one.uid for one in studies])
        known = {**self._read, (study.uid, study.last_image_at): (contents, stacks)}
        self._read, found = {}, []
        for one, began_at in studies.items():
            key = (one.uid, one.last_image_at)
            contents, stacks = self._read[key] = known.get(key) or self._headers_of(one.uid)
            series_uids = {stack.series_uid for stack in stacks}
            held = doubted | {uid for uid in series_uids if contents.hold([uid], one.accepted, {})}
            stacks = [_as_held(stack) if stack.series_uid in held else stack for stack in stacks]
            found.append(Stored(one, began_at, contents, stacks))
        return found

    def _headers_of(self, study_uid: str) -> tuple[Contents, Sequence[Stack]]:
        try:
            contents = contents_of(self._ledger, study_uid)
        except Refusal:  # the study's own job shows the damage
            contents = Contents([], [])
        return contents, stacks_of(contents.images)


def _doubted(session: Session, study_uids: Sequence[str]) -> set[str]:
    """The series of which a peer says that they are short, or another patient's."""
    held = select(JobRow.series_uids).filter_by(state="held", prior_uid=None)
    held = held.where(JobRow.study_uid.in_(study_uids), JobRow.outcome.is_not(None))
    lists = session.scalars(held.where(~JobRow.reason.startswith(FOR_REVIEW)))
    return {uid for some in lists for uid in some}


def _as_held(stack: Stack) -> Stack:
    return replace(stack, grid=None, ragged_grid=None, problem=_HELD)
