"""Stands before every route: it decides who is asking before any of a request's body is read."""

import contextlib
import ipaddress
import shutil
from urllib.parse import quote, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dicomnode.logs import log_fault
from dicomnode.web.cookies import secret_in
from dicomnode.web.rendering import is_for_programs, problem
from dicomnode.web.site import Site
from dicomnode.workflow.accounts import WELCOME
from dicomnode.workflow.credentials import Caller, caller_of

SIGN_IN = "/sign-in"
_OPEN_PATHS, _OPEN_PREFIXES = (SIGN_IN, "/health"), ("/static/", WELCOME)
_UPLOADS = ("/upload", "/api/uploads")
_MOST_BYTES = 2**18
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


class Gate:
    """ASGI middleware. Only the paths that it lists are open, so a new route starts closed."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, has_begun = Request(scope), False
        request.state.site, request.state.caller = self._site, None

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, is_static = True, scope["path"].startswith("/static/")
                caching = {"Cache-Control": "no-cache" if is_static else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        try:
            await self._pass(request, receive, send_guarded)
        except HTTPException as error:
            await problem(request, error)(scope, receive, send_guarded)
        except ClientDisconnect:
            pass
        except Exception as error:  # a request's boundary; its text may quote a patient's details
            log_fault("The console", error)
            if not has_begun:
                fault = HTTPException(500, "The console met a fault. The node's log has its trace.")
                await problem(request, fault)(scope, receive, send_guarded)

    async def _pass(self, request: Request, receive: Receive, send: Send) -> None:
        self._check_source(request)
        path = request.scope["path"]
        caller = request.state.caller = await run_in_threadpool(self._caller, request)
        if caller or path in _OPEN_PATHS or path.startswith(_OPEN_PREFIXES):
            is_upload = caller and caller.may("operator") and path in _UPLOADS
            limited = _limited(request, receive, self._upload_bytes() if is_upload else _MOST_BYTES)
            await self._app(request.scope, limited, send)
        elif is_for_programs(request):
            why = "Send an API token, as Authorization: Bearer TOKEN."
            raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
        else:
            then = f"?then={quote(path)}" if request.method == "GET" and path != "/" else ""
            await RedirectResponse(SIGN_IN + then, 303)(request.scope, receive, send)

    def _check_source(self, request: Request) -> None:
        """Another site may point its own name at this address, or have a browser post here."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_own(host):
            raise HTTPException(421, "The console does not go by this name. Add it to web.names.")
        is_foreign = origin is not None and origin.lower().partition("://")[2] != host
        if is_foreign and request.method not in ("GET", "HEAD"):
            raise HTTPException(403, "This request came from another site.")

    def _is_own(self, host: str) -> bool:
        web = self._site.web
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            is_listed = name in [one.lower() for one in ("localhost", web.host, *web.names)]
            return is_listed or bool(ipaddress.ip_address(name))  # an address can't be rebound
        return False

    def _caller(self, request: Request) -> Caller | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        request.state.has_token = scheme.lower() == "bearer" and is_for_programs(request)
        if request.state.has_token:
            return caller_of(self._site.ledger, "token", token.strip())
        if not (secret := secret_in(request)):
            return None
        # A page that refreshes itself is no sign that someone is there.
        seconds = 0 if "x-live" in request.headers else self._site.web.idle_minutes * 60
        return caller_of(self._site.ledger, "session", secret, seconds)

    def _upload_bytes(self) -> int:
        """An upload lies on the disk up to three times while it is unpacked."""
        room = shutil.disk_usage(self._site.ledger.data_dir).free // 4
        return min(self._site.web.max_upload_mb * 2**20, room)


def _limited(request: Request, receive: Receive, most: int) -> Receive:
    """The request's body, which ends in a 413 once it says or shows that it is too long."""
    size = f"{most >> 20} MB (web.max_upload_mb, or a quarter of the free disk)"
    size = f"{most >> 10} kB" if most == _MOST_BYTES else size
    refusal, count = HTTPException(413, f"This request is past the limit of {size}."), 0
    if int(request.headers.get("content-length", 0)) > most:
        raise refusal

    async def counted() -> Message:
        nonlocal count
        message = await receive()
        if (count := count + len(message.get("body", b""))) > most:
            raise refusal
        return message

    return counted
