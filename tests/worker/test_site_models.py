import gc
import json
import re
import weakref

import pytest
import torch
from pydicom import dcmread

from dicomnode.cli.train import train
from dicomnode.config import Route, load_config
from dicomnode.errors import UsageError
from dicomnode.imaging.nifti import write_nifti
from dicomnode.learning.folder import write_folder
from dicomnode.learning.lab import Lab
from dicomnode.learning.tunable import tunable
from dicomnode.testing import run_pipeline
from dicomnode.worker.cluster.parcels import pack, unpack
from dicomnode.worker.cluster.tasks import stamp
from dicomnode.worker.discovery import declare, load_pipeline, with_models
from dicomnode.worker.job import Job, read_result
from dicomnode.worker.models import load_model
from dicomnode.worker.requests import jobs_for
from dicomnode.worker.runner import run_job
from dicomnode.workflow.asking import request_for
from dicomnode.workflow.cohort.tasks import Request
from dicomnode.workflow.routing import Router
from tests.learning.test_training import SPEC
from tests.support.plugins import install_probe, level, put_on_path
from tests.support.programs import call, tool
from tests.support.scans import lopsided, series, upright


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """A series, while the pipeline `probe` is installed."""
    folder = tmp_path_factory.mktemp("probe")
    install_probe(folder, "probe")
    series(folder / "scan")
    with pytest.MonkeyPatch.context() as patch:
        put_on_path(patch, folder)
        yield folder / "scan"


def probe(*models):
    return with_models(declare("probe", load_pipeline("probe")), models)


def logit(result):
    return result["findings"][0]["measurements"]["logit"]


def test_every_output_names_the_weights_that_were_used(scan, tmp_path):
    shipped = run_pipeline("probe", scan).result
    assert (logit(shipped), shipped["models"], shipped["evidence"]) == (1, {"level": "1.0"}, "real")
    folder, out = level(tmp_path / "ours", 2, evidence="simulated"), tmp_path / "out"
    first = run_pipeline("probe", scan, models=[folder], out=out).result
    version = first["models"]["level"]
    assert (logit(first), first["evidence"]) == (2, "simulated")
    assert re.fullmatch(r"1\.0\+[0-9a-f]{12}", version)
    sr = " ".join(str(one.value) for one in dcmread(out / "sr.dcm").iterall())
    for text in (sr, call(tool("pdftotext"), out / "report.pdf", "-").stdout):
        assert f"level {version}" in text
        assert "Evidence level: simulated" in text

    level(folder, 3, evidence="simulated")
    second = run_pipeline("probe", scan, models=[f"level={folder}"]).result
    assert (logit(second), second["models"]["level"] != version) == (3, True)


def test_a_job_carries_its_model_and_takes_no_other(scan, tmp_path):
    folder = level(tmp_path / "ours", 2)
    (job,) = jobs_for([scan], before := probe(folder), {}, tmp_path)
    job.lay_out(tmp_path / "job")
    unpack(pack(tmp_path / "job"), tmp_path / "elsewhere")
    level(folder, 3)
    assert stamp(job) < stamp(probe())
    assert logit(read_result(run_job(tmp_path / "elsewhere"))) == 2

    job.lay_out(tmp_path / "job")
    with pytest.raises(UsageError, match=re.escape(f"{folder} no longer holds level 1.0+")):
        run_job(tmp_path / "job")
    cohorts = {Request(["in"], one, {}).fingerprint for one in (before, probe(folder), probe())}
    assert len(cohorts) == 3
    assert probe(folder).models == probe(level(tmp_path / "moved", 3)).models


def cut_short(folder):
    (weights := folder / "weights.safetensors").write_bytes(weights.read_bytes()[:-8])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: level(f, 2, name="liver"), "is for a model 'liver'"),
        (lambda f: level(f, 2, name=None), "Write NAME="),
        (lambda f: level(f, 2, inputs=("ct", "mr")), "its inputs are ct, mr, not ct"),
        (lambda f: level(f, 2, outputs=("rim",)), "its outputs are rim, not block"),
        (lambda f: level(f, float("nan")), "not numbers"),
        (lambda f: (f / "checkpoint.safetensors").touch(), "unfinished"),
        (lambda f: (f / "weights.safetensors").unlink(), "weights.safetensors: No such file"),
        (lambda f: (f / "model.json").write_text("{"), "model.json is damaged"),
        (cut_short, "not a usable model folder"),
    ],
)
def test_an_unfit_folder_is_refused_by_name(scan, tmp_path, spoil, message):
    spoil(folder := level(tmp_path / "ours", 2))
    with pytest.raises(UsageError, match=f"{re.escape(str(folder))}.*{message}"):
        probe(folder)


def test_a_name_must_agree_with_the_folder_and_come_once(scan, tmp_path):
    assert probe(f"Level={level(tmp_path / 'old', 2, name=None)}").site_models.keys() == {"level"}
    with pytest.raises(UsageError, match="holds the model 'liver', not 'level'"):
        probe(f"level={level(tmp_path / 'liver', 2, name='liver')}")
    with pytest.raises(UsageError, match="Two folders"):
        probe(level(tmp_path / "a=b", 2), level(tmp_path / "c", 3))


def test_a_routes_folder_lies_beside_the_file_and_serves_requests_too(scan, tmp_path):
    folder, known = level(tmp_path / "ours", 2), {"probe": probe()}
    (file := tmp_path / "node.toml").write_text('[[routes]]\npipeline = "probe"\nmodels = ["ours"]')
    config = load_config(file)
    for route in (config.routes[0], request_for(config, known, "Probe")):
        stored = Route.model_validate(route.model_dump(mode="json"))
        assert Router([stored], None, known).declared(stored).site_models == {"level": folder}
    (folder / "checkpoint.safetensors").touch()
    with pytest.raises(UsageError, match=r"node.toml: routes\[1\].models: .* is unfinished"):
        Router(config.routes, file, known, carries_on=True)


def test_a_plug_ins_model_is_tuned_by_its_lab_and_then_serves(scan, tmp_path, monkeypatch):
    torch.manual_seed(0)
    spec = SPEC.model_copy(update={"version": "1.0"})
    write_folder(tmp_path / "level", spec, spec.network(), "# Level")
    lab = Lab({"level": tunable(tmp_path / "level", patch=(8, 16, 16))})
    monkeypatch.setattr("dicomnode.learning.lab.installed_labs", lambda: {"probe": lab})
    for number in range(2):
        ct, case = lopsided(upright(12 + number)), tmp_path / "site" / f"case_{number}"
        case.mkdir(parents=True)
        write_nifti(case / "image.nii.gz", ct.array, ct.grid)
        write_nifti(case / "label.nii.gz", (ct.array > 300).astype("uint8"), ct.grid)
    train("level", tmp_path / "site", tmp_path / "tuned", steps=4)
    before, after = (
        run_pipeline("probe", scan, models=[given]).result
        for given in (f"level={tmp_path / 'level'}", tmp_path / "tuned")
    )
    assert logit(before) != logit(after)
    assert after["models"]["level"].startswith("1.0+site.")


def test_only_so_many_models_stay_warm(tmp_path):
    first = weakref.ref(load_model(level(tmp_path, 100)))
    assert load_model(tmp_path) is first()
    for number in range(24):
        load_model(level(tmp_path, 101 + number))
    gc.collect()
    assert first() is None


def test_a_job_of_the_first_release_keeps_its_identity():
    source = {"path": "spool/a/1.dcm", "name": "1.dcm", "uid": "1.2.3", "frames": [1]}
    stored = {
        "format": 1, "pipeline": "liver_lesions", "version": "1.0", "options": {"a": 1.0},
        "models": {"lesions": "1.0"}, "inputs": {"ct": [source]}, "patient": "p",
    }  # fmt: skip
    assert Job.model_validate_json(json.dumps(stored)).identity.startswith("8871673abd283424")
