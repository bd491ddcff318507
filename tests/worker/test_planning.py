import dataclasses

import pytest

from dicomnode.config import Route
from dicomnode.sdk import Grid
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.planning import by_study, plan
from tests.support.scans import ids_of, lopsided, series, stacks

CORONAL = [[0, 1, 0], [0, 0, -1], [1, 0, 0]]


def scan(gap_mm, length_mm=160):
    return lopsided(
        Grid.regular(
            (int(length_mm / gap_mm), 10, 24), [0, 0, 0], [[0, 0, gap_mm], [0, 1, 0], [1, 0, 0]]
        )
    )


def study(folder, *each):
    ids = {}
    for number, (volume, tags) in enumerate(each, start=1):
        ids = ids_of(series(folder / str(number), volume, SeriesNumber=number, **ids, **tags)[0])
    return stacks(folder)


def planned(found, name="liver_lesions", **route):
    return plan(found, Route(pipeline=name, **route), declare(name, load_pipeline(name)))


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ((scan(2), {}), (scan(5), {})),
        ((scan(5), {}), (scan(2, 60), {})),
        ((scan(5), {}), (lopsided(Grid.regular((160, 10, 24), [0, 0, 0], CORONAL)), {})),
        ((scan(5), {"SeriesDescription": "Abd_PV"}), (scan(2), {"SeriesDescription": "arterial"})),
        (
            (scan(5), {"SeriesDescription": "arterial"}),
            (scan(2), {"SeriesDescription": "Liver non-contrast"}),
        ),
        ((scan(5), {"ConvolutionKernel": "B30f"}), (scan(2), {"ConvolutionKernel": "B70f"})),
        ((scan(5), {}), (scan(2), {"ImageType": ["DERIVED", "SECONDARY", "MIP"]})),
    ],
)
def test_one_job_takes_the_best_series(tmp_path, better, worse):
    found = study(tmp_path, better, worse)
    result = planned(found)
    assert (result.taken, result.job.refusal) == ((found[0],), None)
    assert "Taken" not in result.verdicts[found[1]]


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "MIP"),
        ({"SeriesDescription": "Liver_MIP 10/3"}, "MIP"),
        ({"SeriesDescription": "Iodine(Water)"}, "iodine"),
        ({"RescaleType": "MG/ML"}, "iodine"),
        ({"Modality": "MR"}, "CT is needed"),
        ({"SliceThickness": 15}, "10 mm or thinner"),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]}, None),
        ({"SeriesDescription": "Liver Iodine 350 Omnipaque"}, None),
    ],
)
def test_what_the_liver_pipeline_refuses_by_the_header(tmp_path, tags, reason):
    refusal = planned(study(tmp_path, (scan(5), tags))).job.refusal
    assert reason in refusal if reason else refusal is None


def test_several_volumes_in_a_series_are_refused_unless_the_input_chooses(tmp_path):
    first = series(tmp_path / "a", scan(5), AcquisitionNumber=1)[0]
    series(tmp_path / "b", scan(5), AcquisitionNumber=2, **ids_of(first, "SeriesInstanceUID"))
    assert "2 volumes" in planned(stacks(tmp_path), "bright").job.refusal
    assert planned(stacks(tmp_path)).taken[0].get("AcquisitionNumber") == 2


def test_the_route_picks_the_trigger_and_inputs_gather_the_rest(tmp_path):
    before, after = study(
        tmp_path, *((scan(5), {"SeriesDescription": text}) for text in ("before", "after"))
    )
    assert planned([before, after], "pair", match={"SeriesNumber": 2}).taken == (after, before)
    assert planned([after], "pair").incomplete
    assert planned([before, after], "pair", match={"SeriesNumber": 7}).job is None


def test_two_patients_under_one_study_uid_never_share_a_job(tmp_path):
    for name in ("before", "after"):
        series(tmp_path / name, StudyInstanceUID="1.2.3", PatientID=name, SeriesDescription=name)
    assert all(planned(found, "pair").job.refusal for found in by_study(stacks(tmp_path)))


def test_identity_is_the_frames_options_and_versions(tmp_path):
    paths = series(tmp_path / "a")
    declared = declare("bright", load_pipeline("bright"))

    def identity(*files, declared=declared, **options):
        return plan(
            stacks(*files), Route(pipeline="bright", options=options), declared
        ).job.identity

    first = identity(*paths)
    others = {
        identity(*paths[:-1]),
        identity(*paths, above=1),
        identity(*paths, declared=dataclasses.replace(declared, models={"m": "2"})),
    }
    assert len(others | {first}) == 4
    assert identity((tmp_path / "a").rename(tmp_path / "b"), above=300) == first
