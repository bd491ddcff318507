"""Times retrieving 500 CT slices from Orthanc, in turn with storescu sending them to the node.

python -m benchmarks.retrieve [DICOM_FOLDER]

A retrieve is timed as `fetch` does it, from its first query until every file is on disk and has
been checked against the archive's list. TMPDIR chooses the disk.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from pydicom import dcmread

from benchmarks.ingest import images_per_second
from benchmarks.read_series import SLICES
from benchmarks.study import new_study
from dicomnode.config import Peer, WebPeer, load_config
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.network.searching import Search, find_studies, list_series, series_rows
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.retrieval import Retriever
from tests.support.archives import running_pacs
from tests.support.programs import Node

TURNS = 5
METHODS = {"C-GET": "get", "C-MOVE": "move", "WADO-RS": "wado"}


def retrieve_seconds(node: Node, peer: Peer | WebPeer, study_uid: str, folder: Path) -> float:
    """The running node takes the objects of a C-MOVE."""
    claims, archive = Claims(load_config(node.config).node), archive_of(Entity("DICOMNODE"), peer)
    os.sync()
    start = time.perf_counter()
    with closing(archive):
        (study,) = find_studies(archive, Search({"StudyInstanceUID": study_uid})).rows
        wanted = [list_series(archive, study_uid, row) for row in series_rows(archive, study)]
        count = len(Retriever(archive, claims).study(study, wanted, folder))
    seconds = time.perf_counter() - start
    if count != SLICES:
        sys.exit(f"Only {count} images came.")
    shutil.rmtree(folder)
    return seconds


def main() -> None:
    """Print each way's median and range, and its ratio to storescu's."""
    scans = Path(sys.argv[1]) if sys.argv[1:] else None
    seconds: dict[str, list[float]] = {way: [] for way in ("storescu", *METHODS)}
    with tempfile.TemporaryDirectory() as name:
        node = Node.shipped(Path(name))
        with running_pacs(Path(name, "orthanc"), node.pacs_port) as pacs, node.running():
            pacs.knows_node_at(node.port)
            for turn in range(TURNS):
                folder = new_study(scans, Path(name, f"study{turn}"))
                if turn == 0:
                    pacs.add(paths := sorted(folder.iterdir()))
                    study_uid = dcmread(paths[0]).StudyInstanceUID
                seconds["storescu"].append(
                    SLICES / images_per_second(folder, node.port, "DICOMNODE")
                )
                node.finish()
                for way, by in METHODS.items():
                    seconds[way].append(
                        retrieve_seconds(node, pacs.peer(by), study_uid, Path(name, "out"))
                    )
    for way, some in seconds.items():
        median = statistics.median(some)
        ratio = median / statistics.median(seconds["storescu"])
        print(f"{way}: {median:.2f} s ({min(some):.2f} to {max(some):.2f}), {ratio:.2f}x")


if __name__ == "__main__":
    main()
