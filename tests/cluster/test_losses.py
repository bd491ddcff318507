from tests.support.clusters import Cluster
from tests.support.programs import Node, modalities, storescp, until
from tests.support.scans import series


def test_a_killed_worker_and_a_restarted_scheduler_lose_and_double_nothing(tmp_path):
    gate = tmp_path / "gate"
    first, second = (series(tmp_path / name) for name in "ab")

    def at_work(workers):
        """The worker whose job is at the gate."""
        return until(lambda: next((w for w in workers if (tmp_path / f"gate-{w.pid}").exists()), 0))

    with Cluster(tmp_path / "cluster") as cluster:
        routes = f'pipeline = "waits"\noptions.gate = "{gate}"'
        node = Node(tmp_path, routes, extra=cluster.table)
        with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
            gate.touch()
            assert node.send(*first)
            until(lambda: node.standing() == ["queued"])  # there is no scheduler yet
            scheduler, workers = cluster.scheduler(), [cluster.worker(), cluster.worker()]
            workers.remove(victim := at_work(workers))
            victim.kill()
            victim.wait()
            at_work(workers)
            gate.unlink()
            until(lambda: node.standing() == ["delivered"])
            assert len(cluster.job_folders()) == 1  # what the killed one left
            workers.append(cluster.worker())
            assert not cluster.job_folders()

            for mark in tmp_path.glob("gate-*"):
                mark.unlink()
            gate.touch()
            assert node.send(*second)
            at_work(workers)
            scheduler.kill()
            scheduler.wait()
            gate.unlink()
            cluster.scheduler()
            until(lambda: node.standing() == ["delivered"] * 2)
            until(lambda: not cluster.job_folders())
    once = sorted(modalities(pacs, first[0]))
    assert (once.count("SEG"), once.count("SR")) == (1, 1)
    assert sorted(modalities(pacs, second[0])) == once
