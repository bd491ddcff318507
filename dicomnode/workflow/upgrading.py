"""A job runs with the versions that are there when its turn comes."""

import copy
import logging
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.worker.discovery import Declaration, declare_apart
from dicomnode.worker.job import Job
from dicomnode.worker.models import site_label
from dicomnode.workflow.actions import plan_again
from dicomnode.workflow.facts import PIPELINES, fact, note
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.routing import Router
from dicomnode.workflow.tables import UNDER_WAY, JobRow

log = logging.getLogger(__name__)
_FIRST = "1.0"
"""Every shipped version, in the release that did not yet note them."""
_YET_TO_RUN = select(JobRow).where(
    JobRow.state.in_([*UNDER_WAY, "held", "failed"]),
    JobRow.outcome.is_(None),
    JobRow.description != "",
)


def adopt_versions(ledger: Ledger, router: Router) -> None:
    """After an upgrade. A revision keeps its own, since its findings were made by them."""
    with ledger.reading() as session:
        others = {row.pipeline for row in session.scalars(_YET_TO_RUN)} - router.known.keys()
    installed = {**declare_apart(others - router.broken.keys()), **router.known}
    with ledger.transaction() as session:
        for row in session.scalars(_YET_TO_RUN).all():
            job, now = Job.model_validate_json(row.description), installed.get(row.pipeline)
            if isinstance(now, Declaration) and not job.revision:
                job = job.with_versions(now.version, now.models)
                job.options = {**now.settings({}), **job.options}
                row.description = job.model_dump_json()
                row.identity = row.identity if row.hold else job.identity


def adopt_site_models(row: JobRow, job: Job) -> None:
    """As a job starts, since a folder's weights may be replaced. Raises if one is unusable."""
    if job.site_models and not job.revision:
        job.models |= {name: site_label(folder).version for name, folder in job.site_models.items()}
        row.identity, row.description = job.identity, job.model_dump_json()


def earlier_identities(session: Session, job: Job, rows: Sequence[JobRow]) -> set[str]:
    """Those that a job would have had before an upgrade, if one of these rows may be it."""
    if not rows:
        return set()
    works = [Job.model_validate_json(row.description) for row in rows if row.description]
    releases = [
        (_FIRST, dict.fromkeys(job.models, _FIRST)),
        *fact(session, PIPELINES).get("versions", {}).get(job.pipeline, ()),
        *((work.version, work.models) for work in works if work.site_models == job.site_models),
    ]
    return {job.with_versions(*release).identity for release in releases}


def follow_pipelines(ledger: Ledger, router: Router) -> None:
    """Say which are broken, and plan again the studies that have waited for one that is mended."""
    for pipeline, why in router.broken.items():
        log.error("%s Its studies are kept, as failed jobs.", why, extra={"pipeline": pipeline})
    stalled = select(JobRow).filter_by(state="failed", identity="")
    with ledger.transaction() as session:
        versions = copy.deepcopy(fact(session, PIPELINES).get("versions", {}))
        for name, declared in router.known.items():
            if (now := [declared.version, declared.models]) not in versions.setdefault(name, []):
                versions[name].append(now)
        note(session, PIPELINES, broken=list(router.broken.values()), versions=versions)
        for row in session.scalars(stalled.where(JobRow.pipeline.in_(router.pipelines))).all():
            plan_again(row.study)
