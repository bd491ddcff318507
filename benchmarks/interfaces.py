"""Each pipeline through `run`, the network and the API, on a phantom and ten times its pixels.

`run` is a new process each time. The others use a node with the shipped routes, whose worker is
warm. The network's time is from the first image until Orthanc has the result or it is held, with a
quiet period of 2 s. The API's is from the start of a zip's upload until its result can be read.
"""

import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.memory import peaks_gb
from benchmarks.phantoms import as_new_patient, enlarged, files_in, small
from benchmarks.table import duration, timed
from dicomnode.worker.job import RESULT, read_result
from tests.support.console import Client, add_user, with_token
from tests.support.programs import BIN, Node, orthanc

PIPELINES = ("liver_lesions", "liver_pdff", "lung_nodules", "perforators", "tevar")
HEADINGS = ("Pipeline", "Input", "`run`", "Network", "API")
Cost = tuple[float, float]
"""Seconds, and the peak of the whole process tree in GB."""


@dataclass(frozen=True)
class Site:
    """A running node, and the three ways to have one pipeline analyse some files."""

    pipeline: str
    node: Node
    pid: int
    client: Client

    def by_run(self, files: list[Path]) -> Cost:
        """This leaves the node idle."""
        folder = files[0].parent
        command = [BIN / "dicomnode", "run", self.pipeline, folder, "--out", folder / "out"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            cost = _cost(process.pid, process.wait)
        if process.returncode:
            sys.exit(f"`run {self.pipeline}` ended with status {process.returncode}.")
        return cost

    def by_network(self, files: list[Path]) -> Cost:
        """dcmtk sends."""
        return self._by_node(lambda: self.node.send(*files))

    def by_api(self, files: list[Path]) -> Cost:
        """The zip is not compressed."""
        with zipfile.ZipFile(parcel := files[0].with_name("study.zip"), "w") as archive:
            for path in files:
                archive.write(path, path.name)
        with parcel.open("rb") as file:
            form = {"files": {"files": file}, "data": {"pipeline": self.pipeline}}
            return self._by_node(lambda: self.client.post("/api/uploads", **form).ok)

    def _by_node(self, send: Callable[[], bool]) -> Cost:
        before = len(self.node.jobs())
        cost = _cost(self.pid, lambda: send() and self.node.finish())
        jobs = [job for job in self.node.jobs()[before:] if job["state"] != "superseded"]
        results = [Path(job["folder"], RESULT) for job in jobs]
        if not jobs or not all(r.exists() and read_result(r)["status"] == "ok" for r in results):
            sys.exit(f"{self.pipeline} gave no result: {[job['reason'] for job in jobs]}")
        return cost


def _cost(pid: int, work: Callable[[], object]) -> Cost:
    with peaks_gb(pid) as peaks:
        return timed(work), peaks["all"]


def _once(way: Callable[[list[Path]], Cost], study: Path) -> Cost:
    """The node would know a study that it has seen, so each turn has a new one."""
    with tempfile.TemporaryDirectory() as name:
        return way(as_new_patient(files_in(study), Path(name, "study")))


def _cells(site: Site, study: Path, turns: int) -> list[str]:
    ways = (site.by_run, site.by_network, site.by_api)
    rounds = [[_once(way, study) for way in ways] for _ in range(turns)]
    files = files_in(study)
    megabytes = sum(path.stat().st_size for path in files) / 2**20
    return [f"`{site.pipeline}`", f"{len(files)} files, {megabytes:.0f} MB"] + [
        f"{duration(statistics.median(s for s, _ in costs))}, {max(gb for _, gb in costs):.1f} GB"
        for costs in zip(*rounds, strict=True)
    ]


def rows(pipeline: str, turns: int) -> Iterator[list[str]]:
    """The small input's and the large one's, under `HEADINGS`."""
    with tempfile.TemporaryDirectory() as name:
        study = small(pipeline, Path(name, "small"))
        node = Node.shipped(Path(name))
        node.reconfigure("[node]", "[node]\nquiet_seconds = 2")
        with orthanc(Path(name, "orthanc"), node.pacs_port), node.running() as process:
            add_user(node, "bench", "operator")
            site = Site(pipeline, node, process.pid, with_token(node, "bench", "operator"))
            _once(site.by_api, study)  # to warm the worker and the console
            yield _cells(site, study, turns)
            yield _cells(site, enlarged(study, Path(name, "large")), turns)
