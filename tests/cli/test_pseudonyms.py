import csv
import io
import os
import shutil
from datetime import date

import pytest
from pydicom import dcmread

from dicomnode.imaging.nifti import write_nifti
from dicomnode.results.study import item_of
from tests.support.cohorts import rows_of, showing
from tests.support.programs import dicomnode, validator_errors
from tests.support.scans import edit, enhanced, ids_of, lopsided, series, upright, xray

NAME, BORN, ROOT = "Zebedee", "19310203", "1.2.826.0.1.3680043.77"
TEXTS = (
    "PatientName", "PatientID", "OtherPatientNames", "IssuerOfPatientID", "AccessionNumber",
    "StudyID", "ReferringPhysicianName", "StudyDescription", "ProtocolName", "InstitutionName",
    "StationName", "DeviceSerialNumber", "ContrastBolusAgent", "ImageComments",
)  # fmt: skip
MARKERS = (NAME, BORN, ROOT, "20260101", "2026-01-01", "20260301")


def marked(number, day="20260101", **more):
    uids = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    return {
        **dict.fromkeys(TEXTS, NAME),
        **{key: f"{ROOT}.{number}.{n}" for n, key in enumerate(uids)},
        "SeriesDescription": f'5" {NAME}',
        "PatientBirthDate": BORN,
        "StudyDate": day,
        **more,
    }


@pytest.fixture
def run(tmp_path):
    def command(*arguments):
        return dicomnode(*arguments, cwd=tmp_path, env={**os.environ, "HOME": str(tmp_path)})

    return command


def test_no_marker_is_written_and_the_site_can_link_back(tmp_path, run):
    scans = tmp_path / "in" / NAME
    sound = series(scans / "1", **marked(1))
    series(scans / f"{NAME} 1b", **marked(1, SeriesInstanceUID=f"{ROOT}.9"))[2].write_text("")
    series(scans / "2", **marked(2))[5].unlink()
    series(scans / "3", **marked(3, ConvolutionKernel="RAISE"))
    series(scans / "4", **marked(4, BurnedInAnnotation="YES"))
    enhanced(series(tmp_path / "slices", **marked(5)), scans / "5" / f"{NAME}.dcm")
    shutil.make_archive(scans / NAME, "zip", series(tmp_path / "6", **marked(6))[0].parent)
    (scans / f"{NAME} cut.zip").write_text("cut")
    run("run", "unruly", "in", "--out", "open")
    assert {marker for _, marker in showing(tmp_path / "open", *MARKERS)} >= {NAME, BORN, ROOT}

    done = run("run", "unruly", "in", "--out", "out", "--pseudonymise")
    out, uids = tmp_path / "out", [dcmread(path).SOPInstanceUID for path in sound]
    assert not showing(out, *MARKERS, *uids)
    assert NAME not in done.stdout
    rows = rows_of(out)
    assert sorted(row["status"] for row in rows) == ["failed", *["ok"] * 3, *["refused"] * 3]
    assert sum("burned into" in row["reason"] for row in rows) == 1
    volumes = [{r["spot.volume_ml"] for r in some} for some in (rows, rows_of(tmp_path / "open"))]
    assert volumes[0] == volumes[1]

    assert (tmp_path / ".config/dicomnode/pseudonyms.key").stat().st_mode & 0o077 == 0
    links = csv.DictReader(io.StringIO(run("link", "in").stdout))
    link = next(one for one in links if one["StudyInstanceUID"] == f"{ROOT}.1.0")
    (row,) = (row for row in rows if row["study_uid"] == link["study_uid"])
    assert (link["PatientName"], link["patient_id"]) == (NAME, row["patient_id"])
    assert "could not be used" in row["warnings"]
    for path in (out / row["folder"]).glob("*.dcm"):
        assert (dcmread(path).PatientID, validator_errors(path)) == (row["patient_id"], [])

    (tmp_path / "other.key").write_text("k" * 32)
    assert link["patient_id"] not in run("link", "in", "--key", "other.key").stdout
    for options in ([], ["--pseudonymise", "--key", "other.key"]):
        assert run("run", "unruly", "in", "--out", "out", *options).returncode == 2


def test_a_prior_keeps_its_age_but_not_its_date(tmp_path, run):
    ct = series(tmp_path / "in" / "ct", **marked(1))
    xray(tmp_path / "in" / f"{NAME}.dcm", **{**ids_of(ct[0]), **marked(2, "20260301")})
    assert run("run", "overlay", "in", "--out", "out", "--pseudonymise").returncode == 0
    assert not showing(tmp_path / "out", *MARKERS)
    dated = (tmp_path / "out" / "result.json").read_text().partition("Dated: ")[2][:10]
    later = dcmread(tmp_path / "out" / "sr.dcm").StudyDate
    assert (date.fromisoformat(later) - date.fromisoformat(dated)).days == 59


def test_identity_within_a_functional_group_is_hidden(tmp_path, run):
    def convert(image, _):
        shared = image.SharedFunctionalGroupsSequence[0]
        rest = item_of(StudyDescription=NAME, AccessionNumber=NAME, StudyDate="20260101")
        shared.UnassignedSharedConvertedAttributesSequence = [rest]

    enhanced(series(tmp_path / "slices", **marked(1)), file := tmp_path / "legacy.dcm")
    edit([file], convert)
    assert run("run", "bright", file, "--out", "out", "--pseudonymise").returncode == 0
    assert not showing(tmp_path / "out", *MARKERS)


def test_the_names_of_nifti_files_are_hidden(tmp_path, run):
    (tmp_path / f"{NAME}.nii").write_text("damaged")
    write_nifti(tmp_path / "b.nii", lopsided().array, upright())
    files = (f"after={NAME}.nii", "before=b.nii")
    assert run("run", "pair", *files, "--out", "out", "--pseudonymise").returncode == 3
    assert not showing(tmp_path / "out", NAME)


@pytest.mark.parametrize(
    ("key", "message"), [("out/key", "Keep the key out"), ("absent", "No such"), ("weak", "no key")]
)
def test_a_bad_key_is_wrong_usage(tmp_path, run, key, message):
    (tmp_path / "weak").write_text("1234")
    done = run("run", "bright", ".", "--out", "out", "--pseudonymise", "--key", key)
    assert (done.returncode, message in done.stderr) == (2, True)
