"""The list of studies, a study, and bringing studies in and numbers out."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, UploadFile
from starlette.responses import Response

from dicomnode.errors import Refusal, UsageError
from dicomnode.web.access import Here, Operator, Viewer
from dicomnode.web.api import studies
from dicomnode.web.pages.entrance import Typed
from dicomnode.web.pages.searching import Asked
from dicomnode.web.rendering import go_to, page
from dicomnode.worker.discovery import installed_pipelines, options_in
from dicomnode.workflow.browsing import Number, Wanted

router = APIRouter()


class _Search(studies.PeerSearch):
    peer: str = ""


@router.get("/studies")
def list_studies(request: Request, site: Here, caller: Viewer, asked: Asked) -> Response:
    found = studies.search_studies(site, caller, asked["wanted"])
    return page(request, "studies", found=found, **asked)


@router.post("/studies")
def search(site: Here, caller: Viewer, wanted: Annotated[Wanted, Form()]) -> Response:
    return go_to(f"/studies?search={site.remember(caller.name, wanted)}")


@router.get("/studies/{study_id}")
def study(request: Request, site: Here, caller: Viewer, study_id: Number) -> Response:
    return page(request, "study", study=studies.get_study(site, caller, study_id), **_choices(site))


@router.post("/studies/{study_id}/run")
def run(
    site: Here,
    caller: Operator,
    study_id: Number,
    series_uid: Typed,
    pipeline: Typed,
    options: Typed = "",
    send_to: Typed = "",
) -> Response:
    settings, peers = options_in(options.replace(",", " ").split()), [send_to] if send_to else []
    body = studies.Run(series_uid=series_uid, pipeline=pipeline, options=settings, send_to=peers)
    studies.run(site, caller, study_id, body)
    return go_to(f"/studies/{study_id}")


@router.post("/studies/{study_id}/route")
def route_again(site: Here, caller: Operator, study_id: Number) -> Response:
    studies.route_again(site, caller, study_id)
    return go_to(f"/studies/{study_id}")


@router.get("/import")
def import_form(request: Request, site: Here, _: Operator) -> Response:
    return _import(request, site)


@router.post("/import")
def search_peer(
    request: Request, site: Here, caller: Operator, asked: Annotated[_Search, Form()]
) -> Response:
    try:
        found = studies.search_peer(site, caller, asked.peer, asked)
    except (UsageError, Refusal) as error:
        return _import(request, site, 400, asked=asked, error=str(error))
    return _import(request, site, asked=asked, found=found)


@router.post("/fetch")
def fetch(
    site: Here, caller: Operator, peer: Typed, study_uid: Typed, pipeline: Typed = ""
) -> Response:
    order = studies.Order(study_uid=study_uid, pipeline=pipeline)
    return go_to(f"/studies/{studies.fetch(site, caller, peer, order)['study']}")


@router.post("/upload")
def upload(
    request: Request, site: Here, caller: Operator, files: list[UploadFile], pipeline: Typed = ""
) -> Response:
    uploaded = studies.upload(site, caller, files, pipeline)
    if len(uploaded["studies"]) == 1 and not uploaded["skipped"]:
        return go_to(f"/studies/{uploaded['studies'][0]}")
    return _import(request, site, uploaded=uploaded)


@router.get("/export")
def export_form(request: Request, _: Viewer) -> Response:
    return page(request, "export")


def _choices(site: Here) -> dict[str, Any]:
    return {"pipelines": installed_pipelines(), "peers": list(site.config.destinations)}


def _import(request: Request, site: Here, status: int = 200, **values: Any) -> Response:
    blank = {"asked": _Search(), "found": None, "uploaded": None, "most_mb": site.web.max_upload_mb}
    return page(request, "import", status, **(blank | _choices(site) | values))
