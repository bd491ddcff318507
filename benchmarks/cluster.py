"""A cluster against local workers, and a node's throughput with 1, 4 and 16 workers that wait.

python -m benchmarks.cluster [SECONDS]
"""

import sys
import tempfile
from pathlib import Path

from sqlalchemy import func, select

import tests.conftest  # noqa: F401 - puts the model-free pipelines on the path
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import AuditRow
from tests.support.clusters import Cluster, both_ways
from tests.support.cohorts import studies
from tests.support.programs import Node, storescp

BATCH, ROUNDS, WORKERS = 20, 3, (1, 4, 16)


def differing(folder: Path) -> int:
    """The rows of a batch that are not the same on two Dask workers as on a local one."""
    with Cluster(folder / "cluster") as cluster:
        cluster.scheduler(), cluster.worker(), cluster.worker()
        studies(folder / "in", BATCH)
        local, remote = both_ways(cluster, "bright", folder)
    return BATCH - sum(a == b and a["status"] == "ok" for a, b in zip(local, remote, strict=True))


def jobs_an_hour(folder: Path, workers: int, seconds: float) -> float:
    """From the first job's start to the last one's delivery, after a round to warm up."""
    with Cluster(folder / "cluster") as cluster:
        cluster.scheduler()
        for _ in range(workers):
            cluster.worker()
        node = Node(folder, f'pipeline = "waits"\noptions.seconds = {seconds}', extra=cluster.table)
        with storescp(folder / "pacs", node.pacs_port), node.running():
            for first, count in ((0, workers), (workers, ROUNDS * workers)):
                node.send(*(f for some in studies(folder / "in", count, first) for f in some))
                jobs = node.finish()
    assert [job["state"] for job in jobs] == ["delivered"] * (ROUNDS + 1) * workers
    span = select(func.max(AuditRow.at) - func.min(AuditRow.at)).where(
        AuditRow.job_id > workers, AuditRow.event.in_(["running", "delivered"])
    )
    with Ledger(node.data).reading() as session:
        return 3600 * ROUNDS * workers / session.scalars(span).one()


def main() -> None:
    """Print both. The status is 1 if a row differs, or throughput is over 15 % short of linear."""
    seconds, rates = float(sys.argv[1]) if sys.argv[1:] else 20.0, {}
    with tempfile.TemporaryDirectory() as name:
        different = differing(Path(name, "batch"))
        print(f"{different} of {BATCH} studies differ between the cluster and local workers")
        for workers in WORKERS:
            rates[workers] = jobs_an_hour(Path(name, str(workers)), workers, seconds) / workers
            share = rates[workers] / rates[1]
            print(f"{workers}: {rates[workers] * workers:.0f} jobs an hour, {share:.0%} of linear")
    sys.exit(bool(different) or min(rates.values()) < 0.85 * rates[1])


if __name__ == "__main__":
    main()
