"""`dicomnode demo`, and its results beside what the phantoms hold."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread

from dicomnode.testing import write_series
from dicomnode.worker.job import RESULT, read_result
from dicomnode.workflow.status import list_jobs
from pipelines.liver_pdff.lab.phantom import PDFF_PERCENT
from pipelines.lung_nodules.lab.phantom import NODULES
from pipelines.tevar.camera import projected
from pipelines.tevar.lab.phantom import VIEW, operation
from tests.support.programs import dicomnode
from tests.support.scans import lopsided, upright


def demo(folder, *options):
    """What it printed, its jobs without any that began too early, and its PACS's folder."""
    done = dicomnode("demo", *options, cwd=folder)
    (out,) = folder.glob("demo-output/*")
    jobs = [job for job in list_jobs(out / "data") if job["state"] != "superseded"]
    return done, jobs, out / "pacs" / "stored"


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    return demo(tmp_path_factory.mktemp("demo"))


def found(shown, pipeline, kind):
    results = [
        read_result(Path(j["folder"], RESULT)) for j in shown[1] if j["pipeline"] == pipeline
    ]
    return [one for result in results for one in result["findings"] if one["kind"] == kind]


def test_the_shipped_routes_give_each_phantom_to_its_pipeline(shown):
    done, jobs, pacs = shown
    assert done.returncode == 0, done.stderr
    assert "one-time link: http://127.0.0.1:" in done.stdout
    assert "perforators: held. It waits for review." in done.stdout
    assert sorted((job["pipeline"], job["state"]) for job in jobs) == [
        ("liver_lesions", "delivered"),
        ("liver_pdff", "delivered"),
        ("lung_nodules", "delivered"),
        ("perforators", "held"),
        *[("tevar", "delivered")] * 2,
    ]
    objects = [dcmread(path) for path in pacs.iterdir()]
    assert {one.Modality for one in objects} == {"SEG", "SR", "OT", "DOC"}
    assert Counter(one.StudyInstanceUID for one in objects if one.Modality == "DOC") == Counter(
        job["study_uid"] for job in jobs if job["state"] == "delivered"
    )


def test_the_results_are_what_the_phantoms_hold(shown):
    assert len(found(shown, "liver_lesions", "lesion")) == 2
    (liver,) = found(shown, "liver_pdff", "liver")
    assert liver["measurements"]["pdff_percent"] == pytest.approx(PDFF_PERCENT, abs=1)
    nodules = found(shown, "lung_nodules", "nodule")
    for nodule, (centre, diameter_mm) in zip(nodules, NODULES.items(), strict=True):
        assert nodule["point_lps"] == pytest.approx(centre, abs=1.5)
        assert nodule["measurements"]["long_axis_mm"] == pytest.approx(diameter_mm, abs=2)
    assert len(found(shown, "perforators", "perforator")) >= 3


def test_the_arch_is_drawn_where_the_x_ray_has_it(shown):
    origins = np.array([*operation().angiogram.origins_lps.values()])
    points = np.array([branch["point_lps"] for branch in found(shown, "tevar", "branch")])
    assert points == pytest.approx(np.tile(origins, (2, 1)), abs=4)
    (fit,) = found(shown, "tevar", "registration")
    true = projected(VIEW.pose.matrix(VIEW.screen), origins)
    assert projected(fit["projection"], origins) == pytest.approx(true, abs=2)


def test_a_users_ct_is_taken_for_a_liver_whatever_its_description(tmp_path):
    write_series(lopsided(upright(12)), tmp_path / "scan", SeriesDescription="Recon 2")
    done, jobs, _ = demo(tmp_path, "--input", "scan")
    assert [(job["pipeline"], job["state"]) for job in jobs] == [("liver_lesions", "refused")]
    assert (done.returncode, "Refused: " in done.stdout) == (3, True)
