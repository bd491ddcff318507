"""The overview, the routes, the audit trail and the API's manual."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from dicomnode.errors import UsageError
from dicomnode.web.access import Here, Operator, Viewer
from dicomnode.web.api import node
from dicomnode.web.rendering import go_to, page
from dicomnode.workflow import browsing, details
from dicomnode.workflow.browsing import Number, State, Wanted

router = APIRouter()
_NEED_A_PERSON: tuple[State, ...] = ("failed", "held")
_MOST_OF_EACH = 4
_ROUTE_TABLES = re.compile(r"(?ims)^\[\[\s*routes\s*\]\].*?(?=^\[(?!\[?\s*routes)|\Z)")


@router.get("/")
def overview(request: Request, site: Here, caller: Viewer) -> Response:
    details.note_look(site.ledger, caller.actor, "viewed", "the overview")
    waiting = [
        job
        for state in _NEED_A_PERSON
        for job in browsing.find_jobs(site.ledger, Wanted(state=state), _MOST_OF_EACH)["items"]
    ]
    return page(request, "overview", now=node.get_overview(site, caller), waiting=waiting)


@router.post("/peers/{name}/echo")
def echo(site: Here, caller: Operator, name: str) -> Response:
    node.echo(site, caller, name)
    return go_to("/#peers")


@router.get("/routes")
def routes(request: Request, site: Here, caller: Viewer) -> Response:
    draft = {"draft": "".join(_ROUTE_TABLES.findall(site.config_text)).strip(), "text": ""}
    return page(request, "routes", routes=node.list_routes(site, caller), draft=draft, tried=None)


@router.post("/routes")
def try_routes(
    request: Request, site: Here, caller: Operator, draft: Annotated[node.Draft, Form()]
) -> Response:
    values = {"routes": node.list_routes(site, caller), "draft": draft}
    try:
        tried = node.try_routes(site, caller, draft)["items"]
    except UsageError as error:
        return page(request, "routes", 400, tried=None, error=str(error), **values)
    return page(request, "routes", 200, tried=tried, **values)


@router.get("/audit")
def audit(
    request: Request, site: Here, caller: Operator, actor: str = "", before: Number | None = None
) -> Response:
    return page(request, "audit", found=node.list_audit(site, caller, actor, before), actor=actor)


@router.get("/api")
def api_manual(request: Request, _: Viewer) -> Response:
    return page(request, "api", spec=request.app.openapi())
