"""What is deleted, and what never is."""

from pathlib import Path

from dicomnode.config import load_config
from dicomnode.workflow.disk import locked
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.status import list_audit
from tests.node.test_holds import brighten
from tests.node.test_jobs import RESULT
from tests.support.programs import Node, free_port, modalities, storescp, until
from tests.support.scans import edit, series

ROUTES = """
pipeline = "unruly"
match = { SeriesDescription = "sent" }

[[routes]]
pipeline = "unruly"
match = { SeriesDescription = "held" }
review = true
send_to = ["pacs"]

[[routes]]
pipeline = "unruly"
match = { SeriesDescription = "undelivered" }
send_to = ["away"]

[[routes]]
pipeline = "unruly"
match = { SeriesDescription = "local" }
"""


def test_only_finished_studies_are_deleted_and_they_are_not_analysed_again(tmp_path):
    away = f'[peers.away]\nae_title = "AWAY"\nhost = "127.0.0.1"\nport = {free_port()}\n'
    node = Node(tmp_path, ROUTES, gather=1, extra=away + "[retention]\ndays = 30\nmin_free_gb = 0")
    names = ("sent", "local", "unrouted", "held", "undelivered")
    studies = {name: series(tmp_path / name, SeriesDescription=name) for name in names}
    studies["failed"] = series(tmp_path / "f", SeriesDescription="sent", ConvolutionKernel="RAISE")
    sent = studies["sent"]

    def with_results():
        jobs = {name: node.jobs(paths[0]) for name, paths in studies.items()}
        return {name for name in jobs if jobs[name] and Path(jobs[name][0]["folder"]).exists()}

    def deletions():
        return [
            row["detail"] for row in list_audit(node.data, None, None) if row["event"] == "deleted"
        ]

    with storescp(tmp_path / "pacs", node.pacs_port) as pacs:
        with node.running():
            assert node.send(*(path for paths in studies.values() for path in paths))
            until(lambda: node.states() == ["delivered", "delivered", "held", "sending", "failed"])
        assert len(node.spooled()) == 6 * 12

        node.reconfigure("days = 30", "days = 0")
        ledger, lock = Ledger(node.data), node.data / "backup.lock"
        janitor = Janitor(load_config(node.config), ledger, Spool(ledger, "DICOMNODE"))
        lock.touch()
        until(janitor.sweep)
        with locked(lock, AssertionError()):  # as a back-up does
            assert not janitor.sweep()
        ledger.close()
        with node.running():
            until(lambda: len(deletions()) == 3)
        assert (len(node.spooled()), deletions()) == (3 * 12, ["It was 0 days old."] * 3)
        assert with_results() == {"local", "held", "undelivered", "failed"}

        node.reconfigure("days = 0\nmin_free_gb = 0", "days = 30\nmin_free_gb = 1e9")
        with node.running():
            assert node.send(*sent[8:])
            until(lambda: node.states(sent[0]) == ["delivered", "held"])
            assert "images have been deleted" in node.jobs(sent[0])[1]["reason"]
            assert node.send(*sent)
            until(lambda: len(deletions()) == 4)
            assert node.states(sent[0]) == ["delivered", "superseded"]
    assert (len(node.spooled()), deletions()[3]) == (3 * 12, "The disk was low.")
    assert modalities(pacs) == RESULT


def test_after_deletion_only_the_very_same_images_pass_unquestioned(tmp_path, monkeypatch):
    node = Node(
        tmp_path, ROUTES.replace('["away"]', "[]"), gather=1, extra="[retention]\ndays = 30"
    )
    kinds = {
        "same": "sent",
        "changed": "sent",
        "withdrawn": "sent",
        "lost": "sent",
        "kept": "local",
    }
    studies = {name: series(tmp_path / name, SeriesDescription=kinds[name]) for name in kinds}
    unrouted = series(tmp_path / "unrouted", SeriesDescription="mended")
    same, changed, withdrawn, lost, kept = studies.values()
    with storescp(tmp_path / "pacs", node.pacs_port):
        with node.running():
            assert node.send(*unrouted, *same, *changed, *withdrawn, *kept)
            node.command("withdraw", node.finish(withdrawn[0])[0]["id"])
            node.finish()
        node.reconfigure('"local"', '["local", "mended"]')
        with node.running():
            assert node.send(*unrouted)
            assert [job["state"] for job in node.finish(unrouted[0])] == ["delivered"]
        node.reconfigure("days = 30", "days = 0")
        with node.running():
            until(lambda: not node.spooled())
        node.reconfigure("days = 0", "days = 30")
        monkeypatch.setenv("UNRULY_VERSION", "2.0")  # an upgrade changes none of this
        with node.running():
            assert node.send(*lost)
            node.finish()
            for path in node.spooled():
                path.unlink()
            edit(changed[:3], brighten)
            edit(same, StationName="Another header")
            assert node.send(*same, *changed, *withdrawn[:10], lost[0], kept[0])
            node.finish()
            assert {name: node.states(paths[0]) for name, paths in studies.items()} == {
                "same": ["delivered"],
                "withdrawn": ["withdrawn", "held"],
                **{name: ["delivered", "held"] for name in ("changed", "lost", "kept")},
            }
            assert node.command("release", node.jobs(changed[0])[1]["id"]).returncode == 0
            assert [job["state"] for job in node.finish(changed[0])] == ["superseded", "delivered"]
