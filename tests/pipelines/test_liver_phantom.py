"""The whole pipeline and its weights, on the phantom. Each gate gets an input only it stops."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from dicomnode.imaging.nifti import write_nifti
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Grid, Mask, Refusal, Volume
from dicomnode.testing import run_pipeline
from pipelines.anatomy.field_of_view import FieldOfView
from pipelines.liver_lesions import gates
from pipelines.liver_lesions.lab.phantom import abdomen


@pytest.fixture(scope="module")
def phantom():
    return abdomen()


def analyse(folder, ct, **options):
    write_nifti(folder / "ct.nii", ct.array, ct.grid)
    return run_pipeline("liver_lesions", folder / "ct.nii", out=folder / "out", options=options)


def part(ct, slices=slice(0, 100), columns=slice(0, 256)):
    box = (slices, slice(0, 256), columns)
    return Volume(ct.array[box], ct.grid.crop(box))


def test_sizes_attenuations_and_labels_are_those_built_in(phantom, tmp_path):
    outcome = analyse(tmp_path, phantom.ct)
    liver, large, small = (finding["measurements"] for finding in outcome.result["findings"])
    assert dice(outcome.findings[0].mask, phantom.liver) > 0.95
    assert liver["volume_ml"] == pytest.approx(phantom.liver.volume_ml, rel=0.04)
    assert liver["parenchyma_mean_hu"] == pytest.approx(110, abs=1)
    assert liver["parenchyma_sd_hu"] == pytest.approx(9, abs=1.5)
    assert (large["long_axis_mm"], small["long_axis_mm"]) == pytest.approx((36, 18), abs=3)
    assert large["mean_hu"] == pytest.approx(55, abs=6)
    assert liver["lesion_volume_ml"] == pytest.approx(
        large["volume_ml"] + small["volume_ml"], rel=1e-4
    )
    attributes = [finding["attributes"] for finding in outcome.result["findings"]]
    assert attributes[0] == {"contrast_phase": "portal venous"}
    assert attributes[1]["couinaud_segment"] in ("Segment VII", "Segment VIII")
    assert attributes[2]["couinaud_segment"] == "Segment IV"
    labels = SimpleITK.ReadImage(tmp_path / "out" / "labels.nii.gz")
    assert [
        labels[labels.TransformPhysicalPointToIndex(p)]
        for p in ((-100, -8, 42), (-100, -8, 10), (100, 0, 0))
    ] == [2, 1, 0]
    assert {path.name for path in (tmp_path / "out").glob("*.stl")} == {"liver.stl", "lesions.stl"}


def test_nothing_found_is_none_detected_with_the_coverage(phantom, tmp_path):
    result = analyse(tmp_path, phantom.ct, min_diameter_mm=50).result
    assert "none detected; the whole liver was searched for lesions of 50 mm" in result["notes"][0]
    assert "Not compared with earlier scans." in result["notes"]


@pytest.mark.parametrize("cut", ["slices", "columns", "circle"])
def test_a_liver_cut_off_loses_its_volume_and_keeps_its_lesions(phantom, tmp_path, cut):
    ct = part(
        phantom.ct,
        **{
            "slices": {"slices": slice(40, 100)},
            "columns": {"columns": slice(42, 256)},
            "circle": {},
        }[cut],
    )
    if cut == "circle":
        outside = np.hypot(*(np.indices((256, 256)) - 127.5)) * 1.5 > 128
        ct = replace(ct, array=np.where(outside, np.int16(-1024), ct.array))
    result = analyse(tmp_path, ct).result
    liver, large, *_ = (finding["measurements"] for finding in result["findings"])
    assert not {"volume_ml", "long_axis_mm", "lesion_share_percent"} & set(liver)
    assert "cuts off the liver" in result["warnings"][0]
    assert large["long_axis_mm"] == pytest.approx(36, abs=3)


def test_a_lesion_cut_off_loses_its_size(phantom, tmp_path):
    result = analyse(tmp_path, part(phantom.ct, slice(0, 72))).result
    liver, large, *_ = (finding["measurements"] for finding in result["findings"])
    assert "volume_ml" not in large
    assert "lesion_volume_ml" not in liver


def with_steps(ct, factors):
    return Volume(
        ct.array, Grid.regular(ct.grid.shape, ct.grid.origin_lps, ct.grid.steps_lps * factors)
    )


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda ct: part(ct, slice(0, 14)), "No liver"),
        (lambda ct: with_steps(ct, (-1, 1, 1)), "other way round"),
        (lambda ct: with_steps(ct, (-1, -1, 1)), "other way round"),
        (lambda ct: with_steps(ct, (-1, 1, -1)), "other way round"),
        (lambda ct: with_steps(ct, 0.62), "implausible"),
        (lambda ct: replace(ct, array=ndimage.maximum_filter1d(ct.array, 3, axis=0)), "MIP"),
        (lambda ct: replace(ct, array=ct.array + 1024), "not HU"),
        (
            lambda ct: replace(ct, array=np.where(ct.array > 0, ct.array * 2.2, ct.array)),
            "not those of an ordinary CT",
        ),
    ],
)
def test_gates(phantom, tmp_path, spoil, reason):
    outcome = analyse(tmp_path, spoil(phantom.ct))
    assert reason in outcome.result["reason"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["result.json"]


def test_doubt_first_withholds_and_then_refuses():
    assert (gates.is_uncertain(0.2), gates.is_uncertain(0.35)) == (False, True)
    with pytest.raises(Refusal, match="confidence"):
        gates.is_uncertain(0.6)


def test_a_tip_that_only_grazes_the_scans_end_keeps_its_volume(phantom):
    tip = Mask.from_array(
        np.ones((20, 8, 8)), phantom.ct.grid, (slice(0, 20), slice(90, 98), slice(90, 98))
    )
    assert FieldOfView(phantom.ct).cut_face_mm2(tip) == 144
    assert not gates.is_cut_off(tip, phantom.ct)


def test_heavy_noise_is_warned_of(phantom, tmp_path):
    noise = np.random.default_rng(0).normal(0, 55, phantom.ct.grid.shape).astype(np.int16)
    result = analyse(tmp_path, replace(phantom.ct, array=phantom.ct.array + noise)).result
    assert any("very noisy" in warning for warning in result["warnings"])


def test_a_clip_and_barium_beside_the_liver_are_no_lesions(phantom, tmp_path):
    ct = replace(phantom.ct, array=phantom.ct.array.copy())
    ct.array[ct.grid.box_around(np.array([[-72, 20, 20], [-69, 23, 22]]))] = 2500
    bowel = ct.grid.box_around(np.array([[-90, -40, -75], [-50, -10, -38]]))
    ct.array[bowel][~phantom.liver.within(bowel)] = 900
    liver, *lesions = analyse(tmp_path, ct).findings
    assert len(lesions) == 2
    assert ct.values(liver.mask).max() < 400
