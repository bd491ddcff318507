"""Brings a study's jobs into line with its plans."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.hashing import digest
from dicomnode.results.result import Predecessor
from dicomnode.worker.job import Job
from dicomnode.worker.planning import Plan
from dicomnode.workflow.holds import Contents, Hold
from dicomnode.workflow.labels import label_for
from dicomnode.workflow.states import ROUTED_AGAIN, audit, move, retire, revive
from dicomnode.workflow.tables import UNDER_WAY, AuditRow, JobRow, StudyRow
from dicomnode.workflow.upgrading import earlier_identities


@dataclass(frozen=True)
class _Wanted:
    """One job for all the routes that ask for the same work."""

    plans: Sequence[Plan]
    job: Job
    lineage: set[str]
    series_uids: list[str]
    content: str
    essence: str
    """Empty, unless an earlier job's images have been deleted."""
    hold: Hold | None
    identities: set[str]
    """Those that the job has, and had with earlier versions."""

    @property
    def identity(self) -> str:
        """A held job is a question about the work, not the work itself."""
        return (
            digest([self.job.identity, self.hold.model_dump()]) if self.hold else self.job.identity
        )

    def is_met_by(self, row: JobRow) -> bool:
        return row.identity == self.identity and self._has_its_images(row)

    def was_met_by(self, row: JobRow) -> bool:
        """Whether it is the same work but for an upgrade, which is no reason to do it again."""
        return not self.hold and row.identity in self.identities and self._has_its_images(row)

    def _has_its_images(self, row: JobRow) -> bool:
        content = self.essence if row.purged else self.content
        return row.content == content and not (row.has_crashed or row.is_draft)

    def follows(self, row: JobRow) -> bool:
        return not self.lineage.isdisjoint(row.lineage)

    def may_rewrite(self, row: JobRow) -> bool:
        """A person may be looking at a held job, so another question gets another number."""
        is_same = (row.identity, row.content) == (self.identity, self.content)
        return row.is_draft and self.follows(row) and (is_same or row.state != "held")


def reconcile(
    session: Session, study: StudyRow, plans: Sequence[Plan], contents: Contents, data_dir: Path
) -> None:
    """Keep the jobs that are still wanted, supersede those that are not, and add the rest."""
    rows = session.scalars(select(JobRow).filter_by(study_uid=study.uid).order_by(JobRow.id)).all()
    unclaimed = [row for row in rows if row.state != "superseded" or row.take_back]
    same_work: dict[str, list[Plan]] = defaultdict(list)
    for plan in plans:
        if plan.job:
            same_work[plan.job.identity].append(plan)
    wanted = [_wanted(session, same, contents, study, unclaimed) for same in same_work.values()]
    unmet = _claim(wanted, unclaimed, _Wanted.is_met_by)
    if unmet and not _is_routed_again(session, study):
        unmet = _claim(unmet, unclaimed, _Wanted.was_met_by)
    if study.only_adds:  # no request is taken beside a draft, so these are its own
        unclaimed = [row for row in unclaimed if row.is_draft]
    targets = []
    for one in unmet:
        draft = next(filter(one.may_rewrite, unclaimed), None)
        if draft:
            unclaimed.remove(draft)
        targets.append(draft or JobRow(state=""))
    for row in unclaimed:
        if _is_outdated(row, wanted):
            retire(row, "superseded", _why_outdated(row, [o for o in unmet if o.follows(row)]))
    for one, row in zip(unmet, targets, strict=True):
        predecessor = _predecessor([earlier for earlier in rows if one.follows(earlier)])
        job = one.job.relative_to(data_dir).model_copy(update={"predecessor": predecessor})
        label = label_for(session, study.uid, one.plans[0].taken[0].frames[0].instance.tags.text)
        session.add(row)
        row.study, row.label = study, label
        _fill(row, one, job)
        session.flush()
        if not row.state:
            audit(row, "routed", row.pipeline)
        move(row, *_first_state(one))


def _claim(
    wanted: Sequence[_Wanted], unclaimed: list[JobRow], meets: Callable[[_Wanted, JobRow], bool]
) -> list[_Wanted]:
    """Take from `unclaimed` the rows that meet some of these, and give the others."""
    unmet = []
    for one in wanted:
        if row := next((row for row in unclaimed if meets(one, row)), None):
            unclaimed.remove(row)
            row.incomplete = any(plan.incomplete for plan in one.plans)
            if row.state == "superseded":
                revive(row)
        else:
            unmet.append(one)
    return unmet


def _is_routed_again(session: Session, study: StudyRow) -> bool:
    """Whether it is planned because a person has asked for that, who gets today's versions."""
    asked = select(AuditRow.id).filter_by(study_uid=study.uid, event=ROUTED_AGAIN)
    return session.scalars(asked.where(AuditRow.at >= study.last_image_at)).first() is not None


def _wanted(
    session: Session,
    plans: Sequence[Plan],
    contents: Contents,
    study: StudyRow,
    rows: Sequence[JobRow],
) -> _Wanted:
    job = plans[0].job
    assert job
    lineage = {key for plan in plans for key in plan.lineage}
    series_uids = list(dict.fromkeys(stack.series_uid for stack in plans[0].taken))
    related = [row for row in rows if lineage.intersection(row.lineage)]
    purged = [row for row in related if row.purged and row.state != "superseded"]
    essence = contents.essence(job.image_uids) if purged else ""
    identities = {job.identity, *earlier_identities(session, job, related)}

    def is_in_doubt(row: JobRow) -> bool:
        """Without the images of an earlier result, one stray or changed slice would replace it."""
        here = sum(image.series_uid in row.series_uids for image in contents.images)
        return here < row.image_count or (row.identity in identities and row.content != essence)

    unseen = {
        f"replace {row.id}": f"This would replace job {row.id}, whose images have been deleted "
        "here, with other or fewer images. If some are missing, send the whole study again."
        for row in filter(is_in_doubt, purged)
    }
    concerned = {*series_uids, *(uid for row in related if row.sent for uid in row.series_uids)}
    hold = contents.hold(concerned, study.accepted, unseen)
    content = contents.fingerprint(job.image_uids)
    return _Wanted(plans, job, lineage, series_uids, content, essence, hold, identities)


def _is_outdated(row: JobRow, wanted: Sequence[_Wanted]) -> bool:
    """A result that has left stands until a job that may run replaces it."""
    if row.state in ("superseded", "withdrawn", "rejected"):
        return False
    if row.has_crashed or row.state in (*UNDER_WAY, "held"):
        return True
    is_unsent = not row.sent and any(item.state == "pending" for item in row.outbox)
    return any(one.follows(row) and (is_unsent or not one.hold) for one in wanted)


def _why_outdated(row: JobRow, successors: Sequence[_Wanted]) -> str:
    if not row.identity:  # it only showed that a retrieve or the planning had failed
        return "It was tried again."
    if row.is_draft and not successors:
        return "It is no longer needed."
    if row.description and successors:
        work, job = Job.model_validate_json(row.description), successors[0].job
        if (work.version, work.models) != (job.version, job.models):
            return "The study is analysed again, with another version of the pipeline or a model."
    return "The study's images have changed."


def _fill(row: JobRow, wanted: _Wanted, job: Job) -> None:
    routes = [plan.route for plan in wanted.plans]
    row.pipeline, row.description = job.pipeline, job.model_dump_json()
    row.identity, row.content = wanted.identity, wanted.content
    row.lineage, row.series_uids = sorted(wanted.lineage), wanted.series_uids
    row.image_count = len(set(job.image_uids))
    row.incomplete = any(plan.incomplete for plan in wanted.plans)
    row.is_whole, row.prior_uid = wanted.plans[0].is_whole, job.prior.study if job.prior else None
    row.hold = wanted.hold.model_dump() if wanted.hold else None
    row.review, row.urgent = any(r.review for r in routes), any(r.urgent for r in routes)
    row.send_to = list(dict.fromkeys(peer for route in routes for peer in route.send_to))


def _first_state(wanted: _Wanted) -> tuple[str, str | None]:
    if wanted.hold:
        return "held", wanted.hold.reason
    if any(plan.gathering for plan in wanted.plans):
        if wanted.job.prior:
            return "waiting", "Its prior is still arriving, or is being sought at the peers."
        count = len(wanted.series_uids)
        return (
            "waiting",
            f"More series are expected; {count} so far. {wanted.job.refusal or ''}".strip(),
        )
    return "queued", None


def _predecessor(rows: Sequence[JobRow]) -> Predecessor | None:
    """The newest result among these that is no longer valid, and that a peer may hold."""
    for row in reversed(rows):
        if row.state in ("superseded", "withdrawn") and row.sent:
            reports = [(item.series_uid, item.uid) for item in row.sent if item.kind == "sr"]
            created = f"{datetime.fromtimestamp(row.created_at):%Y-%m-%d %H:%M:%S}"
            return Predecessor(created=created, report_uids=reports[0] if reports else None)
    return None
