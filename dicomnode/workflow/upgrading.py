"""After an upgrade, jobs that have yet to run take the versions that are now installed."""

from sqlalchemy import select

from dicomnode.worker.discovery import Declaration, declare_apart
from dicomnode.worker.job import Job
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import UNDER_WAY, JobRow

_YET_TO_RUN = select(JobRow).where(
    JobRow.state.in_([*UNDER_WAY, "held", "failed"]),
    JobRow.outcome.is_(None),
    JobRow.description != "",
)


def adopt_versions(ledger: Ledger, known: dict[str, Declaration]) -> None:
    """A revision keeps its own, since its findings were made by them."""
    with ledger.reading() as session:
        others = {row.pipeline for row in session.scalars(_YET_TO_RUN)} - known.keys()
    installed = {**(declare_apart(others) if others else {}), **known}
    with ledger.transaction() as session:
        for row in session.scalars(_YET_TO_RUN).all():
            job, now = Job.model_validate_json(row.description), installed.get(row.pipeline)
            if isinstance(now, Declaration) and not job.revision:
                job.version, job.models = now.version, dict(now.models)
                job.options = {**now.settings({}), **job.options}
                row.description = job.model_dump_json()
