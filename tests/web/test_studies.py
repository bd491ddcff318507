"""Finding studies, bringing them in off the live routes, and running more on them."""

import io
import zipfile

import pytest
from pydicom import dcmread, uid

from tests.support.programs import modalities, stats, until
from tests.support.scans import edit, ids_of, series, spotted
from tests.web.conftest import reaches, whole
from tests.web.test_review import volumes


def jobs_of(client, study_id, *states):
    """A study's jobs, oldest first, once they are in these states."""

    def jobs():
        study = client.data(f"/studies/{study_id}")
        return whole(study["jobs"][::-1]) if study["stage"] == "stored" else None

    until(lambda: (now := jobs()) is not None and [job["state"] for job in now] == [*states])
    return whole(client.data(f"/studies/{study_id}")["jobs"][::-1])


def study_id(client, text):
    (study,) = client.data("/studies/search", {"text": text})["items"]
    return study["id"]


def upload(client, files, **fields):
    parts = [("files", pair) for pair in files.items()]
    return client.post("/api/uploads", files=parts, data={"csrf": client.csrf, **fields})


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_an_unrouted_study_says_why_and_takes_a_draft_and_another_pipeline(
    site, operator, tmp_path
):
    paths = series(tmp_path / "a", spotted(), SeriesDescription="Knee", AccessionNumber="KNEE1")
    more = {"SeriesDescription": "Ankle", "SeriesNumber": 2, "AccessionNumber": "KNEE1"}
    assert site.send(*paths, *series(tmp_path / "b", **more, **ids_of(paths[0])))
    jobs_of(operator, number := study_id(operator, "knee1"))
    knee = next(s for s in operator.data(f"/studies/{number}")["series"] if "Knee" in s["title"])
    assert knee["routes"][0]["reason"] == 'SeriesDescription is "Knee", and must be "review*".'

    draft = '[[routes]]\npipeline = "spots"\nmatch.SeriesDescription = "kn*"\nsend_to = ["pacs"]'
    (tried,) = operator.data("/routes/try", {"draft": draft, "text": "knee1"})["items"]
    taken = {
        one["series_uid"] == knee["series_uid"]: one["routes"][0]["taken"]
        for one in tried["series"]
    }
    assert taken == {True: True, False: False}
    wrong = operator.form("/routes", draft=draft.replace("SeriesDescription", "SeriesDescriptoin"))
    assert (wrong.status_code, "Did you mean SeriesDescription?" in wrong.text) == (400, True)

    run = {"series_uid": knee["series_uid"], "pipeline": "bright", "send_to": "pacs"}
    assert (
        "from -2000 to 5000"
        in operator.form(f"/studies/{number}/run", **run, options="above=1e9").text
    )
    assert operator.form(f"/studies/{number}/run", **run, options="above=750").status_code == 303
    (job,) = jobs_of(operator, number, "held")
    assert volumes(operator.data(f"/jobs/{job['id']}/result")) == [0.72]
    for options in ("", "above=750"):
        assert "already" in operator.form(f"/studies/{number}/run", **run, options=options).text
    operator.form(f"/studies/{number}/run", **run, options="above=650")
    assert jobs_of(operator, number, "held", "held")[0] == job
    knee = next(s for s in operator.data(f"/studies/{number}")["series"] if "Knee" in s["title"])
    assert [one["route"] for one in knee["routes"]] == [1, 2, 3, 4, None]
    assert modalities(site.pacs, paths[0]) == []
    operator.data(f"/jobs/{job['id']}/release", {"version": job["version"]})
    jobs_of(operator, number, "delivered", "held")
    assert "SEG" in modalities(site.pacs, paths[0])


def test_an_upload_meets_no_route_and_no_live_study(site, operator, tmp_path):
    paths = series(tmp_path, spotted(), SeriesDescription="plain", PatientID="LIVE1")
    assert site.send(*paths)
    live, results = reaches(site, paths, "delivered"), modalities(site.pacs, paths[0])
    edit(paths, PatientID="UPLOAD1")
    files = {f"../../{tmp_path.name}-{path.name}": path.read_bytes() for path in paths}
    answer = upload(
        operator, {"../export": zipped(files | {"notes.txt": "hello"})}, pipeline="spots"
    )
    (number,) = answer.json()["studies"]
    assert answer.json()["skipped"] == ["../export/notes.txt is not a DICOM file"]
    (job,) = jobs_of(operator, number, "delivered")
    assert (job["was_sent"], job["study"]["patient_id"]) == (False, "UPLOAD1")
    assert operator.get(f"/api/jobs/{job['id']}/slices/3").content == dcmread(paths[3]).PixelData
    assert (site.jobs(paths[0]), modalities(site.pacs, paths[0])) == ([live], results)
    assert not [path for path in stats(site.data.parent) if path.match(f"{tmp_path.name}-*")]
    assert not any((site.data / "uploads").iterdir())
    assert "kept off the routes" in operator.form(f"/studies/{number}/route").text
    run = {"series_uid": job["series_uids"][0], "pipeline": "bright", "send_to": "pacs"}
    assert "sent to no peer" in operator.form(f"/studies/{number}/run", **run).text


@pytest.mark.parametrize(
    ("spoil", "status", "why"),
    [
        (
            lambda image: {"a.zip": zipped({"a": image})[:-40]},
            409,
            "a.zip is a zip that is damaged",
        ),
        (lambda image: {"a.dcm": image[:-40]}, 409, "a.dcm is cut short"),
        (lambda image: {"a": image, "b": image[:-1] + b"\x7f"}, 409, "b has the UID of another"),
        (lambda image: {"a.txt": b"hello"}, 409, "a.txt is not a DICOM file"),
        (lambda image: {"a.dcm": image + bytes(2**21)}, 413, "limit of 2 MB"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(operator, tmp_path, spoil, status, why):
    answer = upload(operator, spoil(series(tmp_path, PatientID="SPOILT")[0].read_bytes()))
    assert (answer.status_code, why in answer.json()["detail"]) == (status, True), answer.text
    assert operator.data("/studies/search", {"text": "spoilt"})["items"] == []


def test_a_past_study_is_found_at_a_pacs_and_fetched_off_the_routes(
    site, operator, archive, tmp_path
):
    paths = series(tmp_path, spotted(), SeriesDescription="plain", AccessionNumber="PAST1")
    archive.add(paths)
    assert operator.data("/peers/archive/echo", {})["answers"]
    (row,) = operator.data("/peers/archive/search", {"accession": "PAST1"})["items"]
    assert operator.data("/peers/archive/search", {"accession": "PAST*"})["items"] == []
    order = {"study_uid": row["StudyInstanceUID"], "pipeline": "spots"}
    number = operator.data("/peers/archive/fetch", order)["study"]
    (job,) = jobs_of(operator, number, "delivered")
    assert volumes(operator.data(f"/jobs/{job['id']}/result"))[0] == 0.936
    assert study_id(operator, "past1") == number
    assert (site.jobs(paths[0]), modalities(site.pacs, paths[0])) == ([], [])


def test_a_fetch_that_fails_is_a_failed_job_which_can_be_retried(operator, archive, tmp_path):
    paths = series(tmp_path, spotted())
    edit(paths[:1], Modality="SR", SeriesInstanceUID=uid.generate_uid(), SOPInstanceUID="1.2.3")
    archive.add(paths[:1])
    order = {"study_uid": dcmread(paths[0]).StudyInstanceUID, "pipeline": "spots"}
    number = operator.data("/peers/archive/fetch", order)["study"]
    (job,) = jobs_of(operator, number, "failed")
    assert job["reason"] == "archive lists no series of images in it."
    archive.add(paths[1:])
    operator.data(f"/jobs/{job['id']}/retry", {})
    jobs_of(operator, number, "superseded", "delivered")
