"""The console's routes, put together and served."""

import logging
import shutil
import socket
import tempfile
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from dicomnode import DISCLAIMER, PRODUCT, __version__
from dicomnode.config import Config
from dicomnode.errors import Missing, Refusal, UsageError
from dicomnode.network.web_server import web_context
from dicomnode.web import api, monitoring, pages
from dicomnode.web.gate import Gate
from dicomnode.web.rendering import problem
from dicomnode.web.site import Site
from dicomnode.workflow.asking import UPLOADS

_MOST_CONNECTIONS = 200


def make_app(site: Site) -> FastAPI:
    """Its OpenAPI page is our own, since FastAPI's loads scripts from another host."""
    app = FastAPI(
        title=PRODUCT,
        version=__version__,
        description=f"{DISCLAIMER}.",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    documented = [Depends(HTTPBearer(auto_error=False))]  # the gate checks it
    for router in api.ROUTERS:
        app.include_router(router, prefix="/api", dependencies=documented)
    app.include_router(monitoring.router)
    for router in pages.ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (HTTPException, RequestValidationError, UsageError, Refusal):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Gate, site=site)
    return app


def serve(config: Config, file: Path, listening: socket.socket) -> None:
    """Until the process is ended."""
    site, uploads = Site(config, file), config.node.data_dir / UPLOADS
    shutil.rmtree(uploads, ignore_errors=True)
    uploads.mkdir()
    tempfile.tempdir = str(uploads)  # where Starlette keeps an upload, which must be private
    for library in ("uvicorn", "python_multipart"):  # they may quote a request
        logging.getLogger(library).setLevel(logging.CRITICAL)
    settings = uvicorn.Config(
        make_app(site),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
    )
    settings.load()
    settings.ssl = web_context(site.web)
    uvicorn.Server(settings).run([listening])


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = [f"{one['loc'][-1]}: {one['msg']}." for one in error.errors()[:5]]
        error = HTTPException(422, " ".join(faults))
    if not isinstance(error, HTTPException):
        status = 404 if isinstance(error, Missing) else 409 if isinstance(error, Refusal) else 400
        error = HTTPException(status, str(error))
    return problem(request, error)
