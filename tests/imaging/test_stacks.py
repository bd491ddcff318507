"""Geometry: spacing, repeats and strays."""

import numpy as np
import pytest
from pydicom import uid

from dicomnode.imaging.spacing import holes
from dicomnode.imaging.volumes import load_volume
from dicomnode.sdk import Grid, Volume
from tests.support.scans import edit, ids_of, lopsided, series, stacks, upright, volume_in


def add_to_series(folder, first, volume=None, **tags):
    return series(folder, volume, **ids_of(first, "SeriesInstanceUID"), **tags)


@pytest.mark.parametrize(
    ("gaps", "numbers", "expected"),
    [
        ([0.6, 0.7, 0.6, 0.6, 0.6, 0.7, 0.6], None, []),
        ([1, 1, 1, 1, 5, 5, 5, 5], None, []),
        ([1, 1, 1, 3, 5, 5, 5], None, []),
        ([1, 1, 1, 2, 1, 1, 1], None, [(3, 1)]),
        ([1, 1, 1, 1, 4], None, [(4, 3)]),
        ([1, 1, 1, 4, 4, 4, 1, 1, 1], None, [(3, 3), (4, 3), (5, 3)]),
        ([2, 1], None, [(0, 1)]),
        ([1, 1, 1, 2, 2, 2, 1, 1, 1], [1, 2, 3, 4, 6, 8, 10, 11, 12, 13], [(3, 1), (4, 1), (5, 1)]),
        ([1, 1, 1, 5, 5, 5, 10, 5, 5, 5], None, [(6, 1)]),
    ],
)
def test_holes_are_told_from_rounding_and_real_changes(gaps, numbers, expected):
    assert holes(np.cumsum([0, *gaps]), numbers or [None] * (len(gaps) + 1)) == expected


def test_missing_slices_are_named(tmp_path):
    paths = series(tmp_path)
    paths[5].unlink()
    paths[6].unlink()
    (stack,) = stacks(tmp_path)
    assert stack.unfinished
    assert "about 2 between image 5 (0004.dcm) and image 8 (0007.dcm)" in stack.problem


def test_spacing_comes_from_positions_not_thickness(tmp_path):
    series(tmp_path, SliceThickness=3, SpacingBetweenSlices=7, GantryDetectorTilt=20)
    assert volume_in(tmp_path).grid.spacing_mm == pytest.approx((2, 1.5, 1))


@pytest.mark.parametrize("position", ["FFS", "HFP", "FFDL"])
def test_patient_position_flips_nothing(tmp_path, position):
    series(tmp_path, PatientPosition=position)
    assert np.array_equal(volume_in(tmp_path).array, lopsided().array)


def test_two_passes_that_share_a_slice_make_one_volume(tmp_path):
    whole = lopsided()
    low, high = ((slice(a, b), slice(0, 20), slice(0, 26)) for a, b in ((0, 7), (6, 12)))
    first = series(
        tmp_path / "a", Volume(whole.array[low], whole.grid.crop(low)), AcquisitionNumber=1
    )[0]
    add_to_series(
        tmp_path / "b", first, Volume(whole.array[high], whole.grid.crop(high)), AcquisitionNumber=2
    )
    (stack,) = stacks(tmp_path)
    assert np.array_equal(load_volume(stack).array, whole.array)
    assert "same position" in stack.notes[0]


def test_many_acquisition_numbers_do_not_split_a_stack(tmp_path):
    edit(series(tmp_path), lambda image, n: setattr(image, "AcquisitionNumber", n // 2))
    assert volume_in(tmp_path).grid.shape[0] == 12


def test_bolus_tracking_is_no_volume(tmp_path):
    def monitor(image, n):
        image.AcquisitionNumber, image.ImagePositionPatient = n, [0, 0, 0]

    edit(series(tmp_path), monitor)
    (stack,) = stacks(tmp_path)
    assert "one position" in stack.problem


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoTime", (2.3, 4.6)),
        ("ImageType", (["DERIVED", "PRIMARY", "F"], ["DERIVED", "PRIMARY", "W"])),
        ("TemporalPositionIdentifier", (9, 10)),
        ("DiffusionBValue", (50, 800)),
        ("AcquisitionNumber", (1, 2)),
        ("AcquisitionTime", ("101500", "101545")),
    ],
)
def test_volumes_that_share_a_series_are_separated(tmp_path, keyword, values):
    first, second = lopsided(), Volume(lopsided().array + 100, upright())
    path = series(tmp_path / "b", first, Modality="MR", **{keyword: values[0]})[0]
    add_to_series(tmp_path / "a", path, second, Modality="MR", **{keyword: values[1]})
    assert np.array_equal(
        [load_volume(stack).array for stack in stacks(tmp_path)], [first.array, second.array]
    )


def test_phases_are_separated_by_each_slices_own_time(tmp_path):
    first = series(tmp_path / "a")
    second = add_to_series(tmp_path / "b", first[0], Volume(lopsided().array + 100, upright()))
    edit(first + second, lambda image, n: setattr(image, "AcquisitionTime", f"1015{n:02}"))
    assert [load_volume(stack).array.min() for stack in stacks(tmp_path)] == [-60, 40]


@pytest.mark.parametrize(
    ("keyword", "values"), [("AcquisitionNumber", (1, 2)), ("AcquisitionTime", ("1015", "1016"))]
)
def test_ct_phases_at_offset_positions_are_not_interleaved(tmp_path, keyword, values):
    path = series(tmp_path / "a", **{keyword: values[0]})[0]
    shifted = Grid.regular(upright().shape, upright().to_lps([0.5, 0, 0]), upright().steps_lps)
    add_to_series(tmp_path / "b", path, lopsided(shifted), **{keyword: values[1]})
    assert [stack.grid.spacing_mm[0] for stack in stacks(tmp_path)] == [2, 2]
    assert "number 2, with 12 of its 24 images" in stacks(tmp_path)[1].notes[0]


@pytest.mark.parametrize(("first_number", "sound"), [(13, [True, True]), (31, [False])])
def test_two_scan_ranges_are_told_from_a_lost_stretch(tmp_path, first_number, sound):
    path = series(tmp_path / "a", AcquisitionNumber=1)[0]
    far = Grid.regular(upright().shape, upright().to_lps([30, 0, 0]), upright().steps_lps)
    later = add_to_series(tmp_path / "b", path, lopsided(far), AcquisitionNumber=2)
    edit(later, lambda image, n: setattr(image, "InstanceNumber", first_number + n))
    assert [stack.grid is not None for stack in stacks(tmp_path)] == sound


@pytest.mark.parametrize(
    ("tags", "note"), [({"SliceThickness": 1}, "unseen"), ({"RescaleType": "US"}, "are HU")]
)
def test_doubts_are_noted(tmp_path, tags, note):
    series(tmp_path, **tags)
    assert note in stacks(tmp_path)[0].notes[0]


def test_repeats_that_nothing_tells_apart_are_refused(tmp_path):
    add_to_series(tmp_path / "b", series(tmp_path / "a")[0])
    (stack,) = stacks(tmp_path)
    assert "positions repeat" in stack.problem


@pytest.mark.parametrize(
    "stray",
    [
        {
            "ImageOrientationPatient": [1, 0, 0, 0, 0, -1],
            "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
        },
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"PixelSpacing": [3, 3]},
        {"ImagePositionPatient": ...},
    ],
)
def test_a_stray_image_is_left_out_and_listed(tmp_path, stray):
    paths = series(tmp_path)
    (tmp_path / "0.dcm").write_bytes(paths[3].read_bytes())
    edit([tmp_path / "0.dcm"], SOPInstanceUID=uid.generate_uid(), InstanceNumber=0, **stray)
    (sound,) = [stack for stack in stacks(tmp_path) if stack.grid]
    assert np.array_equal(load_volume(sound).array, lopsided().array)
    assert sound.notes == ("Left out, as not part of the volume: 0.dcm.",)


@pytest.mark.parametrize(
    ("which", "tags", "reason"),
    [
        (slice(None), {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        (slice(None), {"ImageOrientationPatient": [1, 0, 0, 0.5, 0.5, 0]}, "perpendicular"),
        (slice(None), {"ImageOrientationPatient": [0, 0, 0, 0, 0, 0]}, "perpendicular"),
        (slice(None), {"PixelSpacing": [0, 0]}, "pixel spacing"),
        (slice(None), {"PixelSpacing": [900, 900]}, "limit"),
        (slice(4, 5), {"ImagePositionPatient": [-4, -20, 38]}, "0004.dcm is shifted sideways"),
        (slice(4, 5), {"RescaleIntercept": ...}, "0004.dcm has no rescale"),
        (slice(4, 5), {"PatientID": "OTHER"}, "different patients"),
        (slice(4, 5), {"FrameOfReferenceUID": "1.2"}, "FrameOfReferenceUID"),
        (slice(4, 5), {"Rows": 10}, "0004.dcm holds more pixels"),
        (slice(4, 6), {"SOPInstanceUID": "1.2.3"}, "same SOP Instance UID"),
    ],
)
def test_unsound_headers_are_refused_with_the_reason(tmp_path, which, tags, reason):
    edit(series(tmp_path)[which], **tags)
    (stack,) = stacks(tmp_path)
    assert stack.grid is None
    assert reason in stack.problem
