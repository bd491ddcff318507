"""Whole jobs, on a real chest that no model learnt from."""

import io
import json
import tomllib
from dataclasses import replace

import highdicom
import numpy as np
import pytest
from pydicom import dcmread
from scipy import ndimage

from dicomnode.imaging.nifti import write_nifti
from dicomnode.rules import Rule
from dicomnode.sdk import Grid, Mask, Volume
from dicomnode.testing import run_pipeline, write_series
from pipelines.anatomy.lab.datasets import Scan
from pipelines.anatomy.lab.scenes import Host
from pipelines.anatomy.lab.stamps import cut_out
from pipelines.lung_nodules.lab.simulation import Paste, pasted_mr
from tests.conftest import ROOT
from tests.support.programs import Node, dicomnode, orthanc, until, validator_errors


@pytest.fixture(scope="module")
def host(data):
    return Host(Scan(data / "lung_ct" / "lidc_0028"))


def deepest(host, side, height):
    """The point farthest from the pleura, at a share of a lung's height."""
    slices = np.flatnonzero((host.sides == side).any(axis=(1, 2)))
    index = slices[int(height * len(slices))]
    depth = host.depth_mm[index] * (host.sides[index] == side)
    return host.grid.to_lps([index, *np.unravel_index(depth.argmax(), depth.shape)])


@pytest.fixture(scope="module")
def chest(host):
    """A 50 mm mass against the left pleura, and a 12 mm nodule high in the right lung."""
    grid, hu = host.ct.grid, host.ct.array.copy()
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    lung, middle = host.lung.on(grid).array > 0.5, deepest(host, 2, 0.5)
    row = np.round(grid.to_index(middle)).astype(int)[:2]
    wall = points[*row][lung[*row]][:, 0].max()
    masks = []
    for centre, radius in (((wall - 18, *middle[1:]), 25), (deepest(host, 1, 0.85), 6)):
        ball = np.linalg.norm(points - centre, axis=-1) < radius
        hu += ndimage.gaussian_filter(ball * 1.0, 0.4) * np.maximum(35 - hu, 0)
        masks.append(Mask.from_array(ball & lung, grid))
    return Volume(hu, grid), masks


def run(volume, folder, **tags):
    write_series(volume, folder / "in", **tags)
    return run_pipeline("lung_nodules", folder / "in")


def finding_at(result, mask, within_mm=1.5):
    """The chest also has an opacity of its own, on the left, which no radiologist marked."""
    near = pytest.approx(mask.centroid_lps, abs=within_mm)
    (finding,) = (one for one in result["findings"] if one["point_lps"] == near)
    return finding


def test_a_chest_ct_comes_back_to_orthanc_under_the_shipped_routes(chest, tmp_path):
    ct, (mass, nodule) = chest
    write_series(ct, tmp_path / "in", SeriesDescription="Thorax 2.5 B31f")
    node = Node.shipped(tmp_path)
    node.reconfigure("[node]", "[node]\nquiet_seconds = 1")
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get, node.running():
        assert node.send(tmp_path / "in", options=["+sd"])
        assert [job["state"] for job in node.finish()] == ["delivered"]
        files = [get(f"/instances/{name}/file") for name in json.loads(get("/instances"))]
    for file in files:
        (tmp_path / "object.dcm").write_bytes(file)
        assert validator_errors(tmp_path / "object.dcm") == []
    held = {one.Modality: one for one in (dcmread(io.BytesIO(file)) for file in files)}
    result = json.loads(next(node.data.glob("jobs/*/result/result.json")).read_text())
    first, second = result["findings"][0], finding_at(result, nodule)
    assert (len(result["findings"]) <= 6, result["warnings"], result["evidence"]) == (
        True,
        [],
        "simulated",
    )
    assert len(files) == 4 + len(result["findings"])  # SEG, SR, PDF, overview and key images
    assert [one.SegmentLabel for one in held["SEG"].SegmentSequence][:2] == ["Mass 1", "Nodule 2"]
    assert (first["kind"], first["attributes"]["side"]) == ("nodule", "Left")
    assert first["measurements"]["volume_ml"] == pytest.approx(mass.volume_ml, rel=0.15)
    assert second["attributes"] == {
        "side": "Right", "zone": "Upper zone of lung", "lobe": "Upper lobe of lung",
        "texture": "Solid", "calcification": "Not detected",
        "pleural_indentation_unvalidated": "Not detected",
    }  # fmt: skip
    numbers = second["measurements"]
    assert numbers["mean_diameter_mm"] == pytest.approx(12, abs=1.5)
    assert numbers["image_number"] == pytest.approx(
        ct.grid.to_index(nodule.centroid_lps)[0] + 1, abs=1.1
    )
    report = highdicom.sr.ComprehensiveSR.from_dataset(held["SR"])
    group = report.content.get_volumetric_roi_measurement_groups()[second["id"] - 1]
    assert [one.value for one in group.get_measurements()] == list(numbers.values())


def test_mr_is_held_for_review_and_gives_no_ct_values(host, data, tmp_path):
    rng = np.random.default_rng(0)
    case = pasted_mr(
        rng, host, "t2", [Paste(*cut_out(rng, Scan(data / "nodule_patches" / "lidc_0061")))]
    )
    write_series(case.scan, tmp_path / "in", SeriesDescription="T2 FSE lung", SliceThickness=5)
    node = Node.shipped(tmp_path)
    node.reconfigure("[node]", "[node]\nquiet_seconds = 1")
    with node.running():
        assert node.send(tmp_path / "in", options=["+sd"])
        until(lambda: node.states() == ["held"])
    result = json.loads(next(node.data.glob("jobs/*/result/result.json")).read_text())
    found = finding_at(result, case.nodules[0], 4)
    assert not {"mean_hu", "texture", "lobulation_score"} & {
        *found["measurements"],
        *found["attributes"],
    }
    assert "from 10 mm" in result["notes"][0]
    assert "no real nodule on MR" in result["warnings"][-1]


def test_very_noisy_mr_is_warned_of(host, tmp_path):
    rng = np.random.default_rng(1)
    scan = pasted_mr(rng, host, "t1", []).scan
    noise = 0.3 * np.median(scan.array[scan.array > scan.array.mean()])
    noisy = replace(
        scan, array=np.abs(scan.array + noise * rng.normal(size=(*scan.array.shape, 2)) @ (1, 1j))
    )
    assert "even large lesions may be missed" in " ".join(run(noisy, tmp_path).result["warnings"])


@pytest.mark.parametrize(
    "name", ["chest_mr/msd_heart_003", "chest_mr/msd_heart_004", "liver_mr/tristan_t1"]
)
def test_heart_and_vessels_on_real_mr_are_not_nodules(data, name):
    result = run_pipeline("lung_nodules", data / name / "image.nii.gz").result
    assert (result["status"], result["findings"]) == ("ok", [])
    assert "none detected" in result["notes"][0]


def test_any_order_of_slices_and_axes_gives_the_same_nodule(chest, tmp_path):
    ct, (_, nodule) = chest
    far = ct.grid.to_lps(np.array(ct.grid.shape) - 1)
    coronal = Grid.regular(np.array(ct.grid.shape)[[1, 0, 2]], far, -ct.grid.steps_lps[[1, 0, 2]])
    write_nifti(tmp_path / "ct.nii", np.flip(ct.array).swapaxes(0, 1), coronal)
    done = dicomnode("run", "lung_nodules", tmp_path / "ct.nii", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    found = finding_at(json.loads((tmp_path / "out" / "result.json").read_text()), nodule)
    assert found["measurements"]["long_axis_mm"] == pytest.approx(12.5, abs=1.5)
    assert (found["attributes"]["side"], "image_number" in found["measurements"]) == (
        "Right",
        False,
    )


def test_partial_coverage_is_stated_and_a_cut_mass_has_no_size(chest, tmp_path):
    ct, (mass, nodule) = chest
    box = (
        slice(round(ct.grid.to_index(mass.centroid_lps)[0]) - 2, ct.grid.shape[0]),
        slice(0, ct.grid.shape[1]),
        slice(0, ct.grid.shape[2]),
    )
    outcome = run(Volume(ct.array[box], ct.grid.crop(box)), tmp_path)
    first, second = outcome.result["findings"][0], finding_at(outcome.result, nodule)
    assert "Partial coverage: the scan cuts off both lungs" in outcome.result["warnings"][0]
    assert "cuts off mass 1" in outcome.result["warnings"][1]
    assert set(first["measurements"]) == {"confidence_percent", "image_number"}
    assert (second["attributes"]["zone"], "lobe" in second["attributes"]) == (
        "Upper zone of lung",
        False,
    )


def test_thick_slices_raise_the_smallest_size_and_thicker_ones_are_refused(chest, tmp_path):
    ct, (_, nodule) = chest
    thick, thicker = (
        run(ct.on(Grid.axial(ct.grid.bounds_lps, (mm, 1.25, 1.25))), tmp_path / str(mm)).result
        for mm in (5, 7)
    )
    assert "from 10 mm" in thick["notes"][0]
    assert set(finding_at(thick, nodule, 3)["attributes"]) == {"side", "zone", "lobe"}
    assert "7 mm thick" in thicker["reason"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("limb_ct/sts_012/image.nii.gz", "No lungs"),
        ("aorta_ct/abdomen_pelvis/image.nii.gz", "No lungs"),
        ("liver_mr/short_slab/image.nii.gz", "No lungs"),
        ("organs_ct/btcv_04/image.nii.gz", "clipped"),
    ],
)
def test_other_scans_are_refused(data, name, reason):
    assert reason in run_pipeline("lung_nodules", data / name).result["reason"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda hu: ndimage.maximum_filter1d(
                hu + np.random.default_rng(0).normal(0, 30, hu.shape), 4, 0
            ),
            "MIP",
        ),
        (lambda hu: np.where(hu > -1000, hu, -1000) + 1024, "not in HU"),
    ],
)
def test_values_that_the_header_misdescribes_are_refused(host, tmp_path, change, reason):
    assert reason in run(replace(host.ct, array=change(host.ct.array)), tmp_path).result["reason"]


def test_nifti_ct_without_its_rescale_is_not_taken_for_mr(host, tmp_path):
    write_nifti(tmp_path / "ct.nii", np.maximum(host.ct.array + 1024, 0), host.ct.grid)
    assert "not in HU" in run_pipeline("lung_nodules", tmp_path / "ct.nii").result["reason"]


def test_a_lung_that_is_half_filled_with_fluid_is_said_to_be(host, tmp_path):
    hu, slices = host.ct.array.copy(), host.ct.grid.shape[0] * 11 // 20
    right = Mask.from_array(host.sides == 1, host.grid).grown(2).share_on(host.ct.grid) > 0.5
    hu[:slices][right[:slices]] = 15
    warnings = run(replace(host.ct, array=hu), tmp_path).result["warnings"]
    assert "Airless lung was not searched" in warnings[0]


@pytest.mark.parametrize(
    ("description", "taken"),
    [(text, True) for text in ("Thorax 1.0 Br59", "CTPA_1mm", "Tórax", "CAP w", "Lunge")]
    + [(text, False) for text in ("Thoracic_Spine", "Gefaessdarstellung Hals", "Scapula")],
)
def test_the_shipped_ct_route(description, taken):
    route = tomllib.loads((ROOT / "ae_config.toml").read_text())["routes"][2]
    header = {"Modality": "CT", "SeriesDescription": description}
    assert Rule.parse(route["match"]).holds(header.get) == taken


@pytest.mark.parametrize(("zoom", "reason"), [(1.35, "larger than any"), (0.55, "Children")])
def test_lungs_of_a_size_that_no_adult_has_are_refused(host, tmp_path, zoom, reason):
    grid = replace(host.ct.grid, steps_lps=host.ct.grid.steps_lps * zoom)
    assert reason in run(Volume(host.ct.array, grid), tmp_path).result["reason"]


def test_a_diffusion_series_is_refused_by_its_header(host, tmp_path):
    outcome = run(host.ct, tmp_path, Modality="MR", SeriesDescription="ep2d_diff_lung_ADC")
    assert "not T1- or T2-weighted" in outcome.result["reason"]
