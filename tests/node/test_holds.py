"""Images that contradict each other wait for a person."""

import shutil
from pathlib import Path

import pytest
from pydicom import uid

from dicomnode.imaging.files import without_copies
from dicomnode.imaging.instances import read_instance
from tests.node.test_jobs import RESULT, result_of
from tests.support.programs import Node, free_port, modalities, stored, storescp, until
from tests.support.scans import edit, enhanced, ids_of, series


def held_job(site, paths):
    job = site.finish(paths[0])[-1]
    assert job["state"] == "held"
    return job


def brighten(image, _):
    image.PixelData = (image.pixel_array + 100).tobytes()


@pytest.mark.parametrize(
    ("keep", "states", "gain_hu"),
    [("last", ["superseded", "delivered"], 100), ("first", ["delivered", "superseded"], 0)],
)
def test_a_changed_image_holds_the_series_until_a_version_is_chosen(
    site, tmp_path, keep, states, gain_hu
):
    paths = series(tmp_path)
    assert site.send(*paths)
    (first,), files = site.finish(paths[0]), len(site.spooled())
    edit(paths[1:6], brighten)
    assert site.send(*paths[1:6])
    job = held_job(site, paths)
    assert "5 images came again under the same UID" in job["reason"]
    assert (site.states(paths[0]), len(site.spooled())) == (["delivered", "held"], files + 5)
    assert modalities(site.pacs, paths[0]) == RESULT
    assert site.command("release", job["id"], "--keep", keep).returncode == 0
    jobs = site.finish(paths[0])
    assert [job["state"] for job in jobs] == states
    before, after = (
        result_of(job)["findings"][0]["measurements"]["mean_hu"]
        for job in (first, jobs[states.index("delivered")])
    )
    assert after - before == pytest.approx(gain_hu, abs=0.1)


def test_a_series_with_two_patients_is_never_released_until_it_is_corrected(site, tmp_path):
    paths = series(tmp_path, PatientName="Smyth")
    edit(paths[6:], PatientName="Smith")
    assert site.send(*paths)
    job = held_job(site, paths)
    assert "differ in PatientName" in job["reason"]
    refused = site.command("release", job["id"])
    assert (refused.returncode, "two patients" in refused.stderr) == (3, True)
    edit(paths, PatientName="Smith")
    assert site.send(*paths)
    corrected = held_job(site, paths)
    unseen = site.command("release", job["id"])
    assert (unseen.returncode, "images have changed" in unseen.stderr) == (2, True)
    assert modalities(site.pacs, paths[0]) == []
    assert site.command("release", corrected["id"], "--version", job["version"]).returncode == 3
    assert site.command("release", corrected["id"]).returncode == 0
    assert [j["state"] for j in site.finish(paths[0])][-2:] == ["superseded", "delivered"]
    assert {str(one.PatientName) for one in stored(site.pacs, paths[0])} == {"Smith"}


def test_one_id_from_two_issuers_holds_the_study_and_a_rejection_is_final(site, tmp_path):
    paths = series(tmp_path / "a", IssuerOfPatientID="North")
    other = series(tmp_path / "b", IssuerOfPatientID="South", SeriesNumber=9, **ids_of(paths[0]))
    assert site.send(*paths, *other[:-1])
    job = held_job(site, paths)
    assert "differ in IssuerOfPatientID" in job["reason"]
    assert site.command("withdraw", job["id"]).returncode == 0
    assert site.send(*paths, other[-1])
    assert [job["state"] for job in site.finish(paths[0])] == ["rejected"]
    assert modalities(site.pacs, paths[0]) == []


def test_images_that_move_to_another_study_are_held_there(site, tmp_path):
    paths = series(tmp_path)
    assert site.send(*paths)
    edit(paths, StudyInstanceUID=uid.generate_uid(), PatientID="Other")
    site.finish()
    assert site.send(*paths)
    job = held_job(site, paths)
    assert "another study" in job["reason"]
    assert site.command("release", job["id"]).returncode == 0
    site.finish()
    assert [one.PatientID for one in stored(site.pacs, paths[0])] == ["Other"] * 4


def test_an_image_that_comes_again_in_another_frame_of_reference_is_no_copy(site, tmp_path):
    paths = series(tmp_path / "in")
    moved = Path(shutil.copy(paths[3], tmp_path))
    edit([moved], FrameOfReferenceUID=uid.generate_uid())
    assert site.send(*paths, moved)
    assert "1 image came again" in held_job(site, paths)["reason"]


def test_no_more_of_a_result_leaves_once_its_patient_has_been_corrected(tmp_path):
    port = free_port()
    late = f'[peers.late]\nae_title = "LATE"\nhost = "127.0.0.1"\nport = {port}\n'
    node = Node(tmp_path, extra=late)
    node.reconfigure('["pacs"]', '["pacs", "late"]')
    corrected, moved, sound, damaged = (series(tmp_path / n, PatientID=n) for n in "abcd")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*corrected, *moved, *damaged, *sound)
        until(lambda: len(list(pacs.iterdir())) == 16)
        (Path(node.jobs(damaged[0])[0]["folder"]) / "result" / "sr.dcm").write_bytes(b"")
        edit(corrected, PatientID="right")
        edit(moved, PatientID="right", StudyInstanceUID=uid.generate_uid())
        assert node.send(*corrected, *moved)
        until(lambda: node.states().count("held") == 3)
        with storescp(tmp_path / "late", port) as folder:
            jobs = node.finish()
    assert sorted(one.PatientID for one in stored(folder)) == list("ccccddd")
    assert [job["state"] for job in jobs[:4]] == ["sending", "sending", "failed", "delivered"]
    assert "kept back" in jobs[0]["reason"]
    assert "damaged" in jobs[2]["reason"]


def test_an_enhanced_image_with_other_geometry_is_no_copy(tmp_path):
    paths = series(tmp_path / "in")
    first = enhanced(paths, tmp_path / "first.dcm")
    edit(paths, PixelSpacing=[2, 2])
    second = enhanced(paths, tmp_path / "second.dcm")
    edit([second], SOPInstanceUID=read_instance(first).uid)
    assert without_copies([read_instance(first), read_instance(second)])[1] == []
