"""The list of jobs, a job, and its result."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from dicomnode.errors import UsageError
from dicomnode.web.access import Here, Operator, Reviewer, Viewer
from dicomnode.web.api import jobs, results
from dicomnode.web.pages.searching import Asked
from dicomnode.web.rendering import go_to, page
from dicomnode.workflow.browsing import Number, Wanted
from dicomnode.workflow.holds import Keep

router = APIRouter(prefix="/jobs")


@router.get("")
def list_jobs(request: Request, site: Here, caller: Viewer, asked: Asked) -> Response:
    return page(request, "jobs", found=jobs.search_jobs(site, caller, asked["wanted"]), **asked)


@router.post("")
def search(site: Here, caller: Viewer, wanted: Annotated[Wanted, Form()]) -> Response:
    return go_to(f"/jobs?search={site.remember(caller.name, wanted)}")


@router.get("/{job_id}")
def job(request: Request, site: Here, caller: Viewer, job_id: Number) -> Response:
    return page(request, "job", job=jobs.get_job(site, caller, job_id))


@router.get("/{job_id}/result")
def result(request: Request, site: Here, caller: Viewer, job_id: Number) -> Response:
    job = jobs.get_job(site, caller, job_id)
    if not job["outcome"]:
        return page(request, "no_result", job=job)
    return page(request, "result", job=job, result=results.get_result(site, caller, job_id))


@router.post("/{job_id}/decide")
def decide(
    site: Here,
    caller: Reviewer,
    job_id: Number,
    action: Annotated[Literal["release", "reject", "drop", "restore"], Form()],
    version: Annotated[str, Form()],
    keep: Annotated[Keep, Form()] = "last",
    finding: Annotated[tuple[int, ...], Form(max_length=1000)] = (),
) -> Response:
    seen = jobs.Decision(version=version)
    if action == "release" and finding:
        raise UsageError("Some findings are ticked as false. Drop them first, or untick them.")
    if action == "release":
        jobs.release(site, caller, job_id, jobs.Release(version=version, keep=keep))
    elif action == "reject":
        jobs.reject(site, caller, job_id, seen)
    elif action == "drop":
        new = jobs.drop(site, caller, job_id, jobs.Drop(version=version, findings=list(finding)))
        return go_to(f"/jobs/{new['id']}/result")
    else:
        return go_to(f"/jobs/{jobs.restore(site, caller, job_id, seen)['id']}/result")
    return go_to(f"/jobs/{job_id}")


@router.post("/{job_id}/retry")
def retry(site: Here, caller: Operator, job_id: Number) -> Response:
    jobs.retry(site, caller, job_id)
    return go_to(f"/jobs/{job_id}")


@router.post("/{job_id}/withdraw")
def withdraw(site: Here, caller: Operator, job_id: Number) -> Response:
    jobs.withdraw(site, caller, job_id)
    return go_to(f"/jobs/{job_id}")
