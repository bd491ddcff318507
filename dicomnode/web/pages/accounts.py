"""One's own password and tokens, and for operators the users."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from dicomnode.errors import UsageError
from dicomnode.web.access import Here, Operator, Viewer
from dicomnode.web.cookies import set_secret
from dicomnode.web.gate import SIGN_IN
from dicomnode.web.pages.entrance import Typed, address_of, check_repeated
from dicomnode.web.rendering import go_to, page
from dicomnode.workflow import accounts, credentials
from dicomnode.workflow.browsing import Number
from dicomnode.workflow.credentials import ROLES, Role

router = APIRouter()
Chosen = Annotated[Role, Form()]


@router.get("/account")
def account(request: Request, site: Here, caller: Viewer) -> Response:
    return _account(request, site, caller, token=None)


@router.post("/account/password")
def change_password(
    request: Request, site: Here, caller: Viewer, old: Typed, password: Typed, again: Typed
) -> Response:
    check_repeated(password, again)
    name, address = caller.name, address_of(request)
    if not site.throttle.attempt(
        name, address, lambda: accounts.change_password(site.ledger, name, old, password, address)
    ):
        raise UsageError("The present password is wrong.")
    return set_secret(request, go_to(SIGN_IN), None)


@router.post("/account/tokens")
def make_token(
    request: Request,
    site: Here,
    caller: Viewer,
    title: Annotated[str, Form(max_length=64)],
    role: Chosen,
    days: Annotated[int, Form(ge=1, le=3650)],
) -> Response:
    token = credentials.make_token(site.ledger, caller, title, role, days)
    return _account(request, site, caller, token=token)


@router.post("/account/tokens/{token_id}/revoke")
def revoke_token(site: Here, caller: Viewer, token_id: Number) -> Response:
    credentials.revoke_token(site.ledger, caller, token_id)
    return go_to("/account")


@router.get("/users")
def users(request: Request, site: Here, _: Operator) -> Response:
    return _users(request, site, link=None)


@router.post("/users")
def add_user(request: Request, site: Here, caller: Operator, name: Typed, role: Chosen) -> Response:
    if any(user["name"] == accounts.own_form(name) for user in accounts.list_users(site.ledger)):
        raise UsageError(f"There is a user {name} already.")
    link = accounts.invite(site.ledger, name, role, caller.actor)
    return _users(request, site, link=link, invitee=name)


@router.post("/users/{name}/link")
def new_link(request: Request, site: Here, caller: Operator, name: str) -> Response:
    link = accounts.invite(site.ledger, name, None, caller.actor)
    return _users(request, site, link=link, invitee=name)


@router.post("/users/{name}/role")
def set_role(site: Here, caller: Operator, name: str, role: Chosen) -> Response:
    accounts.set_role(site.ledger, name, role, caller.actor)
    return go_to("/users")


@router.post("/users/{name}/remove")
def remove_user(site: Here, caller: Operator, name: str) -> Response:
    accounts.set_role(site.ledger, name, None, caller.actor)
    return go_to("/users")


def _account(request: Request, site: Here, caller: Viewer, token: str | None) -> Response:
    tokens, roles = credentials.list_tokens(site.ledger, caller), list(filter(caller.may, ROLES))
    return page(request, "account", tokens=tokens, roles=roles, token=token)


def _users(request: Request, site: Here, **more: Any) -> Response:
    listed, origin = accounts.list_users(site.ledger), request.headers.get("origin")
    return page(
        request, "users", users=listed, roles=ROLES, origin=origin or site.web.address, **more
    )
