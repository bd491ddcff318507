"""Deletes the files of finished studies, by age and when the disk runs low."""

import logging
import shutil
import time

from sqlalchemy import bindparam, delete, exists, or_, select
from sqlalchemy.sql.functions import coalesce

from dicomnode.config import Config
from dicomnode.errors import Refusal
from dicomnode.worker.job import Job
from dicomnode.workflow.backup import is_being_copied
from dicomnode.workflow.disk import free_gb
from dicomnode.workflow.holds import Contents
from dicomnode.workflow.labels import forget_names
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.spool import Spool, contents_of
from dicomnode.workflow.states import NODE
from dicomnode.workflow.tables import (
    AS_PRIOR,
    LISTINGS,
    OWED,
    UNDER_WAY,
    AuditRow,
    InstanceRow,
    JobRow,
    OutboxRow,
    StudyRow,
)

log = logging.getLogger(__name__)
_IS_UNFINISHED = or_(
    JobRow.state.in_([*UNDER_WAY, "held", "sending", "failed"]),
    JobRow.take_back,
    JobRow.outbox.any(OutboxRow.state.in_(OWED)),
    (JobRow.state == "refused") & JobRow.outbox.any(OutboxRow.state == "failed"),
)
_UNFINISHED = or_(
    *(
        exists().where(uid == StudyRow.uid, _IS_UNFINISHED)
        for uid in (JobRow.study_uid, JobRow.prior_uid)
    )
)
_DUE = (
    select(StudyRow.uid)
    .where(StudyRow.touched_at < bindparam("before"), StudyRow.planned, ~_UNFINISHED)
    .where(StudyRow.kept_until < bindparam("now"))
    .order_by(StudyRow.touched_at)
    .limit(bindparam("count"))
)


class Janitor:
    """A job's row outlives its files, so a study that is sent again is not analysed again."""

    def __init__(self, config: Config, ledger: Ledger, spool: Spool) -> None:
        self._config, self._ledger, self._spool = config, ledger, spool
        self._has_warned = False

    def sweep(self) -> bool:
        """Delete one study. True if one was due."""
        if is_being_copied(self._ledger.data_dir):
            return False
        node, retention = self._config.node, self._config.retention
        is_low = free_gb(self._ledger.data_dir) < retention.min_free_gb
        # However low the disk is, the rest of a study may still be on its way.
        age = max(node.gather_seconds, node.quiet_seconds, 0 if is_low else retention.days * 86_400)
        # Each open association can keep one study back.
        due = {"before": time.time() - age, "now": time.time(), "count": node.max_associations + 1}
        with self._ledger.reading() as session:
            study_uids = session.scalars(_DUE, due).all()
        why = "The disk was low." if is_low else f"It was {retention.days:g} days old."
        if any(self._delete(study_uid, due, why) for study_uid in study_uids):
            return True
        if is_low and not self._has_warned:
            log.warning("Less than retention.min_free_gb is free, and nothing may be deleted yet.")
        self._has_warned = is_low
        return False

    def _delete(self, study_uid: str, due: dict[str, float], why: str) -> bool:
        """Files go before rows, since a full disk may have no room for the commit."""
        essences = self._essences(study_uid)
        with self._spool.closed_to(study_uid) as folder, self._ledger.transaction() as session:
            if folder is None or study_uid not in session.scalars(_DUE, due).all():
                return False
            if is_being_copied(self._ledger.data_dir):
                return False
            jobs = session.scalars(select(JobRow).filter_by(study_uid=study_uid)).all()
            gone = [self._ledger.data_dir / job_folder(j.id) for j in jobs if not _is_only_copy(j)]
            for path in (folder, *gone):
                shutil.rmtree(path, ignore_errors=True)
            for job in jobs:
                job.purged, job.description = True, ""
                job.content = essences.get(job.id, job.content)
            kept = [job.id for job in jobs if _is_only_copy(job)]
            rows = InstanceRow.study_uid == study_uid, coalesce(InstanceRow.job_id, 0).not_in(kept)
            session.execute(delete(InstanceRow).where(*rows))
            listed = LISTINGS.c.StudyInstanceUID == study_uid
            session.execute(
                delete(LISTINGS).where(listed, coalesce(LISTINGS.c.job_id, 0).not_in(kept))
            )
            forget_names(session, study_uid)
            study = session.get_one(StudyRow, study_uid)
            study.touched_at = None
            study.verdicts, study.awaited = [], None  # both quote headers
            session.add(AuditRow(event="deleted", actor=NODE, study_uid=study_uid, detail=why))
        log.info("A finished study was deleted. %s", why)
        return True

    def _essences(self, study_uid: str) -> dict[int, str]:
        """For each job that stands, what will tell a copy of its images from a correction."""
        stands = JobRow.state != "superseded", JobRow.description != ""
        with self._ledger.reading() as session:
            rows = session.scalars(select(JobRow).filter_by(study_uid=study_uid).where(*stands))
            jobs = {row.id: Job.model_validate_json(row.description) for row in rows}
        try:
            contents = contents_of(self._ledger, study_uid) if jobs else Contents([], [])
        except Refusal:  # a damaged file must not keep its study, and all after it, for ever
            return {}
        return {number: contents.essence(job.image_uids) for number, job in jobs.items()}


def _is_only_copy(job: JobRow) -> bool:
    """A result that went to no peer, as on a route without `send_to`, and was asked for."""
    is_unsent = job.state == "delivered" and all(item.state == "pulled" for item in job.sent)
    return is_unsent and job.study.origin != AS_PRIOR
