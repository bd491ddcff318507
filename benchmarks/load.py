"""20 storescu send 50,000 CT slices at once, as 100 studies. It needs 27 GB in TMPDIR.

python -m benchmarks.load [DICOM_FOLDER]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import select

from benchmarks.read_series import SLICES
from benchmarks.study import new_study
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import InstanceRow
from tests.support.programs import Node, storescu

SENDERS, STUDIES_EACH = 20, 5
# storescu invents the UIDs: a new series after 500 images, and a new study with each series.
INVENT = ("+sd", "--repeat", STUDIES_EACH, "+II", "+IR", SLICES, "+IS", 1, "+IP", 1)


def main() -> None:
    """Print what was refused, the node's memory, and its rate from first to last."""
    with tempfile.TemporaryDirectory() as name:
        folder = new_study(Path(sys.argv[1]) if sys.argv[1:] else None, Path(name, "study"))
        node = Node.shipped(Path(name))
        command = [*map(str, storescu(node.port, "STORESCU", "DICOMNODE", *INVENT)), folder]
        with node.running() as process:
            senders, samples = [subprocess.Popen(command) for _ in range(SENDERS)], []
            watched = psutil.Process(process.pid)
            while any(sender.poll() is None for sender in senders):
                cpu_seconds = sum(watched.cpu_times()[:2])
                samples.append((time.time(), cpu_seconds, watched.memory_info().rss / 2**20))
                time.sleep(0.5)
            node.finish()
        with Ledger(node.data).reading() as session:
            times = sorted(session.scalars(select(InstanceRow.received_at)))
        failed = sum(sender.returncode != 0 for sender in senders)
        refused = sum("Refused" in line["message"] for line in node.logged())
        print(f"{len(times)} images in the ledger, {len(node.spooled())} on disk")
        print(f"{refused} refused; {failed} of {SENDERS} senders failed")
    moments, cpu_seconds, sizes_mb = np.transpose(samples)
    fifth = len(sizes_mb) // 5
    peaks = [max(sizes_mb[n * fifth : (n + 1) * fifth]) for n in range(5)]
    print("Peak memory in each fifth of the run, MB:", *(f"{peak:.0f}" for peak in peaks))
    rates = [999 / (times[n + 999] - times[n]) for n in range(0, len(times) - 999, 1000)]
    print("Images/s in each thousand:", *(f"{rate:.0f}" for rate in rates))
    print(
        f"First {rates[0]:.0f}, last {rates[-1]:.0f}, all {len(times) / (times[-1] - times[0]):.0f}"
    )
    # Unlike the rate, this changes little when other programs share the machine.
    spent = np.diff(np.interp(times[::1000] + times[-1:], moments, cpu_seconds))
    print("The node's CPU time for each thousand, s:", *(f"{seconds:.1f}" for seconds in spent))
    sys.exit(len(times) != SENDERS * STUDIES_EACH * SLICES or bool(refused or failed))


if __name__ == "__main__":
    main()
