"""When jobs are made, replaced, started and released."""

import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.config import NodeSettings
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import read_instance
from dicomnode.imaging.series import stacks_of
from dicomnode.results.result import Predecessor
from dicomnode.worker.planning import Plan
from dicomnode.workflow.delivery import settle
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.tables import JobRow, StudyRow

log = logging.getLogger(__name__)
_SETTLE_SECONDS = 2.0


class Planner:
    """Keeps each study's jobs in step with its images."""

    def __init__(self, node: NodeSettings, ledger: Ledger, spool: Spool, router: Router) -> None:
        self._node, self._ledger, self._spool, self._router = node, ledger, spool, router
        self._started_at = time.time()

    def sweep(self) -> None:
        """Plan the studies that have settled, and move on the jobs whose wait is over."""
        settled_before = time.time() - min(_SETTLE_SECONDS, self._node.quiet_seconds)
        with self._ledger.transaction() as session:
            due = (
                select(StudyRow)
                .filter_by(planned=False)
                .where(StudyRow.last_image_at <= settled_before)
            )
            studies = session.scalars(due).all()
        for study in studies:
            self._plan(study.uid, study.last_image_at)
        with self._ledger.transaction() as session:
            for job in session.scalars(select(JobRow).filter_by(state="waiting")):
                self._end_wait(job)

    def _plan(self, study_uid: str, last_image_at: float) -> None:
        plans, fault = [], None
        try:
            plans = self._router.plans(stacks_of(self._spool.images_of(study_uid)))
        except Refusal as refusal:
            fault = f"A file of this study in the spool {refusal}. Send the study again."
        except Exception as error:  # one study's headers must not stop the others
            fault = f"Planning raised {type(error).__name__}. Run `dicomnode route` on the study."
        with self._ledger.transaction() as session:
            study = session.get_one(StudyRow, study_uid)
            if study.last_image_at != last_image_at:
                return
            study.planned = True
            self._reconcile(session, study, [plan for plan in plans if plan.job])
            if fault:
                log.error("A study could not be planned. %s", fault)
                session.add(JobRow(study=study, state="failed", reason=fault))
            elif not any(plan.job for plan in plans):
                log.info("No route takes a study that arrived. `dicomnode route` says why.")

    def _reconcile(self, session: Session, study: StudyRow, plans: Sequence[Plan]) -> None:
        rows = session.scalars(
            select(JobRow).filter_by(study_uid=study.uid).order_by(JobRow.id)
        ).all()
        wanted: dict[str, list[Plan]] = defaultdict(list)
        for plan in plans:
            assert plan.job
            wanted[plan.job.identity].append(plan)
        lineages = {key for plan in plans for key in plan.lineage}
        for row in rows:
            is_void = row.state == "failed" and row.outcome is None
            is_unsent = row.state in ("waiting", "queued", "running")
            if row.state == "superseded":
                continue
            if row.identity in wanted and not is_void:
                row.incomplete = any(plan.incomplete for plan in wanted.pop(row.identity))
            elif is_void or is_unsent or lineages & set(row.lineage):
                self._supersede(row)
        for same in wanted.values():
            row = self._new_job(study, same, rows)
            session.add(row)
            session.flush()
            log.info("Job %d (%s) is queued.", row.id, row.pipeline)

    def _new_job(self, study: StudyRow, plans: Sequence[Plan], earlier: Sequence[JobRow]) -> JobRow:
        """One job for all the routes that ask for the same work."""
        assert plans[0].job
        job = plans[0].job.relative_to(self._ledger.data_dir)
        lineage = {key for plan in plans for key in plan.lineage}
        job.predecessor = self._predecessor([row for row in earlier if lineage & set(row.lineage)])
        return JobRow(
            study=study,
            pipeline=job.pipeline,
            identity=job.identity,
            description=job.model_dump_json(),
            series_uids=list(dict.fromkeys(stack.series_uid for stack in plans[0].taken)),
            lineage=sorted(lineage),
            incomplete=any(plan.incomplete for plan in plans),
            send_to=list(dict.fromkeys(peer for plan in plans for peer in plan.route.send_to)),
            state="queued",
        )

    def _supersede(self, row: JobRow) -> None:
        log.info("Job %d is superseded.", row.id)
        if row.outcome and not any(item.offered for item in row.outbox):
            shutil.rmtree(self._ledger.data_dir / job_folder(row.id), ignore_errors=True)
        row.state, row.reason = "superseded", "More images of the study arrived."
        for item in row.outbox:
            if item.state == "pending":
                item.state = "dropped"

    def _predecessor(self, rows: Sequence[JobRow]) -> Predecessor | None:
        """The newest superseded result among these that a peer may hold."""
        for row in reversed(rows):
            sent = [item for item in row.outbox if item.offered]
            if row.state == "superseded" and sent:
                created = f"{datetime.fromtimestamp(row.created_at):%Y-%m-%d %H:%M:%S}"
                report = next((item.file for item in sent if item.file.endswith("sr.dcm")), None)
                if report is None or not (self._ledger.data_dir / report).exists():
                    return Predecessor(created=created)
                instance = read_instance(self._ledger.data_dir / report)
                return Predecessor(created=created, report_uids=(instance.series_uid, instance.uid))
        return None

    def _end_wait(self, job: JobRow) -> None:
        # While the node was down, a sender's silence said nothing about its series.
        silence = time.time() - max(job.study.last_heard_at, self._started_at)
        needed = max(self._node.quiet_seconds, self._node.gather_seconds if job.incomplete else 0)
        if job.study.planned and silence >= needed:
            job.state = "sending" if job.outcome == "ok" else "refused"
            log.info("Job %d is %s.", job.id, job.state)
            settle(job)
