"""Finding jobs, and acting on them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from dicomnode.web.access import Here, Operator, Reviewer, Viewer
from dicomnode.workflow import actions, browsing, details, revising
from dicomnode.workflow.browsing import Number, State, Wanted
from dicomnode.workflow.holds import Keep

router = APIRouter(prefix="/jobs", tags=["Jobs"])
Json = dict[str, Any]


class Decision(BaseModel):
    """On a held job."""

    version: str = Field(description="The job's `version`, as it was when it was looked at.")


class Release(Decision):
    """`keep` chooses between versions of an image."""

    keep: Keep = "last"


class Drop(Decision):
    """`findings` are ids in the job's result."""

    findings: list[int] = Field(max_length=1000)


@router.get("")
def list_jobs(
    site: Here,
    caller: Viewer,
    state: State | None = None,
    before: Annotated[Number | None, Query(description="The `next` of the page before.")] = None,
) -> Json:
    """The newest 50 as `items`, and in `next` what gives those before them."""
    return search_jobs(site, caller, Wanted(state=state, before=before))


@router.post("/search")
def search_jobs(site: Here, caller: Viewer, wanted: Wanted) -> Json:
    """The same, by patient, accession number or date. It is a POST, to keep these out of URLs."""
    details.note_look(site.ledger, caller.actor, "searched", f"jobs{wanted}")
    return browsing.find_jobs(site.ledger, wanted)


@router.get("/{job_id}")
def get_job(site: Here, caller: Viewer, job_id: Number) -> Json:
    """A job with its timeline, its deliveries, and why each series was taken or skipped."""
    return details.job_details(site.ledger, job_id, caller.actor)


@router.post("/{job_id}/release")
def release(site: Here, caller: Reviewer, job_id: Number, body: Release) -> Json:
    """Send a result that waits for review, or run a held job. For reviewers."""
    return actions.act(
        site.ledger, job_id, lambda job: actions.release(job, caller.actor, body.keep, body.version)
    )


@router.post("/{job_id}/reject")
def reject(site: Here, caller: Reviewer, job_id: Number, body: Decision) -> Json:
    """End a held job. For reviewers."""
    return actions.act(
        site.ledger, job_id, lambda job: actions.reject(job, caller.actor, body.version)
    )


@router.post("/{job_id}/drop")
def drop(site: Here, caller: Reviewer, job_id: Number, body: Drop) -> Json:
    """Leave false findings out of a held result. Gives the job that replaces it. For reviewers."""
    ledger, actor = site.ledger, caller.actor
    return actions.act(
        ledger,
        job_id,
        lambda job: revising.drop(job, actor, ledger.data_dir, body.findings, body.version),
    )


@router.post("/{job_id}/restore")
def restore(site: Here, caller: Reviewer, job_id: Number, body: Decision) -> Json:
    """Bring back the dropped findings. Gives the job that replaces it. For reviewers."""
    ledger, actor = site.ledger, caller.actor
    return actions.act(
        ledger, job_id, lambda job: revising.restore(job, actor, ledger.data_dir, body.version)
    )


@router.post("/{job_id}/retry")
def retry(site: Here, caller: Operator, job_id: Number) -> Json:
    """Run a failed job again, or resend a job's objects under the same UIDs. For operators."""
    return actions.act(site.ledger, job_id, lambda job: actions.retry(job, caller.actor))


@router.post("/{job_id}/withdraw")
def withdraw(site: Here, caller: Operator, job_id: Number) -> Json:
    """End a job, and take back what it sent. For operators."""
    return actions.act(site.ledger, job_id, lambda job: actions.withdraw(job, caller.actor))
