"""SEG, SR, pictures and files, as other programs read them."""

import csv
import json

import highdicom
import numpy as np
import pytest
import SimpleITK
from pydicom import dcmread
from site_pipelines import SPOT, Bright

from dicomnode.config import Route
from dicomnode.results.segmentation import verify
from dicomnode.sdk import Finding, Input, Kind, Mask, Pipeline, codes, volume_of
from dicomnode.testing import run_pipeline
from dicomnode.worker.discovery import declare
from dicomnode.worker.planning import plans
from dicomnode.worker.runner import run_job
from tests.support.programs import BIN, call, tool, validator_errors
from tests.support.scans import edit, enhanced, lopsided, series, stacks


def giving(findings_of):
    class Gives(Pipeline):
        inputs = {"ct": Input(modality="CT")}

        def run(self, case):
            return findings_of(case.volume("ct"))

    return Gives


def by_route(tmp_path, **settings):
    job = plans(
        stacks(tmp_path / "in"), Route(pipeline="bright", **settings), declare("bright", Bright)
    )[0].job
    job.lay_out(tmp_path / "job")
    return run_job(tmp_path / "job")


def errors(folder):
    return [error for path in folder.glob("*.dcm") for error in validator_errors(path)]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    series(folder / "in", IssuerOfPatientID="HOSPITAL", AccessionNumber="A1")
    return folder, run_pipeline("bright", folder / "in", out=folder / "out")


def test_every_object_is_valid_filed_with_the_source_and_marked(done):
    folder, outcome = done
    source = dcmread(folder / "in" / "0000.dcm")
    objects = [dcmread(folder / "out" / name) for name in outcome.result["objects"]]
    assert [dataset.Modality for dataset in objects] == ["SEG", "SR", "OT", "DOC"]
    assert errors(folder / "out") == []
    for dataset in objects:
        for keyword in (
            "PatientID",
            "PatientName",
            "IssuerOfPatientID",
            "StudyInstanceUID",
            "AccessionNumber",
        ):
            assert dataset.get(keyword) == source.get(keyword)
        assert "research use, not for diagnosis" in dataset.SeriesDescription


def test_the_sr_cites_the_seg_and_its_line_lies_on_the_source(done):
    folder, _ = done
    assert "Volume" in call(tool("dsrdump"), folder / "out" / "sr.dcm").stdout
    report, seg = (
        highdicom.sr.srread(folder / "out" / "sr.dcm"),
        dcmread(folder / "out" / "seg.dcm"),
    )
    assert report.VerificationFlag == "UNVERIFIED"
    (group,) = report.content.get_volumetric_roi_measurement_groups()
    assert group.tracking_uid == seg.SegmentSequence[0].TrackingUID
    assert group.referenced_segment[0].referenced_sop_instance_uid == seg.SOPInstanceUID
    (line,) = highdicom.sr.utils.find_content_items(report, value_type="SCOORD", recursive=True)
    ends = np.sort(np.reshape(line.GraphicData, (2, 2)), axis=0)
    np.testing.assert_allclose(ends, [[12.5, 3.5], [21.5, 8.5]], atol=0.3)


def test_dcmqi_reads_the_same_mask_and_numbers(done, tmp_path):
    folder, outcome = done
    call(
        BIN / "segimage2itkimage",
        "--inputDICOM",
        folder / "out" / "seg.dcm",
        "--outputDirectory",
        tmp_path,
    )
    labels = SimpleITK.ReadImage(folder / "out" / "labels.nii.gz")
    back = SimpleITK.Resample(
        SimpleITK.ReadImage(tmp_path / "1.nrrd"), labels, interpolator=SimpleITK.sitkNearestNeighbor
    )
    assert np.array_equal(SimpleITK.GetArrayFromImage(back), lopsided().array > 300)
    call(
        BIN / "tid1500reader",
        "--inputDICOM",
        folder / "out" / "sr.dcm",
        "--outputMetadata",
        tmp_path / "sr.json",
    )
    items = json.loads((tmp_path / "sr.json").read_text())["Measurements"][0]["measurementItems"]
    assert [float(item["value"]) for item in items] == list(
        outcome.result["findings"][0]["measurements"].values()
    )
    assert float(items[0]["value"]) == 5 * 6 * 10 * 3 / 1000


def move_frame(seg):
    seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient[2] += 2


def flip_bit(seg):
    seg.PixelData = b"\1" + seg.PixelData[1:]


def swap_spacing(seg):
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [1, 1.5]


def cite_another_slice(seg):
    first, second = seg.PerFrameFunctionalGroupsSequence[:2]
    first.DerivationImageSequence = second.DerivationImageSequence


def drop_frame(seg):
    seg.PerFrameFunctionalGroupsSequence.pop()


@pytest.mark.parametrize(
    "spoil", [move_frame, flip_bit, swap_spacing, cite_another_slice, drop_frame]
)
def test_the_read_back_stops_a_wrong_seg(done, spoil, tmp_path):
    folder, outcome = done
    seg = dcmread(folder / "out" / "seg.dcm")
    spoil(seg)
    seg.save_as(tmp_path / "seg.dcm")
    seg = dcmread(tmp_path / "seg.dcm")
    with pytest.raises(RuntimeError, match="differs"):
        verify(seg, [outcome.findings[0].mask], *stacks(folder / "in"))


def test_an_enhanced_source_is_cited_by_frame(tmp_path):
    source = enhanced(series(tmp_path / "in")[::-1], tmp_path / "enhanced.dcm")
    run_pipeline("bright", source, out=tmp_path / "out")
    seg = highdicom.seg.segread(tmp_path / "out" / "seg.dcm")
    back = seg.get_pixels_by_source_frame(
        dcmread(source).SOPInstanceUID, range(1, 13), assert_missing_frames_are_empty=True
    )
    assert np.array_equal(back[::-1, ..., 0], lopsided().array > 300)
    assert errors(tmp_path / "out") == []


def test_overlapping_absent_and_many_segments(tmp_path):
    def findings(ct):
        dots = [
            Mask.from_array(
                np.ones((1, 1, 1)),
                ct.grid,
                (slice(2, 3), slice(n // 20, n // 20 + 1), slice(n % 20, n % 20 + 1)),
            )
            for n in range(100)
        ]
        organ = Finding(Kind("organ", codes.LIVER), ct.above(300), label="=1+1 $x^$ " + "ż" * 70)
        return [
            Finding(SPOT, Mask.empty(ct.grid)),
            organ,
            *(Finding(SPOT, dot, [volume_of(dot)]) for dot in dots),
        ]

    series(tmp_path / "in")
    result = run_pipeline(giving(findings), tmp_path / "in", out=tmp_path / "out").result
    seg = dcmread(tmp_path / "out" / "seg.dcm")
    assert [finding["segment"] for finding in result["findings"]] == [None, *range(1, 102)]
    assert (seg.SegmentsOverlap, seg.NumberOfFrames) == ("YES", 105)
    assert errors(tmp_path / "out") == []
    with (tmp_path / "out" / "measurements.csv").open(encoding="utf-8") as file:
        assert list(csv.DictReader(file))[1]["label"].startswith("'=1+1")


def test_no_finding_is_reported_as_none_detected(tmp_path):
    series(tmp_path / "in")
    result = run_pipeline(giving(lambda _: []), tmp_path / "in", out=tmp_path / "out").result
    assert (result["status"], result["objects"]) == (
        "ok",
        ["sr.dcm", "picture_01.dcm", "report.dcm"],
    )
    assert (
        "None detected in the 24 mm scanned"
        in call(tool("dsrdump"), "+Pl", tmp_path / "out" / "sr.dcm").stdout
    )
    assert errors(tmp_path / "out") == []


def test_a_route_can_keep_empty_frames(tmp_path):
    series(tmp_path / "in")
    assert dcmread(by_route(tmp_path, omit_empty_frames=False) / "seg.dcm").NumberOfFrames == 12


def test_a_de_identified_header_gives_valid_objects(tmp_path):
    gone = (
        "PatientID",
        "PatientName",
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyDate",
        "StudyTime",
        "SliceThickness",
    )
    edit(series(tmp_path / "in"), **dict.fromkeys(gone, ...))
    run_pipeline("bright", tmp_path / "in", out=tmp_path / "out")
    assert errors(tmp_path / "out") == []
    assert dcmread(tmp_path / "out" / "seg.dcm").PatientID == ""


@pytest.mark.parametrize(
    ("keyword", "stated", "written"),
    [
        ("PatientSex", "U", ""),
        ("PatientBirthDate", "00000000", ""),
        ("PatientBirthDate", "1970-01-01", "19700101"),
        ("StudyTime", "12:30:01", "123001"),
    ],
)
def test_invalid_values_are_mended_and_noted(tmp_path, keyword, stated, written):
    series(tmp_path / "in", **{keyword: stated})
    result = run_pipeline("bright", tmp_path / "in", out=tmp_path / "out").result
    assert dcmread(tmp_path / "out" / "sr.dcm").get(keyword) == written
    assert keyword in result["warnings"][0]


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        ("ISO_IR 144", "Иванов^Иван"),
        ("ISO IR 100", "Müller^Jörg"),
        ("ISO_IR 6", "Plain^Name"),
        ("", "Plain^Name"),
    ],
)
def test_names_survive_in_utf8(tmp_path, character_set, name):
    series(tmp_path / "in", SpecificCharacterSet=character_set, PatientName=name)
    run_pipeline("bright", tmp_path / "in", out=tmp_path / "out")
    for path in (tmp_path / "out").glob("*.dcm"):
        assert name.encode() in path.read_bytes()
        assert dcmread(path).SpecificCharacterSet == "ISO_IR 192"


@pytest.mark.parametrize(
    ("name", "written"), [("Müller^Jörg", "ISO_IR 100"), ("Wałęsa^Żaneta", "ISO_IR 192")]
)
def test_a_routes_character_set_is_used_where_it_holds_the_name(tmp_path, name, written):
    series(tmp_path / "in", PatientName=name)
    for path in by_route(tmp_path, character_set="ISO_IR 100").glob("*.dcm"):
        assert (dcmread(path).SpecificCharacterSet, dcmread(path).PatientName) == (written, name)


def test_a_name_in_an_unstated_character_set_keeps_its_bytes(tmp_path):
    name = "张^三".encode("gb18030")
    edit(
        series(
            tmp_path / "in", SpecificCharacterSet="ISO_IR 100", PatientName=name.decode("latin_1")
        ),
        SpecificCharacterSet=...,
    )
    run_pipeline("bright", tmp_path / "in", out=tmp_path / "out")
    assert all(name in path.read_bytes() for path in (tmp_path / "out").glob("*.dcm"))


def test_a_source_of_a_private_class_is_cited_as_such(tmp_path):
    series(tmp_path / "in", SOPClassUID="1.3.46.670589.5.0.9")
    run_pipeline("bright", tmp_path / "in", out=tmp_path / "out")
    for name in ("seg.dcm", "sr.dcm"):
        classes = {
            e.value
            for e in dcmread(tmp_path / "out" / name).iterall()
            if e.keyword == "ReferencedSOPClassUID"
        }
        assert classes - {"1.2.840.10008.5.1.4.1.1.66.4"} == {"1.3.46.670589.5.0.9"}
