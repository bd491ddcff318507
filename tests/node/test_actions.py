"""Review, `release`, `retry` and `withdraw`, while the node runs."""

import json
from pathlib import Path

from pydicom import uid

from tests.node.test_jobs import RESULT
from tests.support.programs import modalities, stored, validator_errors
from tests.support.scans import series


def test_a_result_waits_for_review_and_then_is_released_resent_and_withdrawn(site, tmp_path):
    paths = series(
        tmp_path, SeriesDescription="review", PatientName="山田^太郎", IssuerOfPatientID="N"
    )
    assert site.send(*paths)
    (job,) = site.finish(paths[0])
    assert (job["state"], modalities(site.pacs, paths[0])) == ("held", [])

    assert site.command("release", job["id"]).returncode == 0
    site.finish()
    results = stored(site.pacs, paths[0])
    assert (site.states(paths[0]), [one.Modality for one in results]) == (["delivered"], RESULT)

    for one in results:
        Path(one.filename).unlink()
    assert site.command("retry", job["id"]).returncode == 0
    site.finish()
    assert stored(site.pacs, paths[0]) == results

    told = site.command("withdraw", job["id"]).stdout
    assert all(one.SeriesInstanceUID in told for one in results)
    assert site.send(*paths)
    (job,) = site.finish(paths[0])
    assert (job["state"], job["to_delete"][0]["rejection_note"]) == ("withdrawn", "stored")
    (note,) = stored(site.pacs, paths[0], "KO")
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert (note.PatientName, note.IssuerOfPatientID) == ("山田^太郎", "N")
    named = note.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {
        (one.SeriesInstanceUID, one.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
        for one in named
    } == {(one.SeriesInstanceUID, one.SOPInstanceUID) for one in results}
    assert validator_errors(note.filename) == []

    trail = json.loads(site.command("audit", "--study", job["study_uid"], "--json").stdout)
    by_hand = {entry["event"] for entry in trail if entry["actor"] not in ("node", "SCANNER")}
    assert by_hand >= {"released", "retried", "withdrawn"}


def test_a_destination_gets_its_own_objects_and_syntax_and_a_list_to_delete(site, tmp_path):
    paths = series(tmp_path, SeriesDescription="viewer")
    assert site.send(*paths)
    (job,) = site.finish(paths[0])
    results = stored(site.viewer, paths[0])
    assert (job["state"], [one.Modality for one in results]) == ("delivered", ["OT", "DOC"])
    assert {one.file_meta.TransferSyntaxUID for one in results} == {uid.ImplicitVRLittleEndian}
    assert site.command("withdraw", job["id"]).returncode == 0
    (job,) = site.finish(paths[0])
    series_uids = [one.SeriesInstanceUID for one in results]
    assert job["to_delete"] == [
        {"peer": "viewer", "series_uids": series_uids, "rejection_note": None}
    ]
    assert f"delete these series there: {', '.join(series_uids)}" in job["reason"]
    assert stored(site.viewer, paths[0]) == results
    done = site.command("release", job["id"])
    assert (done.returncode, "Only a held job" in done.stderr) == (2, True)


def test_a_job_that_does_not_exist_is_wrong_usage(site):
    done = site.command("retry", 999)
    assert (done.returncode, done.stderr) == (
        2,
        "There is no job 999. `dicomnode jobs` lists them.\n",
    )
