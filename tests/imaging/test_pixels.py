"""Values: codecs, rescale, padding and polarity."""

from dataclasses import astuple

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.imaging.projections import load_projection
from dicomnode.imaging.summary import stack_summary
from dicomnode.results.study import item_of
from dicomnode.sdk import Refusal, Volume
from tests.support.programs import call, tool
from tests.support.scans import (
    ENCODERS,
    LOSSLESS,
    edit,
    encode,
    enhanced,
    lopsided,
    series,
    stacks,
    upright,
    volume_in,
)

LOSSY = {
    uid.JPEGBaseline8Bit: lambda a: imagecodecs.jpeg8_encode(a, level=100),
    uid.JPEGExtended12Bit: lambda a: imagecodecs.jpeg8_encode(a, level=100, bitspersample=12),
    uid.JPEGLSNearLossless: lambda a: imagecodecs.jpegls_encode(a, level=2),
    uid.JPEG2000: lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k", reversible=False),
    uid.HTJ2K: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
}


def store(paths, stored, bits=16):
    edit(paths, lambda image, n: image.set_pixel_data(stored[n], "MONOCHROME2", bits))


def test_every_accepted_syntax_is_tested():
    assert {*LOSSLESS, *LOSSY} == set(SYNTAXES)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("multiframe", [False, True])
def test_lossless_syntaxes_are_exact(tmp_path, syntax, multiframe):
    paths = series(tmp_path / "classic")
    paths = [enhanced(paths[::-1], tmp_path / "enhanced.dcm")] if multiframe else paths
    encode(paths, syntax)
    assert np.array_equal(volume_in(*paths).array, lopsided().array)
    assert not stacks(*paths)[0].is_lossy


@pytest.mark.parametrize("syntax", LOSSY, ids=lambda syntax: syntax.keyword)
def test_lossy_syntaxes_decode_and_are_known_as_lossy_without_the_tag(tmp_path, syntax):
    stored = ((lopsided().array + 60) // 4).astype("u1" if syntax == uid.JPEGBaseline8Bit else "u2")
    paths = series(tmp_path)
    store(paths, stored, 8 if stored.itemsize == 1 else 12)
    encode(paths, syntax, LOSSY[syntax])
    np.testing.assert_allclose(volume_in(tmp_path).array, stored, atol=3)
    assert stacks(tmp_path)[0].is_lossy


@pytest.mark.parametrize(
    "command",
    [
        ["dcmcjpeg", "+e1"],
        ["dcmcjpeg", "+el"],
        ["dcmcjpls"],
        ["dcmcrle"],
        ["dcmconv", "+td"],
        ["dcmconv", "+tb"],
        ["dcmconv", "-F", "+ti"],
    ],
)
def test_signed_twelve_bit_files_from_dcmtk(tmp_path, command):
    paths = series(tmp_path)
    store(paths, lopsided().array, 12)
    for path in paths:
        assert call(tool(command[0]), *command[1:], path, path).returncode == 0
    assert np.array_equal(volume_in(tmp_path).array, lopsided().array)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_half_a_compressed_frame_fails_the_series(tmp_path, syntax):
    def halve(image, _):
        frame = get_frame(image.PixelData, 0, number_of_frames=1)
        image.PixelData = encapsulate([frame[: len(frame) // 2]])

    paths = series(tmp_path)
    encode(paths, syntax)
    edit(paths[4:5], halve)
    with pytest.raises(Refusal, match=r"0004\.dcm are damaged"):
        volume_in(tmp_path)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_a_last_file_cut_short_is_refused_and_named(tmp_path, syntax):
    paths = series(tmp_path)
    encode(paths, syntax)
    paths[-1].write_bytes(paths[-1].read_bytes()[:-200])
    with pytest.raises(Refusal, match=r"0011\.dcm.* cut short"):
        volume_in(tmp_path)


def test_each_slice_has_its_own_rescale(tmp_path):
    def rescale(image, n):
        image.RescaleSlope, image.RescaleIntercept = 0.5 + n, -n

    paths = series(tmp_path / "classic")
    edit(paths, rescale)
    n = np.arange(12)[:, None, None]
    for source in (tmp_path / "classic", enhanced(paths, tmp_path / "enhanced.dcm")):
        np.testing.assert_allclose(volume_in(source).array, lopsided().array * (0.5 + n) - n)


@pytest.mark.parametrize(("offset", "intercept"), [(40_000, 0), (32_768, -32_768), (60, 32_000)])
def test_values_beyond_int16_do_not_wrap(tmp_path, offset, intercept):
    stored = (lopsided().array.astype(int) + offset).astype("u2")
    store(series(tmp_path, Modality="MR", RescaleIntercept=intercept), stored)
    assert np.array_equal(volume_in(tmp_path).array, stored.astype(int) + intercept)


@pytest.mark.parametrize(
    ("marker", "tag"), [(-2000, -2000), (-2000, 63536), (-2000, None), (-3024, 0), (32767, 32767)]
)
def test_padding_becomes_air_and_leaves_the_range(tmp_path, marker, tag):
    array = lopsided().array
    array[:, :2, :2] = marker
    paths = series(tmp_path, Volume(array, upright()))
    if tag is not None:
        edit(
            paths,
            lambda image, _: image.add_new("PixelPaddingValue", "SS" if tag < 0 else "US", tag),
        )
    assert np.array_equal(volume_in(tmp_path).array, np.where(array == marker, -1024, array))
    assert stack_summary(*stacks(tmp_path))["range"] == [-60, 859]


def test_metal_at_the_padding_tags_value_stays(tmp_path):
    array = lopsided().array
    array[4, 8:10, 8:10] = 3071
    edit(
        series(tmp_path, Volume(array, upright())),
        lambda image, _: image.add_new("PixelPaddingValue", "SS", 3071),
    )
    assert np.array_equal(volume_in(tmp_path).array, array)


def test_a_ct_with_the_wrong_sign_is_refused(tmp_path):
    edit(series(tmp_path), PixelRepresentation=0)
    with pytest.raises(Refusal, match="sign or rescale"):
        volume_in(tmp_path)


def test_a_blank_slice_is_refused(tmp_path):
    array = lopsided().array
    array[7] = 0
    series(tmp_path, Volume(array, upright()))
    with pytest.raises(Refusal, match=r"0007\.dcm is blank"):
        volume_in(tmp_path)


def x_ray(folder, stored, **tags):
    path = series(
        folder, lopsided(upright(2)), SOPClassUID=uid.XRayAngiographicImageStorage, Modality="XA"
    )
    path.pop().unlink()
    edit(path, lambda image, _: image.set_pixel_data(stored, "MONOCHROME2", 12))
    edit(
        path,
        **{
            "ImagePositionPatient": ...,
            "ImageOrientationPatient": ...,
            "PixelSpacing": ...,
            **tags,
        },
    )
    (stack,) = stacks(folder)
    return stack


def test_a_cine_run_is_time_with_each_frames_angle(tmp_path):
    stored = np.arange(3 * 4 * 6, dtype="u2").reshape(3, 4, 6)
    stack = x_ray(
        tmp_path,
        stored,
        PositionerMotion="DYNAMIC",
        PositionerPrimaryAngle=30,
        PositionerPrimaryAngleIncrement=[0, 2, 5],
        DistanceSourceToDetector=1200,
        DistanceSourceToPatient=800,
    )
    run = load_projection(stack)
    assert stack.grid is None
    assert np.array_equal(run.array, stored)
    assert [g.primary_angle_deg for g in run.geometry] == [30, 32, 35]
    assert (run.geometry[0].source_to_detector_mm, run.geometry[0].secondary_angle_deg) == (
        1200,
        None,
    )


@pytest.mark.parametrize(
    ("tags", "spacing", "calibration"),
    [
        ({}, None, "none"),
        ({"ImagerPixelSpacing": [0.3, 0.4]}, (0.3, 0.4), "detector"),
        ({"ImagerPixelSpacing": [0.3, 0.3], "PixelSpacing": [0.3, 0.3]}, (0.3, 0.3), "detector"),
        (
            {"ImagerPixelSpacing": [0.3, 0.3], "PixelSpacing": [0.2, 0.2], "Modality": "DX"},
            (0.2, 0.2),
            "patient",
        ),
    ],
)
def test_a_projection_says_where_its_spacing_holds(tmp_path, tags, spacing, calibration):
    (geometry,) = load_projection(x_ray(tmp_path, np.ones((4, 6), "u2"), **tags)).geometry
    assert (geometry.pixel_spacing_mm, geometry.calibration) == (spacing, calibration)
    assert geometry.detector_spacing_mm == (tuple(tags.get("ImagerPixelSpacing", ())) or None)


@pytest.mark.parametrize(
    ("stated", "ratio", "distances"),
    [
        ({"DistanceSourceToDetector": 1200}, 1.5, (1200, 800)),
        ({"DistanceSourceToPatient": 800}, 1.5, (1200, 800)),
        ({"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 750}, 1.5, (1200, 750)),
        ({"DistanceSourceToDetector": 1200}, 1, (1200, None)),
    ],
)
def test_the_magnification_gives_a_distance_that_is_missing(tmp_path, stated, ratio, distances):
    tags = {**stated, "EstimatedRadiographicMagnificationFactor": ratio}
    (beam,) = load_projection(x_ray(tmp_path, np.ones((4, 6), "u2"), **tags)).geometry
    assert (beam.source_to_detector_mm, beam.source_to_patient_mm) == distances


def test_an_enhanced_run_gives_its_geometry_from_its_functional_groups(tmp_path):
    def groups(**macros):
        return item_of(**{f"{name}Sequence": [item_of(**tags)] for name, tags in macros.items()})

    seen = {
        "FieldOfView": {"FieldOfViewHorizontalFlip": "YES", "FieldOfViewRotation": 90},
        "CollimatorShape": {"CollimatorLeftVerticalEdge": 2},
        "FrameDisplayShutter": {"ShutterLowerHorizontalEdge": 3},
        "PatientOrientationInFrame": {"PatientOrientation": ("R", "F")},
    }
    shared = groups(
        XRayGeometry={"DistanceSourceToIsocenter": 750.0, "DistanceSourceToDetector": 1100},
        FramePixelDataProperties={"ImagerPixelSpacing": [0.3, 0.4]},
        **{**seen, "PatientOrientationInFrame": {"PatientOrientation": ["R", "F"]}},
    )
    angles = [{"PositionerPrimaryAngle": a, "PositionerSecondaryAngle": -5} for a in (30, 40)]
    stack = x_ray(
        tmp_path,
        np.ones((2, 4, 6), "u2"),
        SOPClassUID=uid.EnhancedXAImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[groups(PositionerPosition=one) for one in angles],
    )
    run = load_projection(stack)
    assert [astuple(beam) for beam in run.geometry] == [
        ((0.3, 0.4), "detector", angle, -5, 1100, 750, (0.3, 0.4)) for angle in (30, 40)
    ]
    assert all(tags.items() <= run.acquisition.items() for tags in seen.values())


def test_monochrome1_is_turned_over_once_by_the_bit_depth(tmp_path):
    stack = x_ray(
        tmp_path, np.full((4, 6), 95, "u2"), PhotometricInterpretation="MONOCHROME1", Modality="RF"
    )
    assert (load_projection(stack).array == 4000).all()


def test_a_volume_carries_acquisition_values_and_no_identity(tmp_path):
    series(tmp_path, KVP=100, PatientName="Secret^Name", SeriesDescription="Secret")
    volume = volume_in(tmp_path)
    assert volume.acquisition["KVP"] == 100
    assert "Secret" not in str(volume.acquisition)
