"""The results of a job on an X-ray and its prior."""

import nibabel
import numpy as np
import pytest
from pydicom import dcmread, uid
from site_pipelines import Overlay

from dicomnode.errors import UsageError
from dicomnode.imaging.nifti import write_nifti
from dicomnode.testing import run_pipeline
from tests.support.programs import validator_errors
from tests.support.scans import lopsided, series, xray


def items(holder, kind):
    for item in holder.get("ContentSequence", ()):
        if item.ValueType == kind:
            yield item
        yield from items(item, kind)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xrays")
    ct = series(folder / "ct", StudyDate="20240301")
    run = xray(folder / "run.dcm", 4, StudyDate="20240305", FrameOfReferenceUID="1.2.3")
    result = run_pipeline("overlay", run, folder / "ct", out=folder / "out").result
    return folder / "out", result, dcmread(ct[0]), dcmread(run)


def test_valid_objects_go_in_the_x_ray_s_study_and_claim_no_place_in_its_space(done):
    out, result, ct, run = done
    assert result["objects"] == ["sr.dcm", "picture_01.dcm", "report.dcm"]
    for name in result["objects"]:
        assert dcmread(out / name).StudyInstanceUID == run.StudyInstanceUID
        assert not validator_errors(out / name)
    report = dcmread(out / "sr.dcm")
    assert report.SOPClassUID == uid.ComprehensiveSRStorage
    assert not [*items(report, "SCOORD3D")]
    (own,), (other,) = (
        report.CurrentRequestedProcedureEvidenceSequence,
        report.PertinentOtherEvidenceSequence,
    )
    assert [s.SeriesInstanceUID for s in own.ReferencedSeriesSequence] == [run.SeriesInstanceUID]
    assert other.StudyInstanceUID == ct.StudyInstanceUID


def test_the_sr_has_each_matrix_and_each_point_on_the_frames_that_show_it(done):
    out, result, _, run = done
    report = dcmread(out / "sr.dcm")
    points = {}
    for point in items(report, "SCOORD"):
        (source,) = point.ContentSequence[0].ReferencedSOPSequence
        assert (point.GraphicType, source.ReferencedSOPInstanceUID) == ("POINT", run.SOPInstanceUID)
        points[source.ReferencedFrameNumber] = point.GraphicData
    # The block's middle is at 6.5 mm left and 36 mm up. On frame 4 it has left the picture.
    assert points == {n + 1: pytest.approx([7 + 1 / 3 + 10 * n, 16.5]) for n in range(3)}
    assert len([*items(report, "SCOORD")]) == 3
    matrices = [
        [[float(value) for value in row.split()] for row in text.TextValue.split(";")]
        for text in items(report, "TEXT")
        if text.ConceptNameCodeSequence[0].CodeValue == "PROJECTION"
    ]
    assert matrices == [finding["projection"] for finding in result["findings"][3:]]


def test_the_files_keep_the_ct_s_findings_and_say_which_ct(done):
    out, result, _, _ = done
    assert [f["kind"] for f in result["findings"]] == [
        "whole",
        "spot",
        "spot",
        *["registration"] * 4,
    ]
    assert [f.get("frame") for f in result["findings"]] == [None] * 3 + [1, 2, 3, 4]
    assert result["findings"][3]["projection"][0] == [1, 0, 0, 1 / 3]
    assert {f["segment"] for f in result["findings"]} == {None}
    assert result["warnings"] == ["The block is rough.", "Stored: False. Dated: 2024-03-01."]
    assert "The prior is Series 1 (12 images) of 2024-03-01" in result["notes"][0]
    labels = np.asarray(nibabel.load(out / "labels.nii.gz").dataobj).T
    assert np.array_equal(labels, lopsided().array > 300)


def test_a_lab_passes_stored_findings_with_a_ct_as_nifti(tmp_path):
    write_nifti(ct := tmp_path / "ct.nii.gz", lopsided().array, lopsided().grid)
    alone, image = run_pipeline("overlay", ct), xray(tmp_path / "xa.dcm")
    stored = {"ct": alone.findings[:2]}
    both = run_pipeline("overlay", f"ct={ct}", image, stored=stored, out=tmp_path / "out")
    assert [f.label for f in both.findings] == ["Liver", "Middle", "Fit"]
    assert np.array_equal(both.findings[0].mask.full(), lopsided().array > 300)
    assert "NIfTI names no patient" in both.result["warnings"][0]
    assert not validator_errors(tmp_path / "out" / "sr.dcm")
    with pytest.raises(UsageError, match="no prior 'xray'"):
        run_pipeline("overlay", ct, image, stored={"xray": []})


def test_a_finding_on_a_frame_that_the_x_ray_lacks_is_a_fault(tmp_path):
    class FromZero(Overlay):
        def run(self, case):
            *found, fit = super().run(case)
            return [*found, type(fit)(fit.kind, frame=0, projection=fit.projection)]

    series(tmp_path / "ct")
    with pytest.raises(ValueError, match="names no frame"):
        run_pipeline(FromZero, tmp_path / "ct", xray(tmp_path / "xa.dcm"))
