import json

import pytest

from dicomnode.imaging.nifti import write_nifti
from dicomnode.sdk import Volume
from tests.support.programs import dicomnode
from tests.support.scans import ids_of, lopsided, series, upright


def result(folder):
    return json.loads((folder / "result.json").read_text())


def test_run_writes_the_contract_and_never_overwrites(tmp_path):
    series(tmp_path / "scan é 1")
    command = ("run", "bright", tmp_path / "scan é 1", "--out", tmp_path / "out")
    assert dicomnode(*command).returncode == 0
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"seg.dcm", "sr.dcm", "labels.nii.gz", "report.pdf", "measurements.csv"} < names
    written = result(tmp_path / "out")
    assert (written["status"], written["reason"], written["evidence"]) == ("ok", None, "phantom")
    finding = written["findings"][0]
    assert (finding["id"], finding["kind"], finding["segment"], finding["point_lps"]) == (
        1,
        "spot",
        1,
        [6.5, -11.75, 36.0],
    )
    again = dicomnode(*command, "--option", "above=0")
    assert (again.returncode, result(tmp_path / "out")) == (2, written)


def test_several_patients_get_a_folder_each_and_one_refusal_is_not_status_3(tmp_path):
    series(tmp_path / "in" / "a", PatientID="A")
    series(tmp_path / "in" / "b", Volume(lopsided().array // 10, upright()), PatientID="B")
    assert dicomnode("run", "bright", tmp_path / "in", "--out", tmp_path / "out").returncode == 0
    assert sorted(result(folder)["status"] for folder in (tmp_path / "out").glob("job_*")) == [
        "ok",
        "refused",
    ]


def test_two_inputs_as_dicom_or_as_named_nifti(tmp_path):
    after = series(tmp_path / "in" / "1", SeriesDescription="after")
    series(
        tmp_path / "in" / "2",
        Volume(lopsided().array - 75, upright()),
        SeriesDescription="before",
        **ids_of(after[0]),
    )
    write_nifti(tmp_path / "a.nii.gz", lopsided().array, upright())
    write_nifti(tmp_path / "b.nii", lopsided().array - 75, upright())
    for out, paths in (("dicom", ["in"]), ("nifti", ["before=b.nii", "after=a.nii.gz"])):
        assert dicomnode("run", "pair", *paths, "--out", out, cwd=tmp_path).returncode == 0
        assert result(tmp_path / out)["findings"][0]["measurements"] == {"gain_hu": 75}
    assert not list((tmp_path / "nifti").glob("*.dcm"))


def test_a_file_that_is_not_dicom_is_refused(tmp_path):
    (tmp_path / "letter.dcm").write_text("Dear colleague, " * 20)
    done = dicomnode("run", "bright", tmp_path / "letter.dcm", "--out", tmp_path / "out")
    assert done.returncode == 3
    assert "letter.dcm is not a DICOM file" in result(tmp_path / "out")["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing", ".", "--out", "o"], "liver_lesions"),
        (["run", "broken", ".", "--out", "o"], "can't be imported"),
        (["run", "bright", "absent", "--out", "o"], "absent does not exist"),
        (["run", "bright", ".", "--out", "o", "--option", "above=high"], "Set above to a number"),
        (["run", "bright", ".", "--out", "file"], "Can't write to file"),
        (["serve"], "--config"),
        (["serve", "--config", "/dev/null"], "Add a [peers.NAME] table"),
        (["serve", "--config", "file"], "file: routes[1].options: bright has no option 'below'"),
        (["evaluate", "liver_lesions", "--data", "."], "splits.json"),
        (["train", "spleen", "--data", ".", "--out", "o"], "liver_coarse"),
    ],
)
def test_wrong_usage_is_status_2_with_the_fix(tmp_path, arguments, message):
    (tmp_path / "file").write_text('[[routes]]\npipeline = "bright"\noptions = { below = 1 }')
    done = dicomnode(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr


def test_inspect(tmp_path):
    series(tmp_path, SeriesInstanceUID="1.2.3", SeriesDescription="[bold]\x1b[2J")
    (tmp_path / "notes.txt").write_text("notes")
    found = json.loads(dicomnode("inspect", tmp_path, "--json").stdout)
    expected = {
        "series_uid": "1.2.3",
        "modality": "CT",
        "size": [26, 20, 12],
        "spacing": [1, 1.5, 2],
        "range": [-60, 859],
        "usable": True,
        "reason": None,
    }
    assert expected.items() <= found["stacks"][0].items()
    assert found["skipped"] == [{"file": "notes.txt", "reason": "It is not a DICOM file."}]
    assert "[bold]?[2J" in dicomnode("inspect", tmp_path).stdout


def test_route_says_what_takes_each_series_or_which_condition_fails(tmp_path):
    first = series(tmp_path / "in" / "1", SeriesDescription="Liver thick", SliceThickness=5)[0]
    series(tmp_path / "in" / "2", SeriesDescription="LIVER thin", SeriesNumber=2, **ids_of(first))
    series(tmp_path / "in" / "3", SeriesDescription="Chest", SeriesNumber=3, **ids_of(first))
    (tmp_path / "ae_config.toml").write_text(
        '[[routes]]\npipeline = "bright"\n'
        'match = { seriesdescription = "liver*", CallingAETitle = "CT1" }'
    )
    lines = dicomnode("route", "in", "--calling", "CT1", cwd=tmp_path).stdout.splitlines()
    assert lines[1::2] == [
        '  route 1 (bright): Not taken. Series 2 "LIVER thin" (12 images) ranks higher.',
        "  route 1 (bright): Taken as 'ct'.",
        '  route 1 (bright): Not taken. SeriesDescription is "Chest", and must be "liver*".',
    ]
