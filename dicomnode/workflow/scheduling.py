"""When studies are planned, and when a job's wait is over."""

import logging
import time
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from dicomnode.config import NodeSettings
from dicomnode.errors import Refusal
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.stacks import Stack
from dicomnode.logs import log_fault
from dicomnode.worker.planning import Plan
from dicomnode.workflow.confirming import Confirmer, Word
from dicomnode.workflow.holds import Contents
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.listing import has_results
from dicomnode.workflow.pairing import (
    ARRIVAL,
    SEARCH,
    Pairing,
    hold_on_to_priors,
    jobs_with_priors,
    replan_dependants,
)
from dicomnode.workflow.reconciling import reconcile
from dicomnode.workflow.revising import lost_drops
from dicomnode.workflow.routing import Router, joined
from dicomnode.workflow.shelf import Shelf, is_arriving, settled_before
from dicomnode.workflow.spool import Spool, contents_of
from dicomnode.workflow.states import FOR_REVIEW, WAITING, audit, dispatch, fail_study, move
from dicomnode.workflow.tables import InstanceRow, JobRow, StudyRow

log = logging.getLogger(__name__)
_NEXT = (
    select(StudyRow)
    .filter_by(planned=False)
    .where(StudyRow.last_heard_at <= bindparam("before"), StudyRow.awaited.is_(None))
    .order_by(StudyRow.last_heard_at, StudyRow.last_image_at)
    .limit(1)
)
_prior = aliased(StudyRow)
# New images of its prior may yet supersede a result.
_WAITING = WAITING.where(~exists().where(_prior.uid == JobRow.prior_uid, ~_prior.planned))


class Planner:
    """Keeps each study's jobs in step with its images."""

    def __init__(self, node: NodeSettings, ledger: Ledger, spool: Spool, router: Router) -> None:
        self._node, self._ledger, self._spool, self._router = node, ledger, spool, router
        self._shelf = Shelf(ledger)

    def sweep(self) -> bool:
        """Plan the study that has been settled for longest. True if there was one."""
        with self._ledger.reading() as session:
            study = session.scalars(
                _NEXT, {"before": settled_before(self._node, time.time())}
            ).first()
        if study:
            self._plan(study)
        return study is not None

    def _plan(self, study: StudyRow) -> None:
        study_uid, last_image_at = study.uid, study.last_image_at
        contents, plans, verdicts, wait = Contents([], []), list[Plan](), [], None
        faults: dict[str, str] = {}  # by pipeline, or for the whole study
        try:
            contents = contents_of(self._ledger, study_uid)
            stacks = stacks_of(contents.images)
            unpaired = self._router.requested(study, stacks)
            plans, wait = self._with_priors(study, contents, stacks, unpaired)
            verdicts = self._router.verdicts(stacks, plans)
            faults = {plan.route.pipeline: plan.fault for plan in plans if plan.fault}
        except Refusal as refusal:
            faults[""] = f"A file of this study in the spool {refusal}. Send the study again."
        except Exception as error:  # one study's headers must not stop the others
            log_fault("Planning", error)
            raised = type(error).__name__
            faults[""] = f"Planning raised {raised}. Run `dicomnode route` on the study."
        with self._ledger.transaction() as session:
            study = session.get_one(StudyRow, study_uid)
            if study.last_image_at != last_image_at or not hold_on_to_priors(session, plans):
                return
            if study.only_adds:
                verdicts = joined(study.verdicts, verdicts)
            else:
                replan_dependants(session, study)
            study.planned, study.verdicts, study.prior_wait = True, verdicts, wait
            _forget_lost(session, study, contents.lost)
            # The study from which images have moved is in doubt too.
            twins = StudyRow.uid.in_(contents.twin_studies), StudyRow.last_image_at < last_image_at
            news = {"planned": False, "last_image_at": last_image_at}
            session.execute(update(StudyRow).where(*twins).values(news))
            reconcile(session, study, plans, contents, self._ledger.data_dir)
            for pipeline, fault in faults.items():
                fail_study(session, study, fault, pipeline=pipeline)
            if not (faults or any(plan.taken for plan in plans)):
                log.info("No route takes a study that arrived. `dicomnode route` says why.")

    def _with_priors(
        self, study: StudyRow, contents: Contents, stacks: Sequence[Stack], plans: list[Plan]
    ) -> tuple[list[Plan], str | None]:
        """Also gives what the study must wait for, before it is planned again."""
        if not any(plan.lacks for plan in plans):
            return plans, None
        # Asked first, so that a sender which finishes while the headers are read still counts.
        transfers, asked_at = self._spool.transfers(), time.time()
        stored = self._shelf.beside(study, contents, stacks)
        arriving = [
            one.study.uid
            for one in stored
            if is_arriving(one.study, self._node, transfers, asked_at)
        ]
        with self._ledger.reading() as session:
            pairing = Pairing(
                study, contents, jobs_with_priors(session, study.uid), stored, arriving
            )
        paired = [pairing.paired(plan) for plan in plans]
        waits = {wait for _, wait in paired}
        return [plan for plan, _ in paired], next(
            (w for w in (ARRIVAL, SEARCH) if w in waits), None
        )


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
            waiting = session.scalars(_WAITING).all()
            if not any(self._is_due(job, False, self._confirmer.word_on(job)) for job in waiting):
                return
        transfers = self._spool.transfers()
        with self._ledger.transaction() as session:
            for job in session.scalars(_WAITING).all():
                is_open, word = job.study_uid in transfers.open, self._confirmer.word_on(job)
                is_in_transit = job.study_uid in transfers.mid_object and not job.is_whole
                if not is_in_transit and self._is_due(job, is_open, word):
                    _end_wait(job, word.doubt if word else None)

    def _is_due(self, job: JobRow, is_open: bool, word: Word | None) -> bool:
        if word is None or (job.is_draft and job.prior_uid is not None):  # `Seeker` ends that wait
            return False
        if job.study.origin or job.is_whole:  # it came whole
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
    lost = lost_drops(job)
    if (job.review or doubt or lost) and (job.outcome == "ok" or has_results(job)):
        move(job, "held", " ".join(filter(None, [doubt, FOR_REVIEW, lost, job.refusal])))
    else:
        dispatch(job)
