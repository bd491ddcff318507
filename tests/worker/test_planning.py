import dataclasses

import pytest

from dicomnode.config import Route
from dicomnode.sdk import Grid
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.models import Label
from dicomnode.worker.planning import by_study, plans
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
    return plans(found, Route(pipeline=name, **route), declare(name, load_pipeline(name)))[0]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ((scan(2), {}), (scan(5), {})),
        ((scan(5), {}), (scan(2, 60), {})),
        *(
            ((scan(5), {"SeriesDescription": better}), (scan(2), {"SeriesDescription": worse}))
            for better, worse in [
                ("ABD PEL W", "CHEST W"),
                ("Thorax/Abdomen", "Thorax"),
                ("Abd C+", "Abd C-"),
                ("Abd avec IV", "Abd sans IV"),
                ("Abd venös", "Abd arteriell"),
                ("PORTAL VENOUS PRE TACE", "ARTERIAL"),
                ("Abdomen 5.0", "Delay 5 min"),
            ]
        ),
        ((scan(5), {"ConvolutionKernel": "FC08"}), (scan(2), {"ConvolutionKernel": "FC52"})),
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
        ({"SeriesDescription": "AbdMIP"}, "MIP"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIN IP"]}, "MIP"),
        ({"SeriesDescription": "IodineMap"}, "iodine"),
        ({"SeriesDescription": "Liver iodine"}, "iodine"),
        ({"SeriesDescription": "Abdomen mit Jod"}, None),
        ({"SeriesDescription": "Portal 70keV Iodine contrast"}, None),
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
        (one,) = plans(stacks(*files), Route(pipeline="bright", options=options), declared)
        return one.job.identity

    first = identity(*paths)
    model = Label(version="2", evidence="real", inputs=(), outputs=())
    others = {
        identity(*paths[:-1]),
        identity(*paths, above=1),
        identity(*paths, declared=dataclasses.replace(declared, version="2")),
        identity(*paths, declared=dataclasses.replace(declared, labels={"m": model})),
    }
    assert len(others | {first}) == 5
    assert identity((tmp_path / "a").rename(tmp_path / "b"), above=300) == first


def test_a_better_series_with_a_hole_is_waited_for_and_named(tmp_path):
    study(tmp_path, (scan(5), {}), (scan(2), {}))
    (tmp_path / "2" / "0030.dcm").unlink()
    result = planned(stacks(tmp_path))
    assert (result.incomplete, result.job.refusal) == (True, None)
    assert result.job.warnings == (
        "Series 1 (32 images) was used, because slices of Series 2 (79 images) are missing.",
    )


def test_the_first_input_is_waited_for_too(tmp_path):
    assert planned(study(tmp_path, (scan(5), {"SeriesDescription": "before"})), "pair").incomplete


def test_a_damaged_series_that_is_passed_over_is_named(tmp_path):
    study(tmp_path, (scan(5), {}), (scan(2), {}))
    path = tmp_path / "2" / "0030.dcm"
    path.write_bytes(path.read_bytes()[:-100])
    assert "0030.dcm is cut short" in planned(stacks(tmp_path)).job.warnings[0]
