"""Kills the node with SIGKILL again and again, between storescu and Orthanc.

python -m benchmarks.faults [--kills 100] [--seed 1]

Each study sees three kills, each at a random moment: while it is received, analysed and sent. Like
a scanner, the sender never repeats an image that was acknowledged, so a lost one stays lost. The
settings are the shipped ones, with a route to a pipeline that needs no model.
"""

import argparse
import io
import json
import random
import re
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import psutil
from pydicom import Dataset, dcmread

from tests import conftest  # noqa: F401 - it makes the tests' pipelines known
from tests.support.programs import Node, has_ended, orthanc, storescu, until
from tests.support.scans import lopsided, series, upright

SLICES = 60
PHASES = ("receiving", "running", "sending")
STATES = ("running", "waiting", "sending", "delivered")
LONGEST_DELAY_SECONDS = {"receiving": 0.01, "running": 2.0, "sending": 0.1}


class Trial:
    """One node and its studies."""

    def __init__(self, folder: Path, node: Node, seed: int) -> None:
        self.folder, self.node, self.random = folder, node, random.Random(seed)
        self.studies: list[list[Path]] = []
        self.unacknowledged: list[Path] = []
        self.hit: Counter[str] = Counter()
        """What the node was doing at each kill."""

    def kill_while(self, phase: str) -> None:
        """Start the node, and kill it at a random moment of a phase."""
        if phase == "receiving":
            paths = series(self.folder / f"study{len(self.studies)}", lopsided(upright(SLICES)))
            self.studies.append(paths)
            self.unacknowledged += paths
        with self.node.running() as process:
            workers: list[psutil.Process] = []

            def kill() -> None:
                workers.extend(psutil.Process(process.pid).children(recursive=True))
                time.sleep(self.random.uniform(0, LONGEST_DELAY_SECONDS[phase]))
                process.kill()

            if phase == "receiving":
                self.send(self.random.randrange(SLICES - 5), kill)
            else:
                self.send()
                self.wait_for(phase)
                kill()
        until(lambda: all(map(has_ended, workers)), 10)
        self.hit["receiving" if self.unacknowledged else self.state()] += 1

    def wait_for(self, state: str) -> None:
        """Until the newest job has got so far. The log says when it is worth looking again."""
        while True:
            size = self.node.log.stat().st_size
            if self.state() in STATES[STATES.index(state) :]:
                return
            until(lambda size=size: self.node.log.stat().st_size > size, pause=0.005)

    def state(self) -> str:
        """That of the newest study's job. A restart may have begun one on half of its slices."""
        states = [state for state in self.node.states() if state != "superseded"]
        return states[-1] if len(states) == len(self.studies) else "planning"

    def send(self, after: int = -1, interrupt: Callable[[], None] = lambda: None) -> None:
        """Send what is unacknowledged, and interrupt once `after` images have been answered."""
        if not self.unacknowledged:
            return
        command = [*storescu(self.node.port, "SCANNER", "DICOMNODE", "-v"), *self.unacknowledged]
        with subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as sender:
            assert sender.stderr
            for line in sender.stderr:
                if found := re.search("Sending file: (.*)", line):
                    path, after = Path(found[1]), after - 1
                    if after == -1:
                        interrupt()
                elif "Store Response (Success)" in line:
                    self.unacknowledged.remove(path)

    def check(self, in_pacs: list[Dataset]) -> None:
        """Every image is in the spool once, and each study has one set of whole results."""
        sent = [dcmread(path) for paths in self.studies for path in paths]
        spooled = [dcmread(path) for path in self.node.spooled()]
        assert sorted((i.SOPInstanceUID, i.PixelData) for i in spooled) == sorted(
            (i.SOPInstanceUID, i.PixelData) for i in sent
        ), "an image was lost or doubled"
        assert self.node.standing() == ["delivered"] * len(self.studies)
        results = defaultdict(list)
        for result in in_pacs:
            results[result.StudyInstanceUID].append(result)
        for study_uid in {image.StudyInstanceUID for image in sent}:
            assert sorted(r.Modality for r in results[study_uid]) == ["DOC", "OT", "SEG", "SR"]
            (seg,) = (result for result in results[study_uid] if result.Modality == "SEG")
            assert len(seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence) == SLICES


def run(folder: Path, kills: int, seed: int, quiet_seconds: float = 20) -> Trial:
    """Raises `AssertionError` if anything is lost, doubled or left behind."""
    trial = Trial(folder, node := Node(folder, quiet=quiet_seconds), seed)
    with orthanc(folder / "orthanc", node.pacs_port) as get:
        for number in range(kills):
            trial.kill_while(PHASES[number % len(PHASES)])
        with node.running():
            trial.send()
            node.finish()
        names = json.loads(get("/instances"))
        trial.check([dcmread(io.BytesIO(get(f"/instances/{name}/file"))) for name in names])
    return trial


def main() -> None:
    """Print where the kills fell."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        trial = run(Path(name), arguments.kills, arguments.seed)
    print("Kills by the job's state:", dict(trial.hit))
    print(
        f"{len(trial.studies) * SLICES} images are all there, no worker was left behind, "
        f"and each of {len(trial.studies)} studies has one set of results."
    )


if __name__ == "__main__":
    main()
