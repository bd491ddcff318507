"""`dicomnode fetch`, as a user runs it, against Orthanc."""

import csv
import json
import subprocess
from datetime import datetime

import pytest
from pydicom import dcmread

from dicomnode.config import Config
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.workflow.fetch.fetching import Fetch, Terms
from dicomnode.workflow.fetch.records import Outcome, Record
from dicomnode.workflow.routing import Router
from dicomnode.workflow.status import list_audit
from tests.support.programs import BIN, Node, free_port, until
from tests.support.scans import lopsided, series, upright

ROUTES = """pipeline = "unruly"
match = { SeriesDescription = "hang" }
[[routes]]
pipeline = "bright"
match = { SeriesDescription = "liver" }
send_to = ["pacs"]
"""


@pytest.fixture(scope="module")
def studies(tmp_path_factory, pacs):
    folder = tmp_path_factory.mktemp("studies")
    found = {}
    for number, description in enumerate(["liver", "liver", "knee"], start=1):
        tags = {"AccessionNumber": f"00{number}", "StudyDate": f"2019050{number}"}
        found[number] = series(
            folder / str(number), lopsided(upright(4)), SeriesDescription=description,
            PatientID="=FETCH" if number < 3 else "OTHER", **tags,
        )  # fmt: skip
        pacs.add(found[number])
    return found


@pytest.fixture
def node(tmp_path, pacs, studies):
    node = Node(tmp_path, ROUTES, extra='retrieve_by = ["move"]')
    node.reconfigure(f"port = {node.pacs_port}", f"port = {pacs.port}")
    node.out = tmp_path / "out"
    node.fetch = lambda *words: node.command("fetch", "--out", node.out, "--rate", 600, *words)
    pacs.knows_node_at(node.port)
    return node


def summary(node):
    with (node.out / "studies.csv").open(encoding="utf-8-sig") as file:
        return sorted(csv.DictReader(file), key=lambda row: row["AccessionNumber"])


def test_a_dry_run_counts_and_touches_nothing(node, studies):
    def accessions(*words):
        report = json.loads(node.fetch("--dry-run", "--json", *words).stdout)
        return [(one["accession"], one["instances"]) for one in report["studies"]]

    assert accessions("--since", "2019-05-02", "--until", "31.5.2019") == [("002", 4), ("003", 4)]
    assert accessions("--patient", "=FETCH", "--until", "2019-05-01") == [("001", 4)]
    done = node.fetch("--dry-run", "--study", dcmread(studies[3][0]).StudyInstanceUID)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        0,
        "Found 1 study at pacs, with 4 instances.",
    )
    assert (node.out.exists(), node.data.exists()) == (False, False)


def test_a_list_is_analysed_off_the_live_routes_and_sent_only_on_request(
    node, pacs, studies, tmp_path
):
    file = tmp_path / "cohort.csv"
    file.write_text(
        "Cohort;\r\nAccession No.;Note\r\n001;a\r\n1;zeros lost\r\n003;\r\n;no number\r\n",
        "utf-8-sig",
    )
    with node.running():
        done = node.fetch("--list", file)
        assert (node.finish(), node.spooled()) == ([], [])
    assert done.returncode == 3
    assert "Row 4 (1) matches no study at pacs.\nRow 6 has no accession number" in done.stdout
    rows = summary(node)
    assert [(r["AccessionNumber"], r["PatientID"], r["status"]) for r in rows] == [
        ("001", "'=FETCH", "ok"),
        ("003", "OTHER", "not taken"),
    ]
    result = json.loads((node.out / rows[0]["folder"] / "result.json").read_text())
    assert result["findings"][0]["measurements"]["volume_ml"] == pytest.approx(6 * 10 * 3 / 1000)
    assert pacs.modalities(studies[1][0]) == ["CT"]
    assert not list(node.out.glob("*/.images"))

    pacs.knows_node_at(free_port())  # so it can't be retrieved again
    assert node.fetch("--accession", "001", "--send-to", "PACS").returncode == 0
    seg = dcmread(node.out / rows[0]["folder"] / "seg.dcm").SOPInstanceUID
    assert [one["Type"] for one in pacs.json("/tools/lookup", seg.encode())] == ["Instance"]
    assert summary(node)[0]["sent_to"] == "pacs"
    assert [entry["event"] for entry in list_audit(node.data, None, None)] == ["fetched", "sent"]


def test_a_study_that_does_not_come_is_reported_and_a_second_run_carries_on(node, pacs):
    node.config.write_text(node.config.read_text().partition("[[routes]]")[0])
    assert node.fetch("--accession", "002", "--keep-images").returncode == 0
    pacs.knows_node_at(free_port())
    both = ("--accession", "002", "--accession", "003", "--keep-images")
    done = node.fetch(*both)
    assert (done.returncode, [row["status"] for row in summary(node)]) == (
        3,
        ["not taken", "not retrieved"],
    )
    assert "pacs sent 0 of 4 images of series 1: it ended the C-MOVE with" in done.stdout
    pacs.knows_node_at(node.port)
    assert node.fetch(*both).returncode == 0
    assert len(list(node.out.glob("*/images/*/*.dcm"))) == 8


def test_a_study_that_has_grown_is_analysed_again_and_the_result_that_was_sent_is_named(
    node, pacs, tmp_path
):
    paths = series(tmp_path / "in", lopsided(upright(6)), AccessionNumber="GROWS")
    words = ("--accession", "GROWS", "--pipeline", "bright", "--send-to", "pacs")
    pacs.add(paths[2:])
    assert node.fetch(*words).returncode == 0
    pacs.add(paths[:2])
    done = node.fetch(*words)
    new, old = summary(node)
    assert (new["status"], old["status"], old["sent_to"]) == ("ok", "superseded", "pacs")
    assert f"pacs has the superseded result in {node.out / old['folder']}: delete" in done.stdout
    result = json.loads((node.out / new["folder"] / "result.json").read_text())
    volume_ml = result["findings"][0]["measurements"]["volume_ml"]
    assert (done.returncode, volume_ml) == (3, pytest.approx(2 * 6 * 10 * 3 / 1000))


def test_a_study_that_grows_while_it_is_retrieved_is_not_analysed(tmp_path, pacs, monkeypatch):
    paths, archive = series(tmp_path / "in"), archive_of(Entity("DICOMNODE"), pacs.peer("get"))
    pacs.knows_node_at(free_port())
    pacs.add(paths[:4])
    retrieve = archive.retrieve
    monkeypatch.setattr(archive, "retrieve", lambda *o: (retrieve(*o), pacs.add(paths[4:5]))[0])
    terms = Terms("pacs", tmp_path, [], 600, True, "tester", print)
    with Fetch(Config(node={"data_dir": tmp_path}), terms, archive, Router([], None)) as run:
        record, _ = run.study({"StudyInstanceUID": dcmread(paths[0]).StudyInstanceUID})
    assert (record.done, record.outcomes[0].status) == ("", "not retrieved")
    assert "pacs is still receiving" in record.outcomes[0].reason


def test_another_pipelines_result_stays_listed_until_the_patient_is_corrected():
    record = Record()
    for name in ("first", "second"):
        outcome = Outcome(status="ok", pipeline=name, folder=name)
        assert record.renew({"PatientID": "WRONG"}, [outcome]) == []
    assert [(one.folder, one.status) for one in record.earlier] == [("first", "ok")]
    superseded = record.renew({"PatientID": "RIGHT"}, [Outcome(status="not retrieved")])
    assert [one.status for one in superseded] == ["superseded"] * 2


def test_it_keeps_to_its_rate(node):
    node.config.write_text(node.config.read_text().partition("[[routes]]")[0])
    assert node.fetch("--patient", "=FETCH", "--keep-images", "--rate", 20).returncode == 0
    first, second = (datetime.fromisoformat(e["time"]) for e in list_audit(node.data, None, None))
    assert (second - first).seconds >= 2  # three, but for the queries before each entry


def test_it_waits_for_live_work(node, tmp_path):
    words = ("fetch", "--config", node.config, "--out", node.out, "--accession", "003")
    with node.running():
        assert node.send(
            *series(tmp_path / "live", SeriesDescription="hang", ConvolutionKernel="HANG")
        )
        until(lambda: node.states() == ["running"])
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        fetch = subprocess.Popen([BIN / "dicomnode", *words, "--pipeline", "trio"], **pipes)
        assert fetch.stderr.readline() == "Waiting for the node's live work.\n"
        assert not list(node.out.glob("*/*"))
        node.command("withdraw", 1)
        assert fetch.communicate(timeout=120) == (None, "")
    assert [row["status"] for row in summary(node)] == ["refused"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ((), "Say what to fetch"),
        (("--accession", " "), "is no AccessionNumber"),
        (("--since", "01/02/2024"), "two ways"),
        (("--patient", "P", "--send-to", "scanner"), "--send-to: Give [peers.scanner] a port"),
        (("--patient", "P", "--send-to", "pacs"), "routes[2] holds its results for review"),
    ],
)
def test_wrong_usage_is_named(node, words, why):
    node.reconfigure('"liver" }', '"liver" }\nreview = true')
    done = node.fetch(*words)
    assert (done.returncode, why in done.stderr) == (2, True)
