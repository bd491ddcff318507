"""Results: their numbers, files and slices."""

from typing import Literal

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response, StreamingResponse

from dicomnode.errors import Missing
from dicomnode.web.access import Here, Viewer
from dicomnode.web.api.jobs import Json
from dicomnode.workflow.browsing import Day, Number, Wanted
from dicomnode.workflow.export import measurements_csv
from dicomnode.workflow.viewing import Shown

router = APIRouter(tags=["Results"])


@router.get("/jobs/{job_id}/result")
def get_result(site: Here, caller: Viewer, job_id: Number) -> Json:
    """`result.json`, with the sizes of the `files`, and in `view` the findings' voxel positions."""
    return Shown.to(caller.actor, site.ledger, job_id).document()


@router.get("/jobs/{job_id}/files/{name}", response_class=FileResponse)
def get_file(site: Here, caller: Viewer, job_id: Number, name: str) -> Response:
    """One of those files. Of a result that is not released, a viewer gets only the pictures."""
    shown, is_picture = Shown.to(caller.actor, site.ledger, job_id), name.endswith(".png")
    if name not in shown.files:
        raise Missing(f"Job {job_id} has no such file.")
    if is_picture:
        return FileResponse(shown.files[name])
    if not (shown.is_released or caller.may("reviewer")):
        raise HTTPException(403, "Only a reviewer may download a result that is not released.")
    Shown.to(caller.actor, site.ledger, job_id, name)
    return FileResponse(shown.files[name], filename=f"job-{job_id}-{name}")


@router.get("/jobs/{job_id}/slices/{index}", response_class=Response)
def get_slice(site: Here, caller: Viewer, job_id: Number, index: int) -> Response:
    """One slice from 0, row by row after rescale. `X-Type` is int16 or float32, little endian."""
    pixels = Shown.to(caller.actor, site.ledger, job_id).pixels(index)
    data = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
    return Response(data, 200, {"X-Type": pixels.dtype.name}, "application/octet-stream")


@router.get("/jobs/{job_id}/slices/{index}/outlines")
def get_outlines(site: Here, caller: Viewer, job_id: Number, index: int) -> dict[int, str]:
    """By finding, an SVG path around its pixels in that slice."""
    return Shown.to(caller.actor, site.ledger, job_id).outlines(index)


@router.get("/measurements.csv", response_class=StreamingResponse)
def export(
    site: Here,
    caller: Viewer,
    since: Day = None,
    until: Day = None,
    by: Literal["received", "study"] = "received",
) -> Response:
    """A row for each value of each released result in a range of days."""
    rows = measurements_csv(site.ledger, Wanted(since=since, until=until, by=by), caller.actor)
    saving = {"Content-Disposition": 'attachment; filename="measurements.csv"'}
    return StreamingResponse(rows, 200, saving, "text/csv")
