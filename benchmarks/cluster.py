"""A cluster against local workers, and a node's throughput with 1, 4 and 16 workers that wait.

python -m benchmarks.cluster [SECONDS]
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from sqlalchemy import func, select

import tests.conftest  # noqa: F401 - puts the model-free pipelines on the path
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.status import nothing_left
from dicomnode.workflow.tables import AuditRow
from tests.support.clusters import Cluster, both_ways
from tests.support.cohorts import studies
from tests.support.programs import Node, storescp, until

BATCH, ROUNDS, WORKERS = 20, 3, (1, 4, 16)


def differing(folder: Path) -> int:
    """The rows of a batch that are not the same on two Dask workers as on a local one."""
    with Cluster(folder / "cluster") as cluster:
        cluster.scheduler(), cluster.worker(), cluster.worker()
        studies(folder / "in", BATCH)
        local, remote = both_ways(cluster, "bright", folder)
    return BATCH - sum(a == b and a["status"] == "ok" for a, b in zip(local, remote, strict=True))


def measure(folder: Path, workers: int, seconds: float) -> tuple[float, float]:
    """Jobs an hour from first start to last delivery, and the node's CPU seconds for each job.

    A round before these warms the workers up.
    """
    with Cluster(folder / "cluster") as cluster:
        cluster.scheduler()
        for _ in range(workers):
            cluster.worker()
        node = Node(folder, f'pipeline = "waits"\noptions.seconds = {seconds}', extra=cluster.table)
        with storescp(folder / "pacs", node.pacs_port), node.running() as process:
            for first, count in ((0, workers), (workers, ROUNDS * workers)):
                cpu_seconds = -sum(psutil.Process(process.pid).cpu_times()[:2])
                node.send(*(f for some in studies(folder / "in", count, first) for f in some))
                until(lambda: nothing_left(node.data), seconds=3600, pause=2)
            cpu_seconds += sum(psutil.Process(process.pid).cpu_times()[:2])
    assert node.standing() == ["delivered"] * (ROUNDS + 1) * workers
    span = select(func.max(AuditRow.at) - func.min(AuditRow.at)).where(
        AuditRow.job_id > workers, AuditRow.event.in_(["running", "delivered"])
    )
    with Ledger(node.data).reading() as session:
        return 3600 * count / session.scalars(span).one(), cpu_seconds / count


def main() -> None:
    """Print both. The status is 1 if a row differs, or throughput is over 15 % short of linear."""
    seconds = float(sys.argv[1]) if sys.argv[1:] else 45.0
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(len(WORKERS)) as sites:
        different = differing(Path(name, "batch"))
        print(f"{different} of {BATCH} studies differ between the cluster and local workers")
        found = list(sites.map(lambda n: measure(Path(name, str(n)), n, seconds), WORKERS))
    shares = [rate / n / found[0][0] for n, (rate, _) in zip(WORKERS, found, strict=True)]
    for workers, (rate, cpu_seconds), share in zip(WORKERS, found, shares, strict=True):
        print(
            f"{workers}: {rate:.0f} jobs an hour, {share:.0%} of linear, "
            f"{cpu_seconds:.2f} s of the node's CPU for each"
        )
    sys.exit(bool(different) or min(shares) < 0.85)


if __name__ == "__main__":
    main()
