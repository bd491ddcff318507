import sys
from dataclasses import replace

import numpy as np
import pytest

from dicomnode import children
from dicomnode.errors import Unsound, UsageError
from dicomnode.learning.lab import installed_labs, lab_of
from dicomnode.sdk import Finding, Input, Mask, Measurement, Pipeline, codes, volume_of
from dicomnode.testing import run_pipeline
from dicomnode.worker.discovery import declare, declare_apart
from tests.support.plugins import install, put_on_path
from tests.support.programs import dicomnode
from tests.support.scans import series, upright
from tests.support.site.site_pipelines import SPOT, Bright


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return series(tmp_path_factory.mktemp("scan"))[0].parent


def block(ct):
    return ct.above(300)


def shifted(ct):
    return replace(block(ct), grid=replace(ct.grid, origin_lps=ct.grid.origin_lps + 1))


def measured(value):
    return [Measurement("volume_ml", value, codes.VOLUME, codes.MILLILITRE)]


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (lambda ct: None, "must be a list of Finding, not None"),
        (lambda ct: [None], "must be a Finding, not None"),
        (lambda ct: Finding(SPOT, block(ct)), "must be a list of Finding, not a Finding"),
        (lambda ct: [Finding(SPOT, ct.array > 300)], "mask must be a Mask"),
        (lambda ct: [Finding(SPOT, shifted(ct))], r"not on the grid.*from \(-9.0.*from \(-10.0"),
        (lambda ct: [Finding(SPOT, block(ct.on(upright(9))))], "it has 9 x 20 x 26 voxels"),
        (lambda ct: [Finding(SPOT, Mask.from_array(ct.array.T, ct.grid))], "does not cover"),
        (lambda ct: [Finding(SPOT, Mask(ct.array.T > 0, block(ct).box, ct.grid))], "fits its grid"),
        (lambda ct: [Finding(SPOT, block(ct), measured(np.nan))], "volume_ml is nan"),
        (lambda ct: [Finding(SPOT, block(ct), measured(None))], "volume_ml is None"),
        (lambda ct: [Finding(SPOT, block(ct), measured(1) * 2)], "2 values for volume_ml"),
        (lambda ct: [Finding(SPOT, block(ct), volume_of(block(ct)))], "list of Measurement"),
        (lambda ct: [Finding(SPOT, point_lps=(0, np.nan, 0))], "point_lps"),
        (lambda ct: sys.exit(0), r"calls exit\(\)"),
    ],
)
def test_nonsense_gives_no_result_and_names_the_pipeline_and_the_cause(scan, found, cause):
    class Faulty(Bright):
        def run(self, case):
            return found(case.volume("ct"))

    with pytest.raises(Unsound, match=f"The pipeline 'Faulty' is faulty: .*{cause}"):
        run_pipeline(Faulty, scan)


def test_an_input_that_was_not_declared_is_named(scan):
    with pytest.raises(Unsound, match=r"It reads 'ct', but `case.inputs` has only scan"):
        run_pipeline(type("Slip", (Bright,), {"inputs": {"scan": Input("CT")}}), scan)


def test_a_finding_without_a_place_is_reported_by_default(scan):
    class Whole(Bright):
        def run(self, case):
            return [Finding(SPOT, None, measured(np.float32(2)))]

    assert run_pipeline(Whole, scan).result["findings"][0]["measurements"] == {"volume_ml": 2}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"run": Pipeline.run}, "a method `run`"),
        ({"inputs": [Input("CT")]}, "`inputs`"),
        ({"inputs": {"ct": Input("CT", match={"Colour": "red"})}}, "Colour"),
        ({"options": {"above": 300}}, "an Option"),
        ({"version": 1.0}, "`version`"),
    ],
)
def test_a_wrong_declaration_is_named(fault, cause):
    with pytest.raises(UsageError, match=f"The pipeline 'ours' can't be used.*{cause}"):
        declare("ours", type("Ours", (Bright,), fault))


def test_an_import_that_hangs_is_given_up(tmp_path, monkeypatch):
    install(tmp_path, "hangs", "import threading\nthreading.Event().wait()")
    put_on_path(monkeypatch, tmp_path)
    monkeypatch.setattr(children, "PATIENCE_SECONDS", 0.2)
    assert "'hangs' can't be imported: it still hangs" in str(declare_apart(["hangs"])["hangs"])


def test_run_outlives_an_import_that_crashes(scan, tmp_path, monkeypatch):
    install(tmp_path, "crashes", "import ctypes\nctypes.string_at(0)")
    put_on_path(monkeypatch, tmp_path)
    done = dicomnode("run", "crashes", scan, "--out", tmp_path / "out")
    assert done.returncode == 2
    assert "'crashes' can't be imported: it crashes Python (Segmentation fault" in done.stderr


def test_a_broken_lab_stops_no_other(tmp_path, monkeypatch, caplog):
    install(tmp_path, "aborts", "import os\nos._exit(7)", "dicomnode.labs")
    put_on_path(monkeypatch, tmp_path)
    assert "liver_lesions" in installed_labs().keys() - {"aborts"}
    assert "The lab of 'aborts' can't be imported: it crashes Python (exit status 7)" in caplog.text
    with pytest.raises(UsageError, match="'aborts' can't be imported"):
        lab_of("aborts")
