"""The product as a site meets it."""

import io
import json
import shutil
import sys
import sysconfig

import highdicom
import numpy as np
import pytest
from pydicom import dcmread

from dicomnode.testing import write_series
from pipelines.liver_lesions.lab.phantom import abdomen
from tests.conftest import ROOT
from tests.support.programs import Node, call, orthanc, validator_errors
from tests.support.scans import volume_in


def test_a_real_liver_ct_comes_back_to_orthanc_under_the_shipped_routes(hcc, tmp_path):
    node = Node.shipped(tmp_path)
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get, node.running():
        assert node.send(hcc, options=("-xt", "+sd"))
        assert [job["state"] for job in node.finish()] == ["delivered"]
        (study,) = json.loads(get("/studies?expand"))
        files = [get(f"/instances/{name}/file") for name in json.loads(get("/instances"))]
    assert study["MainDicomTags"]["StudyInstanceUID"] == dcmread(hcc / "000.dcm").StudyInstanceUID
    held = {dcmread(io.BytesIO(file)).Modality: file for file in files}
    assert set(held) == {"SEG", "SR", "OT", "DOC"}
    for file in files:
        (tmp_path / "object.dcm").write_bytes(file)
        assert validator_errors(tmp_path / "object.dcm") == []
    ct, seg = volume_in(hcc), highdicom.seg.segread(io.BytesIO(held["SEG"]))
    sources = [frame.instance_uid for frame in ct.frames]
    liver = (
        seg.get_pixels_by_source_instance(
            sources, segment_numbers=[1], assert_missing_frames_are_empty=True
        )[..., 0]
        > 0
    )
    group = highdicom.sr.srread(
        io.BytesIO(held["SR"])
    ).content.get_volumetric_roi_measurement_groups()[0]
    assert group.get_measurements()[0].value == pytest.approx(
        liver.sum() * 0.78125**2 * 2.5 / 1000, rel=1e-4
    )
    assert 1300 < group.get_measurements()[0].value < 1700
    assert np.mean((ct.array[liver] > 30) & (ct.array[liver] < 180)) > 0.95
    assert "HCC_006" not in node.log.read_text()


def test_a_built_wheel_runs_outside_the_checkout_with_no_network(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", "dicomnode", "pipelines"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    built = call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    assert built.returncode == 0, built.stderr
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    write_series(abdomen().ct, tmp_path / "scan")
    # Without `site`, the editable install is out of reach, and only the dependencies are added.
    script = (
        f"import socket, sys; sys.path += [{str(site)!r}, {sysconfig.get_path('purelib')!r}]\n"
        "socket.socket.connect = socket.getaddrinfo = None\n"
        "from dicomnode.cli import main; main()"
    )
    done = call(
        sys.executable,
        "-I",
        "-S",
        "-c",
        script,
        "run",
        "liver_lesions",
        "scan",
        "--out",
        "out",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads((tmp_path / "out" / "result.json").read_text())["findings"]) == 3
    assert (site / "dicomnode" / "workflow" / "migrations" / "env.py").exists()
    for name in ("templates/base.html", "static/viewer.js"):
        assert (site / "dicomnode" / "web" / name).exists()
