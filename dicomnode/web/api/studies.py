"""Finding studies, bringing more in, and running pipelines on them."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, UploadFile
from pydantic import BaseModel, Field

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.network.searching import EVERY_DAY, Search
from dicomnode.web.access import Here, Operator, Viewer
from dicomnode.web.api.jobs import Json
from dicomnode.workflow import asking, browsing, details
from dicomnode.workflow.browsing import Day, Number, Wanted
from dicomnode.workflow.fetch.study_list import checked

router = APIRouter(tags=["Studies"])
_MOST_LISTED = 200


class Run(BaseModel):
    """A pipeline on one series."""

    series_uid: str
    pipeline: str
    options: dict[str, Any] = {}
    send_to: list[str] = Field(default=[], description="Who gets the result, once it is released.")


class PeerSearch(BaseModel):
    """Exact values, and study dates."""

    patient_id: str = ""
    accession: str = ""
    since: Day = None
    until: Day = None


class Order(BaseModel):
    """A study at a peer."""

    study_uid: str
    pipeline: str = Field(default="", description="Run on the series that suits it best.")


@router.post("/studies/search")
def search_studies(site: Here, caller: Viewer, wanted: Wanted) -> Json:
    """The newest 50 that match as `items`, each with its jobs."""
    details.note_look(site.ledger, caller.actor, "searched", f"studies{wanted}")
    return browsing.find_studies(site.ledger, wanted)


@router.get("/studies/{study_id}")
def get_study(site: Here, caller: Viewer, study_id: Number) -> Json:
    """A study with its jobs, and what the routes made of each series."""
    return details.study_details(site.ledger, study_id, caller.actor)


@router.post("/studies/{study_id}/run", status_code=202)
def run(site: Here, caller: Operator, study_id: Number, body: Run) -> Json:
    """Run another pipeline on a stored series. For operators."""
    route = asking.request_for(site.config, site.known, body.pipeline, body.options, body.send_to)
    asking.run_on(site.ledger, study_id, body.series_uid, route, caller.actor)
    return {"study": study_id}


@router.post("/studies/{study_id}/route", status_code=202)
def route_again(site: Here, caller: Operator, study_id: Number) -> Json:
    """Apply the routes that are now in force, as sending it again would. For operators."""
    asking.route_again(site.ledger, study_id, caller.actor)
    return {"study": study_id}


@router.post("/uploads", status_code=202)
def upload(
    site: Here, caller: Operator, files: list[UploadFile], pipeline: Annotated[str, Form()] = ""
) -> Json:
    """Store DICOM files or zips, off the live routes. For operators."""
    named = [(file.filename or "A file", file.file) for file in files]
    return asking.upload(site.ledger, named, _route(site, pipeline), caller.actor)


@router.post("/peers/{name}/search")
def search_peer(site: Here, caller: Operator, name: str, body: PeerSearch) -> Json:
    """Up to 200 studies at a PACS, newest first. `cut` says why not all. For operators."""
    typed = {"PatientID": body.patient_id.strip(), "AccessionNumber": body.accession.strip()}
    exact = {key: checked(key, value) for key, value in typed.items() if value}
    if not (exact or body.since):
        raise UsageError("Give a patient ID, an accession number or a first day.")
    wanted = Wanted(text=" ".join(exact.values()), since=body.since, until=body.until)
    details.note_look(site.ledger, caller.actor, "searched", f"{name[:64]}{wanted}")
    days = (body.since or EVERY_DAY[0], body.until or EVERY_DAY[1])
    search = Search(exact, days if body.since or body.until else None)
    answers = asking.search_peer(site.config, name, search)
    rows = sorted(answers.rows, key=lambda row: row.get("StudyDate", ""), reverse=True)
    more = f"has {len(rows)} such studies" if len(rows) > _MOST_LISTED else None
    return {"items": rows[:_MOST_LISTED], "cut": answers.cut or more}


@router.post("/peers/{name}/fetch", status_code=202)
def fetch(site: Here, caller: Operator, name: str, body: Order) -> Json:
    """Have the node retrieve a study, off the live routes. For operators."""
    uid, route = checked("StudyInstanceUID", body.study_uid), _route(site, body.pipeline)
    return {"study": asking.order_study(site.config, site.ledger, name, uid, route, caller.actor)}


def _route(site: Here, pipeline: str) -> Route | None:
    return asking.request_for(site.config, site.known, pipeline) if pipeline else None
