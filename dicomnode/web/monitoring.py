"""`/health` and `/metrics`. Neither says anything of a patient."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse, PlainTextResponse, Response

from dicomnode.web.access import Here, Viewer
from dicomnode.web.site import Site
from dicomnode.workflow import overview

router = APIRouter(tags=["Monitoring"])


@router.get("/health")
def health(site: Here) -> Response:
    """200 while the node can take images, or else 503. It needs no token."""
    status = overview.health(site.ledger)
    return JSONResponse({"status": status}, 200 if status == "ok" else 503)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(site: Here, _: Viewer) -> Response:
    """For Prometheus."""
    return Response(generate_latest(_Metrics(site)), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Metrics(Collector):
    site: Site

    def collect(self) -> Iterable[Metric]:
        return list(_metrics(self.site))


def _metrics(site: Site) -> Iterator[Metric]:
    now = overview.overview(site.config, site.ledger)
    peers = [peer for peer in now["peers"] if peer["can_be_called"]]
    yield _gauge("jobs", "Jobs in each state.", "state", now["jobs"])
    up = {peer["name"]: peer["answers"] for peer in peers if peer["answers"] is not None}
    yield _gauge("peer_up", "Whether a peer answered its last echo.", "peer", up)
    owed = {peer["name"]: peer["objects_owed"] for peer in peers}
    yield _gauge("objects_owed", "Objects that a peer has yet to take.", "peer", owed)
    for name, meaning, value in (
        ("disk_free_bytes", "Room on the data folder's disk.", now["disk"]["free_bytes"]),
        ("configuration_ok", "Whether the file is in force.", not now["configuration_problem"]),
    ):
        yield GaugeMetricFamily(f"dicomnode_{name}", meaning, value)
    events = CounterMetricFamily("dicomnode_job_events", "What jobs came to.", labels=["event"])
    for event, count in overview.event_totals(site.ledger).items():
        events.add_metric([event], count)
    yield events


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"dicomnode_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
