"""Results: dropping findings, slices, exports, and what leaves the node about them."""

import csv
import io
import json
import re
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydicom import dcmread, uid

from dicomnode.sdk import Volume
from tests.support.console import Client, with_token
from tests.support.programs import call, stored, tool, until
from tests.support.scans import edit, encode, enhanced, series, spotted
from tests.web.conftest import reaches


def volumes(result):
    return [finding["measurements"]["volume_ml"] for finding in result["findings"]]


def uids(job):
    objects = map(dcmread, Path(job["folder"], "result").glob("*.dcm"))
    return {value for one in objects for value in (one.SOPInstanceUID, one.SeriesInstanceUID)}


def pdf_text(job):
    return call(tool("pdftotext"), Path(job["folder"], "result", "report.pdf"), "-").stdout


@contextmanager
def without_review(site, client):
    def change(old, new, review):
        site.reconfigure(old, new)
        until(lambda: client.data("/routes")["items"][0]["review"] == review)

    change("review = true", "review = false", False)
    try:
        yield
    finally:
        change("review = false", "review = true", True)


def exported(client, **days):
    answer = client.get("/api/measurements.csv", params=days)
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"))))


def test_dropping_rebuilds_every_total_and_only_what_was_seen_can_leave(site, reviewer, tmp_path):
    paths = series(tmp_path, spotted(), SeriesDescription="review", PatientID="DROPS")
    assert site.send(*paths)
    first = reaches(site, paths, "held")

    def decide(job, action, **more):
        body = {"version": job["version"], **more}
        headers = {"X-CSRF-Token": reviewer.csrf}
        return reviewer.post(f"/api/jobs/{job['id']}/{action}", json=body, headers=headers)

    assert volumes(reviewer.data(f"/jobs/{first['id']}/result")) == [0.936, 0.036, 0.18, 0.72]
    for ids, why in (([1], "can't be dropped"), ([2, 9], "no finding 9"), ([], "at least one")):
        assert why in decide(first, "drop", findings=ids).json()["detail"]
    ticked = {"version": first["version"], "action": "release", "finding": 2}
    assert reviewer.form(f"/jobs/{first['id']}/decide", **ticked).status_code == 400

    assert decide(first, "drop", findings=[4]).ok
    second = reaches(site, paths, "superseded", "held")
    assert volumes(reviewer.data(f"/jobs/{second['id']}/result")) == [0.216, 0.036, 0.18]
    assert f"job {second['id']} replaces it" in decide(first, "release").json()["detail"]
    assert decide({**second, "version": first["version"]}, "release").status_code == 409
    assert site.command("drop", second["id"], 2).returncode == 0
    third = reaches(site, paths, "superseded", "superseded", "held")
    assert volumes(reviewer.data(f"/jobs/{third['id']}/result")) == [0.18, 0.18]
    assert uids(third).isdisjoint(uids(first) | uids(second))
    assert re.search(r"Dropped in review by reviewer and \S+, .*: 2 findings", pdf_text(third))
    assert not [row for row in exported(reviewer) if row["patient_id"] == "DROPS"]

    assert decide(third, "release").ok
    reaches(site, paths, "superseded", "superseded", "delivered")
    sent = stored(site.pacs, paths[0])
    assert {u for one in sent for u in (one.SOPInstanceUID, one.SeriesInstanceUID)} == uids(third)
    (report,) = (one for one in sent if one.Modality == "SR")
    assert [e.value for e in report.iterall() if e.keyword == "NumericValue"] == [0.18, 0.18]
    assert [r["value"] for r in exported(reviewer) if r["patient_id"] == "DROPS"] == ["0.18"] * 2
    assert site.send(*paths)
    until(
        lambda: reviewer.data("/studies/search", {"text": "drops"})["items"][0]["stage"] == "stored"
    )
    assert site.states(paths[0]) == ["superseded", "superseded", "delivered"]


def test_dropped_findings_can_be_restored_and_changed_images_end_the_review(
    site, reviewer, tmp_path
):
    paths = series(tmp_path, spotted(), SeriesDescription="review")
    assert site.send(*paths)
    job = reaches(site, paths, "held")
    reviewer.data(f"/jobs/{job['id']}/drop", {"version": job["version"], "findings": [2, 3, 4]})
    job = reaches(site, paths, "superseded", "held")
    assert volumes(reviewer.data(f"/jobs/{job['id']}/result")) == [0]
    reviewer.data(f"/jobs/{job['id']}/restore", {"version": job["version"]})
    job = reaches(site, paths, "superseded", "superseded", "held")
    assert volumes(reviewer.data(f"/jobs/{job['id']}/result")) == [0.936, 0.036, 0.18, 0.72]

    edit(paths[:1], PatientName="Another^Patient")
    assert site.send(paths[0])
    conflict = reaches(site, paths, *["superseded"] * 3, "held")
    late = reviewer.form(f"/jobs/{job['id']}/decide", version=job["version"], action="release")
    assert "images have changed" in late.text
    assert "Another, Patient" in reviewer.get(f"/jobs/{conflict['id']}").text
    reviewer.form(f"/jobs/{conflict['id']}/decide", version=conflict["version"], action="reject")
    assert (site.states(paths[0])[-1], stored(site.pacs, paths[0])) == ("rejected", [])


def test_a_result_that_has_lost_its_drops_is_held_on_any_route(site, reviewer, tmp_path):
    paths = series(tmp_path, spotted(), SeriesDescription="review")
    assert site.send(*paths[:-1])
    job = reaches(site, paths, "held")
    reviewer.data(f"/jobs/{job['id']}/drop", {"version": job["version"], "findings": [2]})
    revised = reaches(site, paths, "superseded", "held")
    assert revised["reason"] == "It waits for review."
    with without_review(site, reviewer):
        assert site.send(paths[-1])
        anew = reaches(site, paths, "superseded", "superseded", "held")
    assert f"reviewer dropped false findings in job {revised['id']}." in anew["reason"]
    assert stored(site.pacs, paths[0]) == []


@pytest.mark.parametrize("kind", ["scaled MR", "compressed enhanced CT"])
def test_slices_and_outlines_are_those_of_the_scan(site, viewer, tmp_path, kind):
    scan, tags = spotted(), {"SeriesDescription": "review"}
    if kind == "scaled MR":
        scan = Volume(scan.array + 0.5, scan.grid)
        paths = series(tmp_path, scan, Modality="MR", RescaleSlope=0.5, **tags)
    else:
        paths = [enhanced(series(tmp_path, scan, **tags)[::-1], tmp_path / "all.dcm")]
        encode(paths, uid.JPEGLSLossless)
    assert site.send(*paths, options=() if kind == "scaled MR" else ("-xt",))
    path = f"/jobs/{reaches(site, paths, 'held')['id']}"
    for index in (0, 7, 11):
        answer = viewer.get(f"/api{path}/slices/{index}")
        values = np.frombuffer(answer.content, answer.headers["X-Type"])
        assert np.array_equal(values.reshape(20, 26), scan.array[index])
    assert [viewer.get(f"/api{path}/slices/{n}").status_code for n in (-1, 12)] == [404, 404]

    view = viewer.data(f"{path}/result")["view"]
    assert view["sides"] == ["R", "L", "A", "P"]
    assert view["marks"][0]["point"] == pytest.approx([1, 2, 3])
    assert view["marks"][0]["skin"] == pytest.approx([5, 17, 20])
    assert view["marks"][2]["point"] == pytest.approx([7, 13.5, 4])
    assert viewer.data(f"{path}/slices/5/outlines") == {}
    edges = [f"M{x} {y}h1" for x in range(2, 7) for y in (12, 16)]
    edges += [f"M{x} {y}v1" for x in (2, 7) for y in range(12, 16)]
    (outline,) = viewer.data(f"{path}/slices/8/outlines").items()
    assert (outline[0], sorted(re.findall("M[^M]+", outline[1]))) == ("3", sorted(edges))


def test_header_text_stays_text_in_the_pdf_and_the_csv(site, viewer, operator, tmp_path):
    tags = {"PatientID": "=1+1", "AccessionNumber": "@A1", "StudyDate": "20200229"}
    paths = series(
        tmp_path, spotted(), SeriesDescription="plain", PatientName="<b>$x_1$</b>", **tags
    )
    assert site.send(*paths)
    job = reaches(site, paths, "delivered")
    assert "<b>$x_1$</b>, ID =1+1" in pdf_text(job)

    rows = exported(viewer, since="2020-02-29", until="2020-02-29", by="study")
    assert [(r["patient_id"], r["accession"]) for r in rows] == [("'=1+1", "'@A1")] * 4
    assert [float(row["value"]) for row in rows] == [0.936, 0.036, 0.18, 0.72]
    assert exported(viewer, since="2020-03-01", until="2020-03-31", by="study") == []
    yesterday = date.today() - timedelta(1)
    assert rows[0] in exported(viewer, since=yesterday, until="")
    assert exported(viewer, until=yesterday - timedelta(1)) == []
    printed = site.command(
        "export", "--by", "study", "--since", "2020-02-29", "--until", "2020-02-29"
    )
    assert list(csv.DictReader(io.StringIO(printed.stdout.lstrip("\ufeff")))) == rows

    operator.form(f"/jobs/{job['id']}/withdraw")
    assert exported(viewer, since="2020-02-29", until="2020-02-29", by="study") == []
    assert "This result is not valid." in viewer.get(f"/jobs/{job['id']}/result").text
    # The next test must not meet a half-written file at the PACS.
    until(lambda: site.jobs(paths[0])[-1]["to_delete"][0]["rejection_note"] == "stored")


def test_alerts_metrics_and_the_log_name_no_patient(site, viewer, tmp_path):
    marks = dict.fromkeys(("PatientName", "PatientID", "AccessionNumber"), "Marker")
    held = series(tmp_path / "a", spotted(), SeriesDescription="review Marker", **marks)
    failing = series(tmp_path / "b", SeriesDescription="unruly", ConvolutionKernel="RAISE", **marks)
    assert site.send(*held, *failing)
    jobs = {"review": reaches(site, held, "held"), "job_failed": reaches(site, failing, "failed")}
    wanted = {(event, job["id"], f"{site.url}/jobs/{job['id']}") for event, job in jobs.items()}
    until(lambda: wanted <= {(a["event"], a["job"], a["link"]) for a in site.hook.alerts()})
    assert site.hook.posts[0] == site.hook.posts[1]  # the one that was turned down came again

    assert len(viewer.data("/studies/search", {"text": "MARKER"})["items"]) == 2
    assert viewer.get("/jobs?state=Marker").status_code == 422
    metrics = with_token(site, "viewer", "viewer").get("/metrics").text
    samples = [s for family in text_string_to_metric_families(metrics) for s in family.samples]
    failed = [
        s.value for s in samples if (s.name, s.labels) == ("dicomnode_jobs", {"state": "failed"})
    ]
    assert failed == [site.states().count("failed")]
    assert Client(site.url).get("/health").json() == {"status": "ok"}
    told = json.dumps([site.hook.posts, metrics, site.log.read_text()])
    assert "Marker" not in told
    assert jobs["review"]["study_uid"] not in told
