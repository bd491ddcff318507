"""Each row of the real scanners' MANIFEST.tsv."""

import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK
from site_pipelines import SPOT

from dicomnode.imaging.summary import stack_summary
from dicomnode.imaging.volumes import load_volume
from dicomnode.sdk import Finding, Input, Mask, Pipeline, volume_of
from dicomnode.testing import run_pipeline
from tests.support.programs import validator_errors
from tests.support.scans import seg_points, stacks

ROWS = {
    "liver_ct_hcc_006": (1, [512, 512, 109], [0.781, 0.781, 2.5]),
    "ct_philips_tilt": (1, [512, 512, 8], [0.406, 0.406, 2.397]),
    "ct_ge_feet_first_padding": (1, [512, 512, 3], [0.8105, 0.8105, 1]),
    "ct_odd_matrix_23x38": (1, [23, 38, 3], [0.7, 0.7, 2.5]),
    "mr_pmod_per_slice_rescale": (1, [64, 28, 4], [6.4, 4, 0.5]),
    "mr_philips_enhanced_mixed": (2, [64, 64, 32], [4, 4, 4]),
    "mr_siemens_enhanced_4d": (4, [64, 64, 6], [3.375, 3.375, 2.4]),
    "mr_philips_scaling": (3, [64, 64, 9], [3.75, 3.75, 8]),
    "mr_siemens_sagittal": (1, [42, 64, 5], [4.375, 4.375, 5]),
    "mr_hitachi_oblique_iso2022": (1, [64, 64, 4], [2.344, 2.344, 4]),
}


def marking(modality, mask_of):
    class Marks(Pipeline):
        inputs = {"scan": Input(modality=modality, repeats="last")}

        def run(self, case):
            volume = case.volume("scan")
            mask = Mask.from_array(mask_of(volume), volume.grid)
            return [Finding(SPOT, mask, [volume_of(mask)])]

    return Marks


def test_every_row_is_covered(data):
    names = [
        line.split("\t")[0]
        for line in (data / "dicom" / "MANIFEST.tsv").read_text().splitlines()[1:]
    ]
    assert set(names) == {*ROWS, "ct_philips_localiser"}


@pytest.mark.parametrize("name", ROWS)
def test_size_and_spacing(data, name):
    count, size, spacing = ROWS[name]
    found = [stack_summary(stack) for stack in stacks(data / "dicom" / name)]
    assert [(s["usable"], s["size"]) for s in found] == [(True, size)] * count
    assert all(s["spacing"] == pytest.approx(spacing, abs=1e-3) for s in found)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("ct_philips_tilt", -1024, 779),
        ("ct_ge_feet_first_padding", -1024, 1381),
        ("mr_pmod_per_slice_rescale", 33.44, 96.47),
    ],
)
def test_range_without_padding(data, name, low, high):
    assert stack_summary(*stacks(data / "dicom" / name))["range"] == pytest.approx(
        [low, high], abs=0.01
    )


def test_the_localiser_is_no_volume(data):
    summary = stack_summary(*stacks(data / "dicom" / "ct_philips_localiser"))
    assert (summary["usable"], summary["size"]) == (False, [512, 256, 1])
    assert "scout" in summary["reason"]


def test_tilt_is_found_from_positions(data):
    grid = stacks(data / "dicom" / "ct_philips_tilt")[0].grid
    assert np.degrees(
        np.arccos(grid.spacing_mm[0] / np.linalg.norm(grid.steps_lps[0]))
    ) == pytest.approx(16.5, abs=0.05)


@pytest.mark.parametrize(
    ("name", "reference", "which", "stored_slope"),
    [
        ("mr_pmod_per_slice_rescale", "*.nii.gz", [0], None),
        ("mr_philips_enhanced_mixed", "*fieldmaphz.nii", [0], None),
        ("mr_philips_enhanced_mixed", "*e1.nii", [1], 1.27985),
        ("mr_siemens_enhanced_4d", "*.nii", [0, 1, 2, 3], None),
        ("mr_philips_scaling", "*.nii", [0, 1, 2], 1.29035),
        ("mr_siemens_sagittal", "*.nii", [0], None),
        ("mr_hitachi_oblique_iso2022", "*.nii.gz", [0], None),
    ],
)
def test_each_voxel_equals_another_converters_at_the_same_place(
    data, name, reference, which, stored_slope
):
    image = nibabel.load(next((data / "dicom" / name / "ref").glob(reference)))
    values = image.dataobj.get_unscaled() * stored_slope if stored_slope else image.get_fdata()
    values = values.reshape(*values.shape[:3], -1)
    found = stacks(data / "dicom" / name)
    for time, number in enumerate(which):
        volume = load_volume(found[number])
        ras = volume.grid.to_lps(np.indices(volume.grid.shape).reshape(3, -1).T) * [-1, -1, 1]
        at = nibabel.affines.apply_affine(np.linalg.inv(image.affine), ras)
        assert np.abs(at - at.round()).max() < 0.05
        np.testing.assert_allclose(
            volume.array.ravel(), values[*at.round().astype(int).T, time], rtol=1e-4, atol=0.01
        )


@pytest.mark.parametrize(
    ("name", "voxels", "volume_ml"),
    [("ct_ge_feet_first_padding", 107098, 70.36), ("ct_odd_matrix_23x38", 322, 0.3945)],
)
def test_reference_masks_survive_a_seg(data, tmp_path, name, voxels, volume_ml):
    folder = data / "dicom" / name
    reference = SimpleITK.ReadImage(next((folder / "ref").glob("*.nrrd")))
    mask = SimpleITK.GetArrayFromImage(reference) > 0
    (stack,) = stacks(folder)
    assert stack.grid.origin_lps == pytest.approx(reference.GetOrigin(), abs=1e-3)
    outcome = run_pipeline(marking("CT", lambda _: mask), folder, out=tmp_path / "out")
    back = highdicom.seg.segread(tmp_path / "out" / "seg.dcm").get_pixels_by_source_instance(
        [f.instance.uid for f in stack.frames]
    )
    assert np.array_equal(back[..., 0], mask)
    assert back.sum() == voxels
    assert outcome.result["findings"][0]["measurements"]["volume_ml"] == pytest.approx(
        volume_ml, rel=1e-3
    )


@pytest.mark.parametrize(
    "name", [name for name in ROWS if name not in ("liver_ct_hcc_006", "ct_odd_matrix_23x38")]
)
def test_valid_results_from_every_source(data, tmp_path, name):
    pipeline = marking(
        name[:2].upper(), lambda volume: volume.array > np.percentile(volume.array, 90)
    )
    outcome = run_pipeline(pipeline, data / "dicom" / name, out=tmp_path / "out")
    assert [
        error for file in (tmp_path / "out").glob("*.dcm") for error in validator_errors(file)
    ] == []
    if name in ("mr_pmod_per_slice_rescale", "mr_hitachi_oblique_iso2022"):
        assert not (tmp_path / "out" / "seg.dcm").exists()
        assert outcome.result["findings"][0]["segment"] is None
        assert any("FrameOfReferenceUID" in warning for warning in outcome.result["warnings"])
    else:
        mask = outcome.findings[0].mask
        np.testing.assert_allclose(
            seg_points(tmp_path / "out" / "seg.dcm")[1],
            mask.grid.to_lps(np.argwhere(mask.full())),
            atol=0.02,
        )


@pytest.mark.parametrize(
    ("name", "which", "ratio"),
    [
        ("mr_philips_scaling", 0, 233.4245 / 1.29035),
        ("mr_philips_enhanced_mixed", 1, 118362.24 / 1.27985),
    ],
)
def test_philips_private_scale_is_applied_on_request(data, name, which, ratio):
    stack = stacks(data / "dicom" / name)[which]
    public, private = load_volume(stack), load_volume(stack, "comparable")
    np.testing.assert_allclose(private.array, public.array * ratio, rtol=1e-4)
    assert (public.acquisition["Scale"], private.acquisition["Scale"]) == ("rescale", "philips")
