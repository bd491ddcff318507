"""Whole jobs, on a phantom and a real thigh that no model learnt from."""

import io
import json
import tomllib
from dataclasses import replace

import highdicom
import numpy as np
import pytest
from pydicom import dcmread

from dicomnode.imaging.nifti import write_nifti
from dicomnode.results.store import read_findings
from dicomnode.rules import Rule
from dicomnode.sdk import Case, Grid, Volume
from dicomnode.testing import run_pipeline, write_series
from pipelines.anatomy.lab.datasets import Scan
from pipelines.anatomy.legs import legs_in
from pipelines.anatomy.tissues import tissues_of
from pipelines.perforators import terms
from pipelines.perforators.lab.bodies import Body
from pipelines.perforators.lab.phantom import phantom
from pipelines.perforators.lab.phantom_study import BOLUS, part_of
from pipelines.perforators.lab.scoring import Scored
from pipelines.perforators.lab.simulation import PLAIN, angiogram
from pipelines.perforators.lab.thighs import measured
from pipelines.perforators.pipeline import Perforators
from tests.conftest import ROOT
from tests.support.programs import Node, orthanc, until, validator_errors


@pytest.fixture(scope="module")
def made():
    return phantom(np.random.default_rng(7), 35)


def run(volume, folder):
    write_nifti(folder / "scan.nii", volume.array, volume.grid)
    return run_pipeline("perforators", folder / "scan.nii")


@pytest.fixture(scope="module")
def delivered(made, tmp_path_factory):
    """The whole right leg, sent to the shipped node and released to Orthanc."""
    folder = tmp_path_factory.mktemp("node")
    case = part_of(made, (-999, 0))
    write_series(case.ct, folder / "in", SeriesDescription="CTA thigh 0.9")
    node = Node.shipped(folder)
    node.reconfigure("[node]", "[node]\nquiet_seconds = 8")
    with orthanc(folder / "orthanc", node.pacs_port) as get, node.running():
        assert node.send(folder / "in", options=["+sd"])
        until(lambda: node.states() == ["held"], seconds=400)
        assert json.loads(get("/instances")) == []
        (job,) = node.jobs()
        assert node.command("release", str(job["id"])).returncode == 0
        until(lambda: node.states() == ["delivered"])
        files = [get(f"/instances/{name}/file") for name in json.loads(get("/instances"))]
    return case, node.data / "jobs" / str(job["id"]) / "result", files


def test_each_perforator_is_where_a_tape_would_find_it(delivered):
    case, folder, _ = delivered
    scored = Scored.of(case, read_findings(folder / "findings")[0])
    sizeable = [hit for one, hit in scored.pairs if one.diameter_mm >= 1]
    assert (len(sizeable) >= 3, all(sizeable), scored.false) == (True, True, [])
    assert max(e["diameter"] for e in scored.errors if e["diameter"] is not None) < 0.4
    for error in scored.errors:
        assert (error["type"], error["source"]) == (True, True)
        assert max(error["skin"], error["offset"]) < 4
        assert error["pedicle"] < 12


def test_orthanc_gets_valid_objects_whose_points_are_those_of_the_result(delivered, tmp_path):
    _, folder, files = delivered
    held = {one.Modality: (one, file) for file in files if (one := dcmread(io.BytesIO(file)))}
    assert set(held) == {"SEG", "SR", "OT", "DOC"}
    for _, file in held.values():
        (tmp_path / "object.dcm").write_bytes(file)
        assert validator_errors(tmp_path / "object.dcm") == []
    result = json.loads((folder / "result.json").read_text())
    assert (result["warnings"], result["evidence"]) == ([], "simulated")
    assert [one.SegmentLabel for one in held["SEG"][0].SegmentSequence] == ["Right thigh arteries"]
    report = highdicom.sr.Comprehensive3DSR.from_dataset(held["SR"][0])
    points = [group.roi.value[0] for group in report.content.get_planar_roi_measurement_groups()]
    marks = [f[key] for f in result["findings"][1:] for key in ("point_lps", "skin_lps")]
    assert np.array(points) == pytest.approx(np.array(marks), abs=0.01)
    ranks = [f["measurements"]["rank"] for f in result["findings"] if f["kind"] == "perforator"]
    assert ranks == list(range(1, len(ranks) + 1))


def test_dropping_a_landmark_takes_the_offsets_and_the_map_with_it(delivered):
    case, folder, _ = delivered
    findings = read_findings(folder / "findings")[0]
    kept = [one for one in findings if one.kind != terms.PERFORATOR] + findings[-1:]
    reports = []
    for some in (kept, [one for one in kept if one.kind != terms.SPINE]):
        job = Case(lambda _: case.ct, None, ("ct",))
        report = Perforators().report(job, some)
        has_map = any(picture.title == "Skin map of the RIGHT thigh" for picture in report.pictures)
        reports.append((has_map, bool(report.findings[-1].measurement("along_mm")), job.warnings))
    assert reports[0] == (True, True, [])
    assert reports[1][:2] == (False, False)
    assert "the anterior superior iliac spine could not be placed" in reports[1][2][0]


def test_a_mirrored_scan_gives_the_mirrored_result_and_no_line_is_guessed(made, tmp_path):
    ct = part_of(made, (-999, 0), (-290, -130)).ct
    flip = np.array([-1, 1, 1])
    mirrored = Grid.regular(ct.grid.shape, ct.grid.origin_lps * flip, ct.grid.steps_lps * flip)
    right, left = (run(replace(ct, grid=grid), tmp_path).result for grid in (ct.grid, mirrored))
    assert len(right["findings"]) == len(left["findings"]) > 1
    for one, other in zip(right["findings"][1:], left["findings"][1:], strict=True):
        assert (one["attributes"].pop("side"), other["attributes"].pop("side")) == ("Right", "Left")
        assert one["attributes"] == other["attributes"]
        assert one["measurements"] == pytest.approx(other["measurements"], abs=0.3)
        assert one["skin_lps"] * flip == pytest.approx(other["skin_lps"], abs=0.3)
        assert not {"along_mm", "across_mm"} & set(one["measurements"])
    assert "Right thigh: no offsets are given" in right["warnings"][0]


@pytest.fixture(scope="module")
def real(data):
    """100 mm of a real thigh, with the upper end of a tree in it."""
    ct = Scan(data / "limb_ct" / "sts_017").image()
    (leg,) = legs_in(tissues_of(ct))
    bounds = ct.grid.bounds_lps
    bounds[0, 2] = bounds[1, 2] - 100
    return Body("real", ct, [measured(leg, leg.side, bounds[1, 2] + 10)]), bounds


def test_a_real_thigh_is_refused_without_contrast(real, tmp_path):
    body, bounds = real
    reason = run(body.ct.on(Grid.axial(bounds, (0.6, 0.6, 0.6))), tmp_path).result["reason"]
    assert "no arterial enhancement" in reason


def test_trunks_alone_give_no_perforator(real, tmp_path):
    case = angiogram(np.random.default_rng(1), real[0], PLAIN, BOLUS, True, real[1])
    result = run(case.ct, tmp_path).result
    assert [finding["kind"] for finding in result["findings"]] == ["artery"]
    assert "Left thigh: none detected" in result["notes"][0]


def test_a_calf_is_no_thigh(data, tmp_path):
    calf = Scan(data / "limb_ct" / "sts_028").image()
    fine = calf.on(Grid.axial(calf.grid.bounds_lps, (1.0, 1.0, 1.0)))
    assert "No thigh is in view" in run(fine, tmp_path).result["reason"]


@pytest.mark.parametrize(
    ("spacing_mm", "words"), [((0.6, 1.2, 1.2), "too coarse"), ((2.0, 0.7, 0.7), "1.25 mm")]
)
def test_coarse_voxels_are_refused(tmp_path, spacing_mm, words):
    grid = Grid.axial(np.array([[0, 0, 0], [40, 40, 100]]), spacing_mm)
    assert words in run(Volume(np.full(grid.shape, -100.0), grid), tmp_path).result["reason"]


@pytest.mark.parametrize(
    ("description", "taken"),
    [
        ("CTA ALT flap 0.5", True),
        ("Perforator CTA", True),
        ("Angio Oberschenkel 0.6 Bv40", True),
        ("DIEP perforator CTA", False),
        ("Cobalt hip", False),
    ],
)
def test_the_shipped_route(description, taken):
    routes = tomllib.loads((ROOT / "ae_config.toml").read_text())["routes"]
    (route,) = (one for one in routes if one["pipeline"] == "perforators")
    tags = {"Modality": "CT", "SeriesDescription": description}
    assert (Rule.parse(route["match"]).holds(tags.get), route["review"]) == (taken, True)
