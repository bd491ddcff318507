import csv
import json
import signal

import pytest

from dicomnode.imaging.nifti import write_nifti
from dicomnode.sdk import Volume
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.workflow.cohort.tasks import Request, tasks_of
from tests.support.cohorts import rows_of, studies
from tests.support.programs import BIN, background, dicomnode, until
from tests.support.scans import lopsided, series, spotted, upright, xray


def results(out):
    return {path: path.read_bytes() for path in out.glob("job_*/*.dcm")}


def test_an_interrupted_cohort_carries_on_and_has_each_study_once(tmp_path):
    studies(tmp_path / "in", 4)
    out, gate = tmp_path / "out", tmp_path / "gate"
    options = ("--option", f"gate={gate}", "--workers", 2)
    command = ("run", "waits", tmp_path / "in", "--out", out, *options)
    gate.touch()
    with background(
        "env", f"TMPDIR={tmp_path}", BIN / "dicomnode", *command, log=tmp_path / "log"
    ) as process:
        until(lambda: list(tmp_path.glob("gate-*")))
        assert "Another run" in dicomnode(*command).stderr
        gate.unlink()
        until(lambda: list(out.glob("job_*")), pause=0.005)
        process.send_signal(signal.SIGKILL)
    before = results(out)
    studies(tmp_path / "in", 1, first=4)
    assert dicomnode(*command).returncode == 0
    rows = rows_of(out)
    assert sorted(row["patient_id"] for row in rows) == [f"ID{n}" for n in range(5)]
    assert {row["folder"] for row in rows} == {path.name for path in out.glob("job_*")}
    assert before.items() < results(out).items()
    assert not list(out.glob(".job_*"))
    other = dicomnode(*command, "--option", "above=0")
    assert (other.returncode, rows_of(out)) == (2, rows)


def test_a_failure_stops_nothing_and_every_outcome_has_its_row(tmp_path):
    scans, out = tmp_path / "in", tmp_path / "out"
    series(scans / "1", PatientID="crash", ConvolutionKernel="CRASH")
    series(scans / "2", PatientID="raise", ConvolutionKernel="RAISE", Manufacturer="Acme")
    series(scans / "3", Volume(lopsided().array // 10, upright()), PatientID="dim")
    series(scans / "4", PatientID="=1+1", Manufacturer="Acme", ManufacturerModelName="Spin 64")
    damaged = series(scans / "5", PatientID="cut")[3]
    damaged.write_bytes(damaged.read_bytes()[:-200])
    (scans / "6.zip").write_text("not a zip")
    assert dicomnode("run", "unruly", scans, "--out", out).returncode == 1
    rows = {row["patient_id"]: row for row in rows_of(out)}
    assert {whose: row["status"] for whose, row in rows.items()} == {
        "crash": "failed", "raise": "failed", "dim": "refused", "'=1+1": "ok", "cut": "refused",
        "": "refused",
    }  # fmt: skip
    assert rows["dim"]["reason"] == "Nothing is bright. Send another series."
    assert damaged.name in rows["cut"]["reason"]
    assert "6.zip is a zip that is damaged" in rows[""]["reason"]
    assert "KeyError" in (out / "errors" / rows["raise"]["folder"] / "error.txt").read_text()
    ok = rows["'=1+1"]
    (finding,) = json.loads((out / ok["folder"] / "result.json").read_text())["findings"]
    assert (ok["manufacturer"], ok["scanner"], ok["version"]) == ("Acme", "Spin 64", "1.0")
    assert float(ok["spot.volume_ml"]) == finding["measurements"]["volume_ml"]


def test_several_findings_share_a_cell_and_none_counts_as_zero(tmp_path):
    series(tmp_path / "a", spotted(), PatientID="three")
    series(tmp_path / "b", Volume(lopsided().array // 10, upright()), PatientID="none")
    assert dicomnode("run", "spots", "a", "b", "--out", "out", cwd=tmp_path).returncode == 0
    rows = {row["patient_id"]: row for row in rows_of(tmp_path / "out")}
    assert (rows["three"]["spot.count"], rows["none"]["spot.count"]) == ("3", "0")
    with (tmp_path / "out" / rows["three"]["folder"] / "measurements.csv").open() as file:
        volumes = [row["volume_ml"] for row in csv.DictReader(file) if row["kind"] == "spot"]
    assert rows["three"]["spot.volume_ml"].split("; ") == volumes


def test_each_patients_xray_gets_that_patients_prior(tmp_path):
    for whose in "AB":
        series(tmp_path / "in" / "ct" / whose, PatientID=whose, StudyDate="20260101")
    for whose in "ABC":
        xray(tmp_path / "in" / f"{whose}.dcm", PatientID=whose, StudyDate="20260301")
    assert dicomnode("run", "overlay", "in", "--out", "out", cwd=tmp_path).returncode == 0
    statuses = [(row["patient_id"], row["status"]) for row in rows_of(tmp_path / "out")]
    assert sorted(statuses) == [("A", "ok"), ("B", "ok"), ("C", "refused")]


@pytest.mark.parametrize(
    ("scanned", "has_nifti", "expected"),
    [
        ("AB", False, [("A", "xray ct"), ("B", "ct")]),
        ("BC", False, [("A", "refused"), ("B", "ct"), ("C", "ct")]),
        ("B", True, [("A", "xray ct"), ("B", "ct")]),
        ("B", False, [("A", "refused")]),
    ],
)
def test_a_lone_xray_costs_no_other_patient_a_row(tmp_path, scanned, has_nifti, expected):
    paths = [tmp_path / "in", *[tmp_path / "ct.nii"] * has_nifti]
    for whose in scanned:
        series(paths[0] / whose, PatientID=whose, StudyDate="20260101")
    xray(paths[0] / "xray.dcm", PatientID="A", StudyDate="20260301")
    write_nifti(tmp_path / "ct.nii", lopsided().array, lopsided().grid)
    request = Request(list(map(str, paths)), declare("overlay", load_pipeline("overlay")), {})
    with tasks_of(request, tmp_path, iter) as (tasks, _):
        jobs = {task.about["patient_id"]: task.job for task in tasks}
    rows = [(whose, "refused" if j.refusal else " ".join(j.inputs)) for whose, j in jobs.items()]
    assert sorted(rows) == expected
    assert ("differs in PatientID" in jobs["A"].prior.note) == (len(jobs) == 1)
