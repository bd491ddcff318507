"""When studies are planned, and when a job's wait is over."""

import logging
import time
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from dicomnode.config import NodeSettings, Route
from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.series import stacks_of
from dicomnode.logs import log_fault
from dicomnode.workflow.confirming import Confirmer, Word
from dicomnode.workflow.holds import Contents
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.listing import has_results
from dicomnode.workflow.reconciling import reconcile
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import Spool, contents_of
from dicomnode.workflow.states import WAITING, audit, dispatch, fail_study, move
from dicomnode.workflow.tables import InstanceRow, JobRow, StudyRow

log = logging.getLogger(__name__)
_SETTLE_SECONDS = 2.0
_NEXT = (
    select(StudyRow)
    .filter_by(planned=False)
    .where(StudyRow.last_image_at <= bindparam("before"), StudyRow.awaited.is_(None))
    .order_by(StudyRow.last_image_at)
    .limit(1)
)


class Planner:
    """Keeps each study's jobs in step with its images."""

    def __init__(self, node: NodeSettings, ledger: Ledger, router: Router) -> None:
        self._node, self._ledger, self._router = node, ledger, router

    def sweep(self) -> bool:
        """Plan the study that has been settled for longest. True if there was one."""
        settled_before = time.time() - min(_SETTLE_SECONDS, self._node.quiet_seconds)
        with self._ledger.reading() as session:
            study = session.scalars(_NEXT, {"before": settled_before}).first()
        if study:
            self._plan(study)
        return study is not None

    def _plan(self, study: StudyRow) -> None:
        study_uid, last_image_at = study.uid, study.last_image_at
        contents, plans, verdicts, fault = Contents([], []), [], [], None
        try:
            contents = contents_of(self._ledger, study_uid)
            stacks = stacks_of(contents.images)
            plans = [] if study.origin else self._router.plans(stacks)
            for route in map(Route.model_validate, study.requests):
                try:
                    plans += Router([route], None, self._router.known).plans(stacks)
                except UsageError as error:  # its pipeline has gone, which must stop no other
                    fault = str(error)
            verdicts = self._router.verdicts(stacks, plans)
        except Refusal as refusal:
            fault = f"A file of this study in the spool {refusal}. Send the study again."
        except Exception as error:  # one study's headers must not stop the others
            log_fault("Planning", error)
            fault = f"Planning raised {type(error).__name__}. Run `dicomnode route` on the study."
        with self._ledger.transaction() as session:
            study = session.get_one(StudyRow, study_uid)
            if study.last_image_at != last_image_at:
                return
            study.planned, study.verdicts = True, verdicts
            _forget_lost(session, study, contents.lost)
            # The study from which images have moved is in doubt too.
            twins = StudyRow.uid.in_(contents.twin_studies), StudyRow.last_image_at < last_image_at
            session.execute(update(StudyRow).where(*twins).values(planned=False))
            reconcile(session, study, plans, contents, self._ledger.data_dir)
            if fault:
                fail_study(session, study, fault)
            elif not any(plan.job for plan in plans):
                log.info("No route takes a study that arrived. `dicomnode route` says why.")


def _forget_lost(session: Session, study: StudyRow, ids: Sequence[int]) -> None:
    """Files that have gone from the spool count as deleted by retention."""
    if ids:
        log.warning("%d files of a study are gone from the spool.", len(ids))
        session.execute(delete(InstanceRow).where(InstanceRow.id.in_(ids)))
        ended = JobRow.study_uid == study.uid, JobRow.state.in_(["delivered", "withdrawn"])
        session.execute(update(JobRow).where(*ended).values(purged=True))


class Timekeeper:
    """Moves waiting jobs on. Its deadlines follow from the ledger, so they survive a restart."""

    def __init__(
        self, node: NodeSettings, ledger: Ledger, spool: Spool, confirmer: Confirmer, since: float
    ) -> None:
        self._node, self._ledger, self._spool, self._confirmer = node, ledger, spool, confirmer
        self._started_at = since

    def sweep(self) -> None:
        """Move on each job whose study has been silent for long enough."""
        with self._ledger.reading() as session:
            waiting = session.scalars(WAITING).all()
            if not any(self._is_due(job, False, self._confirmer.word_on(job)) for job in waiting):
                return
        transfers = self._spool.transfers()
        with self._ledger.transaction() as session:
            for job in session.scalars(WAITING).all():
                is_open, word = job.study_uid in transfers.open, self._confirmer.word_on(job)
                if job.study_uid not in transfers.mid_object and self._is_due(job, is_open, word):
                    _end_wait(job, word.doubt if word else None)

    def _is_due(self, job: JobRow, is_open: bool, word: Word | None) -> bool:
        if word is None:
            return False
        if job.study.origin:  # it came whole
            return True
        # While the node was down, a sender's silence said nothing about its series.
        silence = time.time() - max(job.study.last_heard_at, self._started_at)
        expects_more = job.is_draft or job.incomplete or is_open or word.waits
        gather_seconds = self._node.gather_seconds if expects_more else 0
        return silence >= max(self._node.quiet_seconds, gather_seconds)


def _end_wait(job: JobRow, doubt: str | None) -> None:
    if job.is_draft:
        job.incomplete = False  # it has had its wait
        move(job, "queued")
        return
    audit(job, "complete", "No more images are expected.")
    if (job.review or doubt) and (job.outcome == "ok" or has_results(job)):
        why = "It waits for review."
        move(job, "held", " ".join(filter(None, [doubt, why, job.refusal])))
    else:
        dispatch(job)
