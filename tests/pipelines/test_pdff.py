"""`liver_pdff` with its shipped models: sampling, gates, results, and real scans."""

import io
import json
from dataclasses import replace

import highdicom
import numpy as np
import pytest
from pydicom import dcmread
from scipy import ndimage

from dicomnode.imaging.nifti import read_nifti, write_nifti
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Mask, Refusal, Volume
from dicomnode.testing import run_pipeline
from pipelines.liver_pdff.exclusions import EDGE_MM, exclusions_of
from pipelines.liver_pdff.lab.plots import agreement
from pipelines.liver_pdff.lab.recipes import DIXON_LIVER
from pipelines.liver_pdff.lab.scoring import EACH_SCAN, swap_region
from pipelines.liver_pdff.lab.simulation import OTHER_SPECTRA
from pipelines.liver_pdff.lab.vendors import write_echoes, write_sets
from pipelines.liver_pdff.outline import SETS, outline
from pipelines.liver_pdff.sampling import five_parts
from tests.pipelines.test_pdff_maps import changed
from tests.support.dixon import analyse, errors, model, patient, sets_of
from tests.support.programs import Node, dicomnode, orthanc, until, validator_errors
from tests.support.scans import ids_of

TWO_POINT = SETS[:4]


def cropped(sets, slices):
    grid = next(iter(sets.values())).grid
    box = (slices, *(slice(0, n) for n in grid.shape[1:]))
    return {n: replace(v, array=v.array[box], grid=grid.crop(box)) for n, v in sets.items()}


def everywhere(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


@pytest.mark.parametrize(
    ("vendor", "level"),
    [("ge", 1), ("siemens", 42), ("philips_enhanced", 14), ("united_imaging", 20)],
)
def test_rois_read_the_true_fat_and_are_clear_of_vessels(data, tmp_path, vendor, level):
    scan = patient(data, level, noise=0.01)
    write_sets(sets_of(scan), vendor, tmp_path)
    outcome = run_pipeline("liver_pdff", tmp_path)
    liver, *rois = outcome.findings
    assert [roi.kind.name for roi in rois] == ["roi"] * 5 + ["segment_roi"] * 9
    *others, worst = np.sort(np.abs(errors(outcome.findings, scan)))
    assert (max(others) < 0.5, worst < 0.8) == (True, True)
    assert dice(liver.mask, scan.liver) > 0.9
    assert not any(roi.mask & scan.planted_vessels or roi.mask - scan.liver for roi in rois)
    first = outcome.result["findings"][0]
    five = np.mean([roi.measurement("pdff_percent").value for roi in rois[:5]])
    assert first["measurements"]["pdff_percent"] == pytest.approx(five, abs=1e-3)
    assert first["measurements"]["r2star_per_s"] == pytest.approx(50, rel=0.1)
    grade = {1: 0, 14: 1, 20: 2, 42: 3}[level]
    assert first["attributes"]["steatosis_grade"].startswith(f"Grade {grade}")
    assert (outcome.result["evidence"], outcome.result["warnings"]) == ("simulated", [])


def test_the_five_rois_follow_the_paper(data):
    scan = patient(data)
    (liver, *rois), _ = analyse(sets_of(scan))
    (index,) = {roi.mask.box[0].start for roi in rois[:5]}
    areas = liver.mask.areas_mm2
    assert areas[index - liver.mask.box[0].start] > 0.85 * areas.max()
    depth_mm = ndimage.distance_transform_edt(liver.mask.plane(index), scan.grid.spacing_mm[1:])
    for roi in rois[:5]:
        assert roi.measurement("diameter_mm").value == pytest.approx(15, abs=1)
        assert depth_mm[roi.mask.plane(index)].min() >= EDGE_MM
    assert max(rois[:5], key=lambda roi: roi.point_lps[0]).label == "ROI 1"
    by_label = {roi.label: roi.point_lps for roi in rois}
    assert by_label["Segment IVa"][2] > by_label["Segment IVb"][2]
    left = everywhere(scan.grid)[liver.mask.box][..., 0] > rois[0].point_lps[0] - 20
    parts = five_parts(exclusions_of(liver.mask, {}), left, int(areas.argmax()))
    assert np.ptp([part.sum() for part in parts[1:]]) <= 1 < parts[1].sum()


@pytest.mark.parametrize(
    ("name", "change"), [("r2star", -25), ("fat_fraction", 12), ("water", -0.3)]
)
def test_an_roi_moves_off_a_lesion_that_only_one_set_shows(data, name, change):
    scan, sets = patient(data), sets_of(patient(data))
    centre = analyse(sets)[0][5].point_lps
    lesion = np.linalg.norm(everywhere(scan.grid) - centre, axis=-1) < 16
    findings, _ = analyse(changed(sets, name, lambda values: values + np.float32(change) * lesion))
    assert sum(finding.kind.name == "roi" for finding in findings) == 5
    assert not any(f.mask & Mask.from_array(lesion, scan.grid) for f in findings[1:])


@pytest.mark.parametrize(
    ("kind", "level", "names"),
    [
        ("whole", 3, SETS), ("whole", 42, ["fat_fraction"]), ("half", 14, TWO_POINT),
        ("dome", 3, ["fat_fraction"]), ("patch", 42, SETS),
    ],
)  # fmt: skip
def test_a_swap_is_refused(data, kind, level, names):
    scan = patient(data, level)
    swapped = scan.with_swap(swap_region(np.random.default_rng(0), scan, kind))
    with pytest.raises(Refusal, match=f"swapped in {'all' if kind == 'whole' else 'part'} of"):
        analyse(sets_of(swapped, *names))


def test_one_swapped_slice_is_refused(data):
    scan = patient(data)
    index = round(scan.grid.to_index(scan.liver.centroid_lps)[0])
    with pytest.raises(Refusal, match="swapped in part"):
        analyse(sets_of(scan.with_swap(np.indices(scan.grid.shape)[0] == index)))


@pytest.mark.parametrize("name", ["r2star", "fat_fraction"])
def test_a_liver_that_the_scanner_left_blank_is_not_measured_as_zero(data, name):
    scan = patient(data, 7)
    with pytest.raises(Refusal, match="fit failed"):
        analyse(changed(sets_of(scan), name, lambda values: values * ~scan.liver.full()))


def test_a_swap_far_from_the_liver_stops_nothing(data):
    scan = patient(data)
    findings, _ = analyse(sets_of(scan.with_swap(~scan.liver.grown(40).full())))
    assert np.abs(errors(findings, scan)).max() < 0.7


@pytest.mark.parametrize("names", [SETS, TWO_POINT])
def test_iron_is_named_as_the_cause(data, names):
    with pytest.raises(Refusal, match="too much iron"):
        analyse(sets_of(patient(data, 3, r2star_per_s=450), *names))


def test_a_map_of_another_acquisition_is_refused(data):
    sets = sets_of(patient(data, 3)) | sets_of(patient(data, 42), "fat_fraction")
    with pytest.raises(Refusal, match="contradicts"):
        analyse(sets)


def test_a_map_that_is_mostly_noise_is_refused(data):
    noise = np.random.default_rng(0).normal(0, 16, patient(data).grid.shape).astype(np.float32)
    sets = sets_of(patient(data), "in_phase", "water", "fat_fraction", Units="%")
    with pytest.raises(Refusal, match="too noisy"):
        analyse(
            changed(
                sets, "fat_fraction", lambda percent: percent + noise * patient(data).liver.full()
            )
        )


def test_a_liver_full_of_vessels_has_no_room(data):
    scan = patient(data)
    x, y, _ = np.moveaxis(everywhere(scan.grid), -1, 0)
    vessels = (np.hypot(x % 18 - 9, y % 18 - 9) < 2.6) & scan.liver.full()
    with pytest.raises(Refusal, match="no room"):
        analyse(changed(sets_of(scan), "r2star", lambda rate: np.where(vessels, 5, rate)))


def test_a_scan_without_liver_is_refused(data):
    ct = read_nifti(data / "limb_ct" / "neck_to_thigh" / "image.nii.gz")
    pelvis = cropped({"ct": ct}, slice(0, ct.grid.shape[0] // 4))["ct"]
    water, fat = pelvis.array > -20, (pelvis.array > -200) & (pelvis.array <= -20)
    with pytest.raises(Refusal, match="No liver"):
        analyse(
            {
                n: Volume(a + np.float32(0.02), pelvis.grid)
                for n, a in (("water", water), ("fat", fat))
            }
        )


def test_a_slab_keeps_its_five_rois_and_loses_the_nine(data):
    scan = patient(data)
    widest = scan.liver.box[0].start + int(scan.liver.areas_mm2.argmax())
    findings, warnings = analyse(cropped(sets_of(scan), slice(widest - 5, widest + 5)))
    assert [finding.kind.name for finding in findings] == ["liver"] + ["roi"] * 5
    assert "cuts off the liver" in warnings


@pytest.mark.parametrize(
    ("names", "stated", "key", "warning"),
    [
        (["fat_fraction"], {}, "pdff_percent", "no R2* map"),
        (SETS, {"FlipAngle": None}, "pdff_percent", "could not be checked"),
        (SETS, {"FlipAngle": 12}, "signal_fat_fraction_percent", "T1 bias of about"),
        (SETS, {"EchoTrainLength": 2}, "signal_fat_fraction_percent", "from two echoes"),
        (TWO_POINT, {}, "signal_fat_fraction_percent", "not PDFF"),
        (SETS[2:4], {}, "signal_fat_fraction_percent", "not PDFF"),
    ],
)
def test_what_counts_as_pdff(data, names, stated, key, warning):
    findings, warnings = analyse(sets_of(patient(data), *names, **stated))
    assert findings[1].measurements[0].key == key
    assert 5 < findings[1].measurements[0].value < 18
    assert warning in warnings
    assert "noise in the fat image" not in warnings


def test_echoes_alone_come_back_with_parametric_maps(data, tmp_path):
    scan, times_ms = patient(data), 1.2 + 1.6 * np.arange(3)
    signal = scan.echoes(
        np.random.default_rng(0), times_ms, 1.5, OTHER_SPECTRA["liver, nine peaks"]
    )
    write_echoes(signal, scan.grid, times_ms, "MP", tmp_path / "in", MagneticFieldStrength=1.5)
    outcome = run_pipeline("liver_pdff", tmp_path / "in", out=tmp_path / "out")
    assert np.abs(errors(outcome.findings, scan)).max() < 1
    roi = outcome.findings[1]
    for stem, key in (("pdff", "pdff_percent"), ("r2star", "r2star_per_s")):
        path = tmp_path / "out" / f"{stem}_map.dcm"
        assert path.name in outcome.result["objects"]
        assert validator_errors(path) == []
        image = highdicom.imread(path)
        values = image.get_frames(apply_real_world_transform=True)
        for array in (values, read_nifti(tmp_path / "out" / f"{stem}_map.nii.gz").array):
            assert array[roi.mask.full()].mean() == pytest.approx(
                roi.measurement(key).value, abs=0.02
            )
        last = image.PerFrameFunctionalGroupsSequence[-1].PlanePositionSequence[0]
        expected = scan.grid.to_lps([scan.grid.shape[0] - 1, 0, 0])
        np.testing.assert_allclose(last.ImagePositionPatient, expected, atol=0.01)


@pytest.mark.parametrize(
    ("level", "parts", "phase_noise", "reason"),
    [(14, "RI", 0.5, "do not fit"), (46, "M", 0, "magnitude echoes can't")],
)
def test_a_fit_that_can_t_be_trusted_is_refused(data, tmp_path, level, parts, phase_noise, reason):
    scan, times_ms, rng = patient(data, level), 1.23 * np.arange(1, 7), np.random.default_rng(0)
    signal = scan.echoes(rng, times_ms, 3, OTHER_SPECTRA["liver, nine peaks"])
    signal *= np.exp(1j * rng.normal(0, phase_noise, signal.shape) * scan.liver.full()[..., None])
    images = {"M": np.abs, "R": np.real, "I": np.imag}
    stated = {"MagneticFieldStrength": 3}
    sets = {
        f"echoes/{p}{n}": Volume(
            images[p](signal[..., n]), scan.grid, stated | {"ImageType": p, "EchoTime": t}
        )
        for p in parts
        for n, t in enumerate(times_ms.tolist())
    }
    with pytest.raises(Refusal, match=reason):
        analyse(sets)


def test_six_series_sent_apart_give_one_job_and_one_report_in_orthanc(data, tmp_path):
    write_sets(sets_of(patient(data)), "ge", tmp_path / "in")
    node = Node.shipped(tmp_path)
    node.reconfigure("[node]", "[node]\nquiet_seconds = 1")
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get, node.running():
        for count, name in enumerate(sorted(SETS, key="fat_fraction".__eq__), start=1):
            assert node.send(tmp_path / "in" / name, options=["+sd"])
            if count < len(SETS):  # a study is planned only once it has been quiet
                until(
                    lambda n=count: any(f"{n} so far" in (j["reason"] or "") for j in node.jobs())
                )
        assert [job["state"] for job in node.finish()] == ["delivered"]
        files = [get(f"/instances/{name}/file") for name in json.loads(get("/instances"))]
    held = [dcmread(io.BytesIO(file)) for file in files]
    assert sorted(one.Modality for one in held) == ["DOC", "OT", "OT", "SEG", "SR"]
    (source, *_) = (tmp_path / "in" / "water").iterdir()
    assert {one.StudyInstanceUID for one in held} == {ids_of(source)["StudyInstanceUID"]}
    for file in files:
        (tmp_path / "object.dcm").write_bytes(file)
        assert validator_errors(tmp_path / "object.dcm") == []
    assert len(next(one for one in held if one.Modality == "SEG").SegmentSequence) == 15
    report = highdicom.sr.ComprehensiveSR.from_dataset(next(o for o in held if o.Modality == "SR"))
    groups = report.content.get_volumetric_roi_measurement_groups()
    assert len(groups) == 15
    for group in groups:
        codes = [measurement.name.value for measurement in group.get_measurements()]
        assert (codes.count("129100"), codes.count("126395"), codes.count("130542")) == (2, 2, 1)


@pytest.fixture(scope="module")
def ibeat(data):
    folder = data / "liver_mr" / "ibeat_dixon"
    return {name: folder / f"{name}.nii.gz" for name in TWO_POINT}


def test_real_two_point_dixon_is_a_signal_fat_fraction_with_no_grade(ibeat, tmp_path):
    done = dicomnode(
        "run", "liver_pdff", *(f"{n}={p}" for n, p in ibeat.items()), "--out", tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "result.json").read_text()
    liver, *rois = json.loads(text)["findings"]
    assert "pdff_percent" not in text
    assert liver["attributes"] == {}
    assert "noise in the fat image" in text
    assert 2 < liver["measurements"]["signal_fat_fraction_percent"] < 15
    assert sum(roi["kind"] == "roi" for roi in rois) == 5


@pytest.mark.parametrize("name", TWO_POINT)
def test_on_real_dixon_each_set_alone_agrees_with_all_four(ibeat, name):
    sets = {n: read_nifti(path) for n, path in ibeat.items()}
    one, every = (outline(some, model("dixon_liver")) for some in ({name: sets[name]}, sets))
    assert dice(one.liver_on(sets[name].grid), every.liver_on(sets[name].grid)) >= 0.9


def test_the_liver_is_found_in_other_real_mr(data):
    slab, labels, t1 = (
        read_nifti(data / "liver_mr" / f"{name}.nii.gz")
        for name in ("short_slab/image", "short_slab/label", "tristan_t1/image")
    )
    (found,), warnings = analyse({"in_phase": slab})
    assert dice(found.mask, Mask.from_array(labels.array > 0, slab.grid)) > 0.85
    assert "Fat was not measured" in warnings
    assert not found.measurements
    (found,), _ = analyse({"water": t1})
    assert 900 < found.mask.volume_ml < 2200
    assert found.point_lps[0] < t1.grid.bounds_lps[:, 0].mean() - 30


def test_nifti_sets_are_known_by_their_file_names(data, tmp_path):
    scan = patient(data)
    for name, volume in sets_of(scan, "water", "fat_fraction").items():
        write_nifti(tmp_path / f"{name}.nii", volume.array, scan.grid)
    assert np.abs(errors(run_pipeline("liver_pdff", tmp_path).findings, scan)).max() < 0.7
    (tmp_path / "water.nii").rename(tmp_path / "scan.nii")
    done = dicomnode("run", "liver_pdff", tmp_path / "scan.nii", "--out", tmp_path / "out")
    assert (done.returncode, "fat_fraction=FILE" in done.stderr) == (2, True)


def test_the_paper_preset_is_v_net_at_its_published_size():
    network = DIXON_LIVER.presets["paper"].network()
    assert 40e6 < sum(parameter.numel() for parameter in network.parameters()) < 75e6


def test_agreement_is_plotted_from_the_scans_that_have_both_means():
    rows = [{"five_rois": n + n % 2, "nine_rois": n} for n in range(5)]
    (plot,) = agreement({EACH_SCAN: [*rows, {"five_rois": 3, "nine_rois": None}]})
    assert "5 of 6" in plot.title
    assert (plot.pixels == (255, 165, 0)).all(axis=-1).any()
