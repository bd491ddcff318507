"""The session's cookie, and the CSRF token that follows from it."""

import hmac

from starlette.requests import Request
from starlette.responses import Response

from dicomnode.config.console import is_loopback


def _is_secure(request: Request) -> bool:
    """Plain HTTP is served only on loopback, so any other name means a proxy with HTTPS."""
    return request.url.scheme == "https" or not is_loopback(request.url.hostname or "")


def _name(request: Request) -> str:
    """A browser shares cookies between the ports of a host."""
    return f"{'__Host-' * _is_secure(request)}dicomnode-{request.state.site.web.port}"


def secret_in(request: Request) -> str:
    """Empty without a session."""
    return request.cookies.get(_name(request), "")


def set_secret(request: Request, response: Response, secret: str | None) -> Response:
    """Start a browser's session, or end it."""
    age = None if secret else 0
    is_secure = _is_secure(request)
    response.set_cookie(_name(request), secret or "", age, secure=is_secure, httponly=True)
    return response


def csrf_token(request: Request) -> str:
    """What a page of this session puts in its forms. It does not give the session away."""
    return hmac.new(secret_in(request).encode(), b"csrf", "sha256").hexdigest()
