"""Times storescu sending 500 CT slices to the node and to Orthanc, in turn.

python -m benchmarks.ingest [DICOM_FOLDER]

Both store on the same disk with their default settings. TMPDIR chooses the disk.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.read_series import SLICES
from benchmarks.study import new_study
from tests.support.programs import Node, call, orthanc, storescu

TURNS = 7


def images_per_second(folder: Path, port: int, called: str) -> float:
    """From starting storescu to its end."""
    os.sync()
    start = time.perf_counter()
    done = call(*storescu(port, "STORESCU", called, "+sd"), folder)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return SLICES / seconds


def main() -> None:
    """Print each one's median and range."""
    scans = Path(sys.argv[1]) if sys.argv[1:] else None
    rates: dict[str, list[float]] = {"dicomnode": [], "Orthanc": []}
    with tempfile.TemporaryDirectory() as name:
        node = Node.shipped(Path(name))
        with orthanc(Path(name, "orthanc"), node.pacs_port) as get, node.running():
            for turn in range(TURNS):
                folder = new_study(scans, Path(name, f"study{turn}"))
                rates["Orthanc"].append(images_per_second(folder, node.pacs_port, "PACS"))
                rates["dicomnode"].append(images_per_second(folder, node.port, "DICOMNODE"))
                node.finish()
            held = json.loads(get("/statistics"))["CountInstances"], len(node.spooled())
    if set(held) != {TURNS * SLICES}:
        sys.exit(f"Images are missing: Orthanc has {held[0]}, the node {held[1]}.")
    for receiver, some in rates.items():
        print(
            f"{receiver}: {statistics.median(some):.0f} images/s "
            f"({min(some):.0f} to {max(some):.0f})"
        )
    print(f"{statistics.median(rates['dicomnode']) / statistics.median(rates['Orthanc']):.2f}x")


if __name__ == "__main__":
    main()
