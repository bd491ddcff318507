"""Times findscu's queries to a node that lists 100,000 instances, in large and in tiny studies.

python -m benchmarks.query [INSTANCES]

A time is findscu's whole run, from its start to its end.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.ledgers import fill
from tests.support.programs import Node, call, tool

TURNS = 7
_STUDY = (
    "QueryRetrieveLevel=STUDY", "StudyInstanceUID", "PatientName", "PatientID", "StudyDate",
    "AccessionNumber", "ModalitiesInStudy", "NumberOfStudyRelatedSeries",
    "NumberOfStudyRelatedInstances",
)  # fmt: skip
_IMAGE = ("QueryRetrieveLevel=IMAGE", "StudyInstanceUID=1.9.7", "SeriesInstanceUID=1.9.7.1")
QUERIES = {
    "one accession number": (*_STUDY, "AccessionNumber=B7"),
    "a name, with a wildcard in front": (*_STUDY, "PatientName=*k77^*"),
    "one day": (*_STUDY, "StudyDate=20200301"),
    "a modality that no study has": (*_STUDY, "ModalitiesInStudy=MR"),
    "the images of a series": (*_IMAGE, "SOPInstanceUID", "SOPClassUID", "InstanceNumber"),
}


def timed(node: Node, program: str, *options: str) -> tuple[float, int]:
    """The median in milliseconds, and the number of matches."""
    titles = ("-aet", "PACS", "-aec", "DICOMNODE", "127.0.0.1", node.port)
    times = []
    for _ in range(TURNS):
        start = time.perf_counter()
        done = call("env", "TCP_NODELAY=1", tool(program), *options, *titles)
        times.append(1000 * (time.perf_counter() - start))
        if done.returncode:
            sys.exit(done.stderr)
    return statistics.median(times), done.stderr.count("(Pending")


def main() -> None:
    """Print each query's time."""
    instances = int(sys.argv[1]) if sys.argv[1:] else 100_000
    for each in (500, 2):
        with tempfile.TemporaryDirectory() as name:
            node = Node.shipped(Path(name))
            node.reconfigure("[peers.pacs]", '[peers.pacs]\nallow = ["find"]')
            fill(node.data, instances // each, each)
            queries = {**QUERIES, **({"every study": _STUDY} if each > 2 else {})}
            with node.running():
                idle_ms, _ = timed(node, "echoscu")
                print(f"{instances // each} studies of {each}; echoscu takes {idle_ms:.0f} ms")
                for what, keys in queries.items():
                    words = [word for key in keys for word in ("-k", key)]
                    ms, count = timed(node, "findscu", "-S", *words)
                    print(f"  {what}: {ms:.0f} ms, {count} matches")


if __name__ == "__main__":
    main()
