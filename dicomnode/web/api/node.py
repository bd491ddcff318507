"""The node itself: its state, peers, routes and audit trail."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from dicomnode.network.entity import Entity
from dicomnode.web.access import Here, Operator, Viewer
from dicomnode.web.api.jobs import Json
from dicomnode.workflow import browsing, details, overview, trials, watching
from dicomnode.workflow.browsing import Number, Wanted

router = APIRouter(tags=["Node"])


class Draft(BaseModel):
    """Routes that are not in force."""

    draft: str = Field(max_length=50_000, description="[[routes]] tables, as in the configuration.")
    text: str = Field(
        default="", max_length=200, description="Parts of a name, an ID or an accession."
    )


@router.get("/overview")
def get_overview(site: Here, _: Viewer) -> Json:
    """Jobs by state, the last 24 hours, peers and the disk."""
    return overview.overview(site.config, site.ledger)


@router.post("/peers/{name}/echo")
def echo(site: Here, caller: Operator, name: str) -> Json:
    """C-ECHO, or one DICOMweb search. For operators."""
    config = site.config
    answer = watching.echo_peer(config, site.ledger, Entity(site.title, config.tls), name)
    details.note_look(site.ledger, caller.actor, "echoed", name)
    return answer


@router.get("/routes")
def list_routes(site: Here, _: Viewer) -> Json:
    """Those in force, and the `problem` with the file if it says something else."""
    return trials.routes_in_force(site.config, site.ledger)


@router.post("/routes/try")
def try_routes(site: Here, caller: Operator, body: Draft) -> Json:
    """What a draft would do with the newest 10 stored studies that match. For operators."""
    wanted = Wanted(text=body.text)
    details.note_look(site.ledger, caller.actor, "searched", f"studies for a draft{wanted}")
    return {"items": trials.try_routes(site.ledger, body.draft, wanted, site.known)}


@router.get("/audit")
def list_audit(site: Here, caller: Operator, actor: str = "", before: Number | None = None) -> Json:
    """The newest 50 entries, of everybody or of one user or peer. For operators."""
    details.note_look(site.ledger, caller.actor, "viewed", "the audit trail")
    return browsing.find_entries(site.ledger, actor.strip(), before)
