"""The whole pipeline with shipped weights, on real scans. None is from a test split."""

import random
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from dicomnode.imaging.nifti import read_nifti, write_nifti
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Grid, Mask, Volume
from dicomnode.testing import run_pipeline
from pipelines.anatomy.lab.datasets import Scan
from tests.support.scans import edit, enhanced, series, volume_in

# Model-labelled points in the hepatocellular carcinoma's scan, in LPS millimetres.
TUMOUR, DEPOSIT = (-90, 58, -119.5), (-135, -20, -104.5)
NOT_TUMOUR = {
    "gallbladder": (-80, -75, -149.5),
    "portal vein": (-75, -10, -119.5),
    "hepatic vein": (-47, -2, -94.5),
    "vena cava": (-45, 22, -119.5),
}


@pytest.fixture(scope="module")
def scan(hcc):
    return volume_in(hcc)


@pytest.fixture(scope="module")
def outcome(hcc):
    return run_pipeline("liver_lesions", hcc)


def ball(grid, centre, diameter_mm):
    box = grid.box_around(np.add(centre, [[-diameter_mm / 2], [diameter_mm / 2]]))
    part = grid.crop(box)
    offsets = part.to_lps(np.moveaxis(np.indices(part.shape), 0, -1)) - centre
    return Mask.from_array(np.linalg.norm(offsets, axis=-1) < diameter_mm / 2, grid, box)


def holds(mask, point):
    return mask.full()[*mask.grid.to_index(point).round().astype(int)]


def test_the_carcinoma_is_outlined_and_vessels_and_gallbladder_are_not(outcome):
    liver, *lesions = outcome.findings
    assert holds(lesions[0].mask, TUMOUR)
    assert 25 < lesions[0].measurement("long_axis_mm").value < 42
    assert not lesions[0].mask - liver.mask
    assert not any(holds(lesion.mask, point) for lesion in lesions for point in NOT_TUMOUR.values())
    assert liver.attribute("contrast_phase").meaning == "portal venous"


def turned(scan, signs):
    """The same patient, stored with the axes that have a sign of -1 reversed."""
    corner = [n - 1 if sign < 0 else 0 for n, sign in zip(scan.grid.shape, signs, strict=True)]
    grid = Grid.regular(
        scan.grid.shape, scan.grid.to_lps(corner), scan.grid.steps_lps * np.array(signs)[:, None]
    )
    return Volume(scan.array[:: signs[0], :: signs[1], :: signs[2]], grid)


@pytest.mark.parametrize(
    "form", ["reversed", "shuffled", "feet first", "prone", "enhanced", "stray"]
)
def test_the_volume_is_the_same_however_the_scan_is_stored(scan, outcome, tmp_path, form):
    signs = {"reversed": (-1, 1, 1), "feet first": (-1, 1, -1), "prone": (1, -1, -1)}.get(
        form, (1, 1, 1)
    )
    paths = series(
        tmp_path / "in",
        turned(scan, signs),
        PatientPosition={"feet first": "FFS", "prone": "HFP"}.get(form, "HFS"),
    )
    if form in ("shuffled", "enhanced"):
        random.Random(0).shuffle(paths)
        edit(paths, lambda image, n: setattr(image, "InstanceNumber", n))
    if form == "enhanced":
        paths = [enhanced(paths, tmp_path / "enhanced.dcm")]
    if form == "stray":
        paths.append(tmp_path / "coronal.dcm")
        paths[-1].write_bytes(paths[50].read_bytes())
        edit(
            paths[-1:],
            SOPInstanceUID=uid.generate_uid(),
            ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
        )
    (liver,) = run_pipeline("liver_lesions", *paths, options={"lesions": False}).findings
    assert liver.mask.volume_ml == pytest.approx(outcome.findings[0].mask.volume_ml, rel=0.01)
    assert liver.point_lps == pytest.approx(outcome.findings[0].point_lps, abs=0.5)


def test_missing_slices_and_a_short_file_are_refused_and_named(hcc, tmp_path):
    files = sorted(hcc.iterdir())
    reason = run_pipeline("liver_lesions", *files[:50], *files[53:]).result["reason"]
    assert "Slices are missing: about 3 between image 54 (053.dcm) and image 50 (049.dcm)" in reason
    (tmp_path / "050.dcm").write_bytes(files[50].read_bytes()[:90_000])
    reason = run_pipeline("liver_lesions", *files[:50], tmp_path / "050.dcm", *files[51:]).result[
        "reason"
    ]
    assert "050.dcm is cut short" in reason


@pytest.mark.parametrize("diameter_mm", [8, 30])
def test_a_planted_deposit_measures_900_hu(scan, tmp_path, diameter_mm):
    centre, planted = np.array(DEPOSIT), replace(scan, array=scan.array.copy())
    truth = ball(scan.grid, centre, diameter_mm)
    planted.array[truth.full()] = 900
    write_nifti(tmp_path / "ct.nii", planted.array, scan.grid)
    lesions = run_pipeline("liver_lesions", tmp_path / "ct.nii").findings[1:]
    (deposit,) = [lesion for lesion in lesions if holds(lesion.mask, centre)]
    assert deposit.measurement("mean_hu").value == pytest.approx(900, abs=1)
    assert deposit.measurement("hyperdense_percent").value == 100
    assert dice(deposit.mask, truth) > 0.99


def test_a_tumour_of_half_the_liver_is_not_taken_for_its_ordinary_tissue(scan, outcome, tmp_path):
    truth = ball(scan.grid, (-130, 0, -110), 125) & outcome.findings[0].mask
    write_nifti(tmp_path / "ct.nii", scan.array - 48 * truth.full().astype(np.int16), scan.grid)
    liver, largest, *_ = run_pipeline("liver_lesions", tmp_path / "ct.nii").findings
    assert truth.volume_ml > 0.45 * liver.mask.volume_ml
    assert dice(largest.mask, truth) > 0.85


def test_a_tumour_of_a_third_of_the_liver_stays_inside_it(data):
    case = Scan(data / "liver_ct" / "lits_004")
    liver, tumour = (
        run_pipeline("liver_lesions", case.path).findings[0].mask,
        case.masks()["lesion"],
    )
    assert (tumour & liver).volume_ml > 0.9 * tumour.volume_ml


def test_unenhanced_ct_gives_the_liver_and_no_lesion_figures(data):
    result = run_pipeline(
        "liver_lesions", data / "limb_ct" / "neck_to_thigh" / "image.nii.gz"
    ).result
    (liver,) = result["findings"]
    assert liver["attributes"] == {"contrast_phase": "unenhanced"}
    assert "volume_ml" in liver["measurements"]
    assert "lesion_count" not in liver["measurements"]
    assert result["notes"][0].startswith("Lesions not assessed")


def test_a_mass_beside_the_liver_does_not_become_a_liver_volume(data):
    result = run_pipeline("liver_lesions", data / "liver_ct" / "lits_034" / "image.nii.gz").result
    assert "volume_ml" not in result["findings"][0]["measurements"]
    assert any("outline is uncertain" in warning for warning in result["warnings"])
    liver, *lesions = (finding["measurements"] for finding in result["findings"])
    assert [one for one in lesions if one.get("volume_ml", 0) > 2] == []
    assert liver.get("lesion_volume_ml", 0) < 2


def test_a_thigh_a_scout_and_mr_are_refused(data, tmp_path):
    series(tmp_path, read_nifti(data / "limb_ct" / "sts_017" / "image.nii.gz"))
    inputs = {
        "No liver": tmp_path,
        "scout": data / "dicom" / "ct_philips_localiser",
        "CT is needed": data / "dicom" / "mr_siemens_sagittal",
    }
    for reason, path in inputs.items():
        assert reason in run_pipeline("liver_lesions", path).result["reason"]
