import json
import shutil

import numpy as np
import pytest
import SimpleITK
from pydicom import dcmread

from dicomnode.errors import Refusal
from dicomnode.sdk import Grid
from dicomnode.testing import run_pipeline
from tests.support.programs import BIN, call
from tests.support.scans import edit
from tests.validation.cases import SMALL, case, scan
from tests.validation.reading import read_site

# Tilted, and with frames that do not end on a whole byte.
STEPS = np.array([[0, -0.56, 1.92], [0, 1.44, 0.42], [1.0, 0, 0]])
CT = scan(grid=Grid.regular((12, 21, 27), (-10, -20, 30), STEPS))


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    """A case whose label is the SEG that the node wrote."""
    folder = tmp_path_factory.mktemp("seg")
    case(folder / "a", CT, None, "P")
    run_pipeline("organs", folder / "a", out=folder / "out")
    shutil.copy(folder / "out" / "seg.dcm", folder / "a")
    return folder / "a"


@pytest.fixture
def copy(analysed, tmp_path):
    return shutil.copytree(analysed, tmp_path / "site" / "a")


def arrays(folder):
    (one,) = read_site(folder.parent, "organs", ["liver", "lesion"])
    return [one.masks()[name].full() for name in ("liver", "lesion")]


def dcmqi(program, *arguments):
    done = call(BIN / program, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("form", ["binary", "labelmap"])
def test_a_seg_of_the_node_that_was_corrected_and_saved_by_dcmqi(copy, tmp_path, form):
    dcmqi("segimage2itkimage", "--inputDICOM", copy / "seg.dcm", "--outputDirectory", tmp_path)
    meta = json.loads((tmp_path / "meta.json").read_text())
    segments = [one for some in meta["segmentAttributes"] for one in some]
    parts = [SimpleITK.ReadImage(tmp_path / f"{n}.nrrd") for n in range(1, len(segments) + 1)]
    assert [one["SegmentLabel"] for one in segments] == ["Lesion"] * 3 + ["Liver"]
    # dcmqi has cropped the empty first slice. The small lesion goes, and the middle one grows.
    values = np.zeros(parts[0].GetSize()[::-1], np.uint8)
    for value, part in enumerate(parts[:0:-1], start=1):
        values[SimpleITK.GetArrayFromImage(part) > 0] = value
    values[8, 12:14, 2:4] = 3
    corrected = SimpleITK.GetImageFromArray(values)
    corrected.CopyInformation(parts[0])
    SimpleITK.WriteImage(corrected, tmp_path / "corrected.nrrd")
    kept = [one | {"labelID": value} for value, one in enumerate(segments[:0:-1], start=1)]
    (tmp_path / "meta.json").write_text(json.dumps(meta | {"segmentAttributes": [kept]}))
    dcmqi(
        "itkimage2segimage", "--inputImageList", tmp_path / "corrected.nrrd",
        "--inputDICOMDirectory", copy / "ct", "--inputMetadata", tmp_path / "meta.json",
        "--outputDICOM", copy / "seg.dcm", "--segmentationType", form,
    )  # fmt: skip
    saved = dcmread(copy / "seg.dcm")
    assert (saved.Manufacturer, saved.SegmentationType) == ("QIICR", form.upper())
    expected = CT.array > 300
    expected[SMALL], expected[9, 12:14, 2:4] = False, True
    liver, lesion = arrays(copy)
    assert np.array_equal(lesion, expected)
    assert np.array_equal(liver, CT.array > 150)


def recoded(label, code="85756007"):
    """The first segment with another label and code; by default an editor's own, Tissue."""

    def change(seg, _):
        seg.SegmentSequence[0].SegmentLabel = label
        seg.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue = code

    return change


@pytest.mark.parametrize("change", [recoded("LESION_12"), recoded("Segment_1", "52988006")])
def test_a_segment_is_known_by_its_code_or_else_its_label(copy, change):
    edit([copy / "seg.dcm"], change)
    assert np.array_equal(arrays(copy)[1], CT.array > 300)


def shifted(seg, _):
    place = seg.PerFrameFunctionalGroupsSequence[2].PlanePositionSequence[0]
    place.ImagePositionPatient[2] += 1


def measured(**values):
    return lambda seg, _: (
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].update(values)
    )


def of_another_series(seg, _):
    seg.ReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.3"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (recoded("Spleen"), r"Segment 1 of seg.dcm \('Spleen'.* is unknown"),
        (recoded("Lesion", "10200004"), "named as lesion but coded as liver"),
        (shifted, "frame 3 of seg.dcm is on another grid"),
        (measured(PixelSpacing=[3, 2]), "another grid"),
        (measured(SpacingBetweenSlices=4), "another grid"),
        (of_another_series, "drawn on another series"),
        (lambda seg, _: seg.update({"FrameOfReferenceUID": "1.2.3"}), "drawn on another series"),
        (lambda seg, _: seg.update({"PixelData": seg.PixelData[:100]}), "seg.dcm"),
        (lambda seg, _: seg.pop("SegmentSequence"), "damaged or incomplete"),
    ],
)
def test_a_seg_that_could_be_misread_is_refused(copy, change, why):
    edit([copy / "seg.dcm"], change)
    with pytest.raises(Refusal, match=f"Case 'a': .*{why}"):
        arrays(copy)


def test_an_editor_s_unnamed_segment_is_no_couinaud_segment(copy):
    edit([copy / "seg.dcm"], recoded("Segment_1"))
    with pytest.raises(Refusal, match="is unknown"):
        read_site(copy.parent, "liver_lesions")
