"""What routes declare: the site, and the role that a caller needs."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from starlette.exceptions import HTTPException

from dicomnode.web.cookies import csrf_token
from dicomnode.web.site import Site
from dicomnode.workflow.credentials import Caller, Role


async def _site(request: Request) -> Site:
    site: Site = request.state.site
    return site


def _needing(role: Role) -> Callable[[Request], Awaitable[Caller]]:
    async def check(request: Request) -> Caller:
        caller: Caller = request.state.caller
        if not caller.may(role):
            raise HTTPException(403, f"This needs the role {role}, and yours is {caller.role}.")
        if request.method != "GET" and not request.state.has_token:
            given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
            if not hmac.compare_digest(str(given).encode(), csrf_token(request).encode()):
                raise HTTPException(403, "This form is out of date. Load its page again.")
        return caller

    return check


Here = Annotated[Site, Depends(_site)]
Viewer = Annotated[Caller, Depends(_needing("viewer"))]
Reviewer = Annotated[Caller, Depends(_needing("reviewer"))]
Operator = Annotated[Caller, Depends(_needing("operator"))]
