"""Signing in and out, and one-time links."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from dicomnode.errors import UsageError
from dicomnode.web.access import Here, Viewer
from dicomnode.web.cookies import secret_in, set_secret
from dicomnode.web.gate import SIGN_IN
from dicomnode.web.rendering import go_to, page
from dicomnode.workflow import accounts, credentials

router = APIRouter()
Typed = Annotated[str, Form(max_length=1024)]


def address_of(request: Request) -> str:
    """Where a request comes from. A header that claims another address is not believed."""
    return request.client.host if request.client else ""


def check_repeated(password: str, again: str) -> None:
    """A new password is typed twice."""
    if password != again:
        raise UsageError("The two passwords differ.")


@router.get(SIGN_IN)
def sign_in_form(request: Request, then: str = "/") -> Response:
    return page(request, "sign_in", then=then)


@router.post(SIGN_IN)
def sign_in(
    request: Request, site: Here, name: Typed = "", password: Typed = "", then: Typed = "/"
) -> Response:
    address, seconds = address_of(request), site.web.idle_minutes * 60
    secret = site.throttle.attempt(
        name, address, lambda: accounts.sign_in(site.ledger, name, password, address, seconds)
    )
    if not secret:
        return page(request, "sign_in", 401, then=then, error="The name or the password is wrong.")
    is_own_page = re.fullmatch(r"(/[a-z0-9-]+)+", then)
    return set_secret(request, go_to(then if is_own_page else "/"), secret)


@router.post("/sign-out")
def sign_out(request: Request, site: Here, caller: Viewer) -> Response:
    credentials.sign_out(site.ledger, secret_in(request), caller)
    return set_secret(request, go_to(SIGN_IN), None)


@router.get(accounts.WELCOME + "{link}")
def welcome_form(request: Request, site: Here, link: str) -> Response:
    return page(request, "welcome", invitee=accounts.invitee(site.ledger, link), typed="")


@router.post(accounts.WELCOME + "{link}")
def welcome(
    request: Request,
    site: Here,
    link: str,
    name: Typed = "",
    password: Typed = "",
    again: Typed = "",
) -> Response:
    invitee = accounts.invitee(site.ledger, link)
    try:
        check_repeated(password, again)
        name = accounts.accept(site.ledger, link, name, password)
    except UsageError as error:
        return page(request, "welcome", 400, invitee=invitee, typed=name, error=str(error))
    seconds = site.web.idle_minutes * 60
    secret = accounts.sign_in(site.ledger, name, password, address_of(request), seconds)
    return set_secret(request, go_to("/"), secret)
