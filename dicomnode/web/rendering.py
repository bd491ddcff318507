"""Pages from templates, in which every value is escaped."""

import json
import math
import re
from http import HTTPStatus
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from dicomnode import DISCLAIMER, __version__
from dicomnode.web.cookies import csrf_token


def _person(name: str) -> str:
    groups = [[part for part in group.split("^") if part.strip()] for group in name.split("=")]
    names = [", ".join(filter(None, [parts[0], " ".join(parts[1:])])) for parts in groups if parts]
    return " / ".join(names)


def _size(count: float) -> str:
    if count < 2**20:
        return f"{math.ceil(count / 2**10)} kB"
    return f"{count / 2**20:.1f} MB" if count < 2**30 else f"{count / 2**30:.1f} GB"


_templates = Environment(
    loader=PackageLoader("dicomnode.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(disclaimer=DISCLAIMER, release=__version__)
_templates.filters.update(
    person=_person,
    size=_size,
    day=lambda text: re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text),
    minute=lambda time: time[:16].replace("T", " "),
    second=lambda time: time[:19].replace("T", " "),
    written=lambda value: json.dumps(value, ensure_ascii=False).replace("\\\\", "\\"),
)


def page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    """A template of `templates/`."""
    common = {
        "caller": request.state.caller,
        "csrf": csrf_token(request) if request.state.caller else "",
        "node": request.state.site.title,
        "path": request.scope["path"],
        "error": None,
    }
    return HTMLResponse(_templates.get_template(f"{name}.html").render(common | values), status)


def go_to(path: str) -> Response:
    """After a form, so that loading the page again repeats nothing."""
    return RedirectResponse(path, 303)


def is_for_programs(request: Request) -> bool:
    """Whether its answer is data, and it may come with an API token."""
    return bool(request.scope["path"].startswith(("/api/", "/metrics", "/health")))


def problem(request: Request, error: HTTPException) -> Response:
    """An error, as JSON or as a page."""
    status = error.status_code
    response: Response = JSONResponse({"detail": error.detail}, status)
    if not is_for_programs(request):
        title = "Not done" if status in (400, 409, 422) else HTTPStatus(status).phrase
        response = page(request, "problem", status, title=title, error=error.detail)
    response.headers.update(error.headers or {})
    return response
