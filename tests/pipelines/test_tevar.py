"""Whole jobs, on a chest that no model learnt from and X-rays cast by nanodrr."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from dicomnode.sdk import Volume
from dicomnode.testing import run_pipeline, write_series
from pipelines.anatomy.lab.datasets import Scan
from pipelines.tevar import terms
from pipelines.tevar.camera import Screen, projected
from pipelines.tevar.lab.arches import angiogram, sketched
from pipelines.tevar.lab.chests import chests
from pipelines.tevar.lab.exposure import View, devices, exposed
from pipelines.tevar.lab.xrays import Patient, write_view
from tests.support.programs import Node, orthanc, until, validator_errors

NAME = "lidc_0028"


@pytest.fixture(scope="module")
def cta(data, tmp_path_factory):
    """A bovine arch, as DICOM."""
    (chest,) = chests(data, "validation")
    case = angiogram(np.random.default_rng(5), NAME, chest.ct, chest.bone, "bovine")
    folder = tmp_path_factory.mktemp("ct")
    write_series(case.ct, folder, SeriesDescription="CTA aorta", StudyDate="20260301")
    return case, folder


@pytest.fixture(scope="module")
def prepared(cta):
    return run_pipeline("tevar", cta[1])


@pytest.fixture(scope="module")
def patient(data):
    return Patient.of(np.random.default_rng(0), NAME, Scan(data / "lung_ct" / NAME).image())


@pytest.fixture(scope="module")
def shot(patient):
    rng = np.random.default_rng(11)
    view = View.random(rng, patient.arch_lps, 256)
    return view, patient.xray(rng, view)[0]


@pytest.fixture
def register(cta, prepared, tmp_path):
    def run(view, frames, **tags):
        path = write_view(view, np.array(frames), tmp_path / "xa.dcm", StudyDate="20260310", **tags)
        return run_pipeline("tevar", cta[1], path, stored={"ct": prepared.findings}).result

    return run


def arch_pixels(result, patient):
    fits = [one for one in result["findings"] if one["kind"] == "registration"]
    return {one["frame"]: projected(one["projection"], patient.arch_lps) for one in fits}


def true_pixel(view, patient):
    return projected(view.pose.matrix(view.screen), patient.arch_lps)


def test_a_bovine_arch_is_named_by_where_its_branches_run(cta, prepared):
    branches = [one for one in prepared.findings if one.kind == terms.BRANCH]
    true = cta[0].origins_lps
    assert [one.attribute("name") for one in branches] == [terms.NAMES[name] for name in true]
    assert np.array([one.point_lps for one in branches]) == pytest.approx(
        np.array([*true.values()]), abs=4
    )
    aorta, bone = (
        next(f.mask for f in prepared.findings if f.kind == k) for k in (terms.AORTA, terms.BONE)
    )
    assert aorta.volume_ml == pytest.approx(cta[0].aorta.sum() * 0.008, rel=0.1)
    assert (bone & aorta).volume_ml < 1 < 300 < bone.volume_ml


def test_ct_then_xa_gives_the_overlay_in_orthanc_before_any_quiet_period(
    cta, shot, patient, tmp_path
):
    view, pixels = shot
    xa = write_view(
        view,
        pixels[None],
        tmp_path / "xa.dcm",
        SeriesDescription="Aortic arch",
        StudyDate="20260310",
    )
    study = dcmread(xa).StudyInstanceUID
    node = Node.shipped(tmp_path)
    node.reconfigure("[node]", "[node]\nquiet_seconds = 600")
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get, node.running():
        assert node.send(cta[1], options=["+sd"])
        assert node.send(xa)
        until(lambda: "delivered" in node.states(), seconds=400)
        files = [get(f"/instances/{name}/file") for name in json.loads(get("/instances"))]
    held = [dcmread(io.BytesIO(file)) for file in files]
    assert sorted(one.Modality for one in held if one.StudyInstanceUID == study) == [
        "DOC",
        "OT",
        "OT",
        "SR",
    ]
    for file in files:
        (tmp_path / "object.dcm").write_bytes(file)
        assert validator_errors(tmp_path / "object.dcm") == []
    results = (json.loads(path.read_text()) for path in node.data.glob("jobs/*/result/result.json"))
    (result,) = (one for one in results if arch_pixels(one, patient))
    assert arch_pixels(result, patient)[1] == pytest.approx(true_pixel(view, patient), abs=2.5)
    assert "CT of 2026-03-01" in result["notes"][0]


def test_a_run_is_followed_past_a_blank_frame_and_a_move_of_the_table(register, shot, patient):
    view, pixels = shot
    moved = replace(view, pose=view.pose.moved(np.array([3.0, -4, 0, 0, 0, 0])))
    later = exposed(np.random.default_rng(0), patient.caster.cast(moved.pose, view.screen), 1.0)
    pixels = pixels if np.corrcoef(pixels.ravel(), later.ravel())[0, 1] > 0 else 4095 - pixels
    result = register(view, [0 * pixels, pixels, later])
    found = arch_pixels(result, patient)
    assert list(found) == [2, 3]
    assert found[2] == pytest.approx(true_pixel(view, patient), abs=2.5)
    assert found[3] == pytest.approx(true_pixel(moved, patient), abs=2.5)
    assert "does not fit 1 of the 3 frames" in result["warnings"][0]


@pytest.mark.parametrize(("orientation", "warnings"), [(["R", "F"], 0), (["L", "F"], 1)])
def test_a_mirrored_inverted_picture(register, shot, patient, orientation, warnings):
    view, pixels = shot
    result = register(view, [4095 - pixels[:, ::-1]], PatientOrientation=orientation)
    column, row = true_pixel(view, patient)
    assert arch_pixels(result, patient)[1] == pytest.approx((255 - column, row), abs=2.5)
    assert len(result["warnings"]) == warnings


def test_a_raw_picture_with_open_beam_in_it(register, shot, patient):
    view = shot[0]
    integral = patient.caster.cast(view.pose, view.screen)
    result = register(view, [exposed(np.random.default_rng(0), integral, 1.0, raw=True)])
    assert arch_pixels(result, patient)[1] == pytest.approx(true_pixel(view, patient), abs=2.5)


@pytest.mark.parametrize("field_mm", [130, 260])
def test_another_patient_s_xray_is_refused_under_the_same_id(register, data, field_mm):
    rng = np.random.default_rng(0)
    other = Patient.of(rng, "lidc_0002", Scan(data / "lung_ct" / "lidc_0002").image())
    view = replace(View.random(rng, other.arch_lps, 256), screen=Screen.square(256, field_mm / 256))
    assert "does not fit this X-ray" in register(view, [other.xray(rng, view)[0]])["reason"]


def test_a_subtracted_picture_is_refused(register, shot):
    rng, view = np.random.default_rng(0), shot[0]
    wire = exposed(rng, devices(rng, view, sketched(NAME).points_lps), 1.0)
    assert "No bone shows" in register(view, [wire])["reason"]


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"PositionerPrimaryAngle": None}, "lacks PositionerPrimaryAngle"),
        ({"ImagerPixelSpacing": None}, "lacks ImagerPixelSpacing"),
        ({"DistanceSourceToDetector": 105.0}, "which no C-arm does"),
        ({"PositionerSecondaryAngle": -50.0}, "CAU 50"),
        ({"ImagerPixelSpacing": [0.1, 0.1]}, "covers"),
    ],
)
def test_unusable_geometry_is_refused(register, shot, tags, words):
    assert words in register(shot[0], [shot[1]], **tags)["reason"]


def test_a_ct_without_the_arch_is_refused(cta, tmp_path):
    ct = cta[0].ct
    box = (slice(0, 80), *(slice(0, n) for n in ct.grid.shape[1:]))
    write_series(Volume(ct.array[box], ct.grid.crop(box)), tmp_path)
    assert "No aortic arch" in run_pipeline("tevar", tmp_path).result["reason"]
