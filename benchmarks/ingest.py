"""Times storescu sending 500 CT slices to the node and to Orthanc, in turn.

python -m benchmarks.ingest [DICOM_FOLDER]

Both store on the same disk with their default settings. TMPDIR chooses the disk.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.read_series import SLICES
from benchmarks.study import new_study
from benchmarks.table import Row, medians, print_rows, timed
from tests.support.programs import Node, call, orthanc, storescu

SENDERS = {"one sender": 1, "four senders": 4}


def seconds_to_send(folder: Path, port: int, called: str, senders: int = 1) -> float:
    """From starting the first storescu to the end of the last. They share the files."""
    files = sorted(folder.iterdir())

    def send(share: Sequence[Path]) -> None:
        if (done := call(*storescu(port, "STORESCU", called), *share)).returncode:
            sys.exit(done.stderr)

    os.sync()
    with ThreadPoolExecutor(senders) as pool:
        return timed(lambda: list(pool.map(send, (files[n::senders] for n in range(senders)))))


def images_per_second(folder: Path, port: int, called: str) -> float:
    """From one sender."""
    return SLICES / seconds_to_send(folder, port, called)


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """Each turn has a new study, and each receiver is idle while the other is timed."""
    with tempfile.TemporaryDirectory() as name:
        node, folder = Node.shipped(Path(name)), Path(name, "study")

        def take_turns(senders: int) -> list[float]:
            def theirs() -> float:
                shutil.rmtree(folder, ignore_errors=True)
                return seconds_to_send(new_study(source, folder), node.pacs_port, "PACS", senders)

            def ours() -> float:
                seconds = seconds_to_send(folder, node.port, "DICOMNODE", senders)
                node.finish()
                return seconds

            return medians(turns, theirs, ours)

        with orthanc(Path(name, "orthanc"), node.pacs_port) as get, node.running():
            seconds = {who: take_turns(senders) for who, senders in SENDERS.items()}
            held = json.loads(get("/statistics"))["CountInstances"], len(node.spooled())
    if set(held) != {len(SENDERS) * turns * SLICES}:
        sys.exit(f"Images are missing: Orthanc has {held[0]}, the node {held[1]}.")
    for who, (peer, own) in seconds.items():
        yield Row(f"Durable ingest of 500 CT slices, {who}", own, "Orthanc", peer, ratio=2)


if __name__ == "__main__":
    print_rows(rows(Path(sys.argv[1]) if sys.argv[1:] else None, 7))
