"""Which jobs X-rays make, and which CT each gets."""

import tomllib

import pytest
from site_pipelines import Overlay

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.rules import Rule
from dicomnode.worker.discovery import declare
from dicomnode.worker.planning import by_study, plans
from dicomnode.worker.priors import Offer, with_prior
from dicomnode.worker.requests import jobs_for
from tests.conftest import ROOT
from tests.support.scans import edit, series, stacks, xray

OVERLAY = declare("overlay", Overlay)
RUN = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3"}


def planned(*paths, **route):
    route = Route(pipeline="overlay", **route)
    return [one for study in by_study(stacks(*paths)) for one in plans(study, route, OVERLAY)]


def job_for(folder, came_first=None, **tags):
    """That of an X-ray of 1 March 2024 at noon, with the CTs in a folder on offer."""
    offers = [Offer(study, came_first) for study in by_study(stacks(folder))]
    when = {"StudyDate": "20240301", "StudyTime": "120000"}
    (plan,) = planned(xray(folder / "xa.dcm", **when | tags))
    return with_prior(plan, offers).job


def test_each_x_ray_is_a_job_that_no_other_of_its_series_changes(tmp_path):
    (alone,) = planned(xray(tmp_path / "1.dcm", **RUN))
    xray(tmp_path / "2.dcm", 3, InstanceNumber=2, **RUN)
    xray(tmp_path / "3.dcm", InstanceNumber=3, ImageType=["DERIVED", "PRIMARY", "SUB"], **RUN)
    cut = xray(tmp_path / "4.dcm", InstanceNumber=4, **RUN)
    cut.write_bytes(cut.read_bytes()[:-100])
    first, run, subtracted, damaged = found = planned(tmp_path)
    assert (first.job.identity, first.lineage) == (alone.job.identity, alone.lineage)
    assert len({key for plan in found for key in plan.lineage}) == 4
    assert run.job.inputs["xray"][0].frames == (1, 2, 3)
    assert all(plan.is_whole and plan.job.output.refusal_picture for plan in found)
    assert "It is subtracted" in subtracted.job.refusal
    assert "is cut short" in damaged.job.refusal
    assert [bool(plan.lacks) for plan in found] == [True, True, False, False]


def test_a_ct_is_a_job_by_itself_beside_the_x_rays_of_its_study(tmp_path):
    series(tmp_path / "ct", StudyInstanceUID="1.2")
    series(tmp_path / "mr", StudyInstanceUID="1.2", Modality="MR", SeriesNumber=2)
    xray(tmp_path / "xa.dcm", **RUN)
    later, own = planned(tmp_path)
    assert (list(later.job.inputs), list(own.job.inputs)) == (["xray"], ["ct"])
    assert (own.job.refusal, own.is_whole, own.lacks) == (None, False, None)
    (only,) = planned(tmp_path, match={"Modality": "XA"})
    assert only.job.identity == later.job.identity
    (wrong,) = planned(tmp_path / "mr")
    assert "The series is MR" in wrong.job.refusal


def test_the_newest_ct_that_suits_is_the_prior(tmp_path):
    for number, day in enumerate(["", "20230601", "20240110", "20240302"], start=1):
        series(tmp_path / str(number), StudyDate=day, SeriesNumber=number)
    series(tmp_path / "thick", StudyDate="20240220", SliceThickness=5)
    job = job_for(tmp_path)
    assert (job.refusal, job.warnings, str(job.prior.date)) == (None, (), "2024-01-10")
    assert {source.path.parent.name for source in job.inputs["ct"]} == {"3"}
    assert "is later than this study" in job.prior.note
    assert "5 mm thick" in job.prior.note


@pytest.mark.parametrize(
    ("tags", "came_first", "why_not"),
    [
        ({"StudyDate": "20230302"}, False, None),
        ({"StudyDate": "20230301"}, True, "366 days older"),
        ({"StudyDate": "20240302"}, True, "is later"),
        ({}, True, None),
        ({}, False, "arrived after"),
        ({"StudyDate": "20240301", "StudyTime": "1300"}, True, None),
        ({"StudyDate": "20240301", "StudyTime": "1300"}, None, "is later"),
        ({"StudyDate": "20240301", "StudyTime": "0900"}, False, None),
        ({"StudyDate": "20240301"}, False, "arrived after"),
        ({"PatientID": "OTHER"}, True, "differs in PatientID."),
        ({"IssuerOfPatientID": "ELSEWHERE"}, True, "differs in IssuerOfPatientID."),
        ({"PatientBirthDate": "19500101"}, True, "differs in PatientBirthDate."),
    ],
)
def test_a_prior_is_earlier_and_the_same_patient_s(tmp_path, tags, came_first, why_not):
    series(tmp_path, **tags)
    job = job_for(tmp_path, came_first)
    assert ("ct" in job.inputs, job.refusal is None) == (not why_not, not why_not)
    assert (why_not or "The prior is") in job.prior.note


def test_an_empty_patient_id_matches_nobody(tmp_path):
    series(tmp_path, PatientID="")
    assert "has no patient ID" in job_for(tmp_path, True, PatientID="").refusal


def test_a_ct_with_a_hole_is_no_prior(tmp_path):
    series(tmp_path)[5].unlink()
    job = job_for(tmp_path, True)
    assert "No suitable CT" in job.refusal
    assert "Slices are missing" in job.prior.note


@pytest.mark.parametrize(
    ("tags", "warning"),
    [
        ({"StudyDate": ""}, "age is unknown"),
        ({"StudyDate": "20000101"}, "days older"),
        ({"StudyDate": "20250101"}, "is later"),
        ({"StudyDate": "20240201", "PatientName": "Other^Name"}, "another name"),
    ],
)
def test_run_pairs_each_x_ray_with_the_ct_that_it_is_given(tmp_path, tags, warning):
    files = series(ct := tmp_path / "ct", **tags)
    images = [xray(tmp_path / f"{n}.dcm", StudyDate="20240301", **RUN) for n in (1, 2)]
    for paths in ([ct, *images], [*images, ct]):
        jobs = jobs_for(paths, OVERLAY, {}, tmp_path)
        assert [(list(job.inputs), job.refusal) for job in jobs] == [(["xray", "ct"], None)] * 2
        assert all(warning in job.warnings[0] for job in jobs)
    edit(files, PatientBirthDate="19500101")
    (job,) = jobs_for([ct, images[0]], OVERLAY, {}, tmp_path)
    assert job.refusal
    assert "differs in PatientBirthDate" in job.prior.note


def test_a_prior_is_never_the_first_input():
    class Backwards(Overlay):
        inputs = dict(reversed(Overlay.inputs.items()))

    with pytest.raises(UsageError, match="not its first"):
        declare("backwards", Backwards)


@pytest.mark.parametrize(
    ("modality", "keyword", "taken", "left"),
    [
        (
            "CT",
            "SeriesDescription",
            ["CTA Chest 1.0", "Thorax Angio", "Aorta thoracoabdominal", "CTA chest abdomen"],
            ["Chest 1.0", "CTA head", "Abdominal aorta", "CTA chest PE", "Thorax pulmonary angio"],
        ),
        ("XA", "SeriesDescription", ["Aortic arch", "TEVAR", "Arch LAO"], ["Archive", "Abd aorta"]),
        ("RF", "ProtocolName", ["Thorax 7.5 fps"], ["Left coronary", "Research"]),
    ],
)
def test_the_shipped_routes_for_tevar(modality, keyword, taken, left):
    routes = tomllib.loads((ROOT / "ae_config.toml").read_text())["routes"]
    rules = [Rule.parse(route["match"]) for route in routes if route["pipeline"] == "tevar"]
    headers = {text: {"Modality": modality, keyword: text} for text in (*taken, *left)}
    assert [t for t, tags in headers.items() if any(r.holds(tags.get) for r in rules)] == taken
