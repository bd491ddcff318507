"""Which series are which Dixon image set, and which sets are one acquisition. Headers alone."""

import itertools

import numpy as np
import pytest

from dicomnode.config import Route, load_config
from dicomnode.errors import UsageError
from dicomnode.imaging.volumes import load_volume
from dicomnode.results.study import item_of
from dicomnode.sdk import Grid, Volume
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.planning import plans
from dicomnode.worker.requests import jobs_for
from dicomnode.workflow.routing import Router
from pipelines.liver_pdff.lab.vendors import FORMS, new_acquisition, write_echoes, write_sets
from pipelines.liver_pdff.outline import SETS
from tests.support.scans import edit, series, stacks, upright

GRID = upright(6)
BLANK = Volume(np.ones(GRID.shape, np.float32), GRID)
STUDY = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}


@pytest.fixture(scope="module")
def pdff():
    return declare("liver_pdff", load_pipeline("liver_pdff"))


def send(folder, vendor="siemens", names=SETS, grid=GRID, **tags):
    write_sets(dict.fromkeys(names, Volume(BLANK.array, grid)), vendor, folder, **STUDY, **tags)


def planned(folder, pdff, **route):
    return plans(stacks(folder), Route(pipeline="liver_pdff", **route), pdff)


def folders(plan):
    """For each input, the two folders that its files lie in."""
    return {name: some[0].path.parts[-3:-1] for name, some in plan.job.inputs.items()}


@pytest.mark.parametrize("vendor", FORMS)
def test_each_vendor_s_six_sets_are_one_job(tmp_path, pdff, vendor):
    send(tmp_path / "a", vendor)
    (plan,) = planned(tmp_path, pdff)
    assert (plan.gathering, plan.job.refusal, plan.job.warnings) == (False, None, ())
    assert next(iter(plan.job.inputs)) == "fat_fraction"
    if FORMS[vendor].enhanced:
        first_frames = {name: some[0].frames[0] for name, some in plan.job.inputs.items()}
        assert first_frames == {name: 1 + 6 * number for number, name in enumerate(SETS)}
    else:
        assert folders(plan) == {name: ("a", name) for name in SETS}


@pytest.mark.parametrize("vendor", ["ge", "siemens"])
@pytest.mark.parametrize(
    "lost", [{"ImageType": ["DERIVED", "PRIMARY"]}, {"SeriesDescription": ...}]
)
def test_either_the_image_type_or_the_description_is_enough(tmp_path, pdff, vendor, lost):
    send(tmp_path / "a", vendor)
    edit(tmp_path.rglob("*.dcm"), **lost)
    assert folders(*planned(tmp_path, pdff)) == {name: ("a", name) for name in SETS}


def test_a_job_gathers_until_the_last_set_whichever_that_is(tmp_path, pdff):
    send(tmp_path)
    found = dict(zip(SETS, stacks(tmp_path), strict=True))
    route = Route(pipeline="liver_pdff")
    for order in list(itertools.permutations(SETS))[::97]:
        steps = [
            plans([found[name] for name in SETS if name in order[:count]], route, pdff)
            for count in range(1, 7)
        ]
        assert [plan.gathering for (plan,) in steps] == [True] * 5 + [False]
        assert all(set(a.lineage) & set(b.lineage) for (a,), (b,) in itertools.pairwise(steps))


def test_a_route_may_wait_for_fewer_sets(tmp_path, pdff):
    send(tmp_path, names=["water", "fat_fraction"])
    assert not planned(tmp_path, pdff, wait_for=["fat_fraction"])[0].gathering
    assert planned(tmp_path, pdff, wait_for=["fat_fraction", "r2star"])[0].gathering


@pytest.mark.parametrize("vendor", ["ge", "philips", "philips_enhanced"])
@pytest.mark.parametrize(
    "second",
    [
        {"AcquisitionTime": "101630"},
        {},
        {"grid": Grid.regular(GRID.shape, GRID.origin_lps + 0.7, GRID.steps_lps)},
    ],
    ids=["later", "same-clock", "moved"],
)
def test_two_acquisitions_are_two_jobs(tmp_path, pdff, vendor, second):
    send(tmp_path / "a" / "x", vendor)
    send(tmp_path / "b" / "x", vendor, SeriesNumber=20, **second)
    first, other = planned(tmp_path, pdff)
    for plan, name in ((first, "a"), (other, "b")):
        assert len(plan.job.inputs) == 6
        paths = [source.path for some in plan.job.inputs.values() for source in some]
        assert all(path.is_relative_to(tmp_path / name) for path in paths)
    assert not set(first.lineage) & set(other.lineage)


def test_a_set_never_fills_the_gap_in_another_acquisition(tmp_path, pdff):
    send(tmp_path / "a", names=["water", "fat_fraction"])
    send(tmp_path / "b", names=["fat", "r2star"], SeriesNumber=20, AcquisitionTime="101600")
    (plan,) = planned(tmp_path, pdff)
    assert set(plan.job.inputs) == {"water", "fat_fraction"}


def test_sets_that_nothing_tells_apart_are_not_paired(tmp_path, pdff):
    for number, name in enumerate(["water", "water", "fat", "fat"]):
        send(tmp_path / str(number), names=[name], SeriesNumber=10 * number, AcquisitionTime="")
    (plan,) = planned(tmp_path, pdff)
    assert list(plan.job.inputs) == ["water"]


def test_a_set_made_twice_and_unknown_maps_cost_the_job_nothing(tmp_path, pdff):
    send(tmp_path / "a")
    send(tmp_path / "again", names=["fat"], SeriesNumber=30)
    for number in (40, 41):
        series(
            tmp_path / str(number),
            BLANK,
            **new_acquisition(**STUDY, EchoTime=1, SeriesNumber=number),
        )
    assert folders(*planned(tmp_path, pdff)) == {name: ("a", name) for name in SETS}


@pytest.mark.parametrize("other", [{"AcquisitionTime": "104500"}, {"FlipAngle": 12}])
def test_two_lone_sets_of_different_acquisitions_are_not_paired(tmp_path, pdff, other):
    send(tmp_path, names=["water"])
    send(tmp_path, names=["fat"], **other)
    assert list(planned(tmp_path, pdff)[0].job.inputs) == ["water"]
    with pytest.raises(UsageError, match="one acquisition"):
        jobs_for([f"{name}={tmp_path / name}" for name in ("water", "fat")], pdff, {}, tmp_path)


@pytest.mark.parametrize(
    ("tags", "taken"),
    [
        ({"ScanOptions": ["PFP", "FS"]}, False),
        ({"ScanningSequence": "SE"}, False),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "T2_STAR", "NONE"]}, True),
        ({"SeriesDescription": "Liver_PDFF"}, True),
    ],
)
def test_which_echoes_are_fitted_when_each_is_a_series(tmp_path, pdff, tags, taken):
    for echo in (1, 2, 3):
        series(tmp_path / str(echo), BLANK, **new_acquisition(**STUDY, EchoTime=echo, **tags))
    (plan,) = planned(tmp_path, pdff)
    assert (list(plan.job.inputs) == ["echoes/1", "echoes/2", "echoes/3"]) == taken
    assert bool(plan.job.refusal) != taken


def test_sets_stamped_with_their_own_times_stay_together(tmp_path, pdff):
    send(tmp_path)
    for minute, name in enumerate(SETS):
        edit((tmp_path / name).iterdir(), AcquisitionTime=f"102{minute}00")
    assert len(planned(tmp_path, pdff)[0].job.inputs) == 6


def test_a_map_outranks_two_point_dixon_and_of_those_the_first_is_taken(tmp_path, pdff):
    for number in (1, 2):
        send(tmp_path / f"t1_{number}", names=SETS[:4], SeriesNumber=10 * number, FlipAngle=10)
    assert folders(*planned(tmp_path, pdff))["water"] == ("t1_1", "water")
    send(tmp_path / "quant", SeriesNumber=50)
    (plan,) = planned(tmp_path, pdff)
    assert {folder for folder, _ in folders(plan).values()} == {"quant"}
    assert list(plan.verdicts.values()).count("Another acquisition ranks higher.") == 8


def test_a_site_names_the_sets_of_an_unknown_scanner(tmp_path, pdff):
    send(tmp_path / "a", "united_imaging")
    for number, name in enumerate(SETS):
        edit((tmp_path / "a" / name).iterdir(), SeriesDescription=f"FACT {number}")
    assert "`inputs`" in planned(tmp_path, pdff)[0].job.refusal
    inputs = {name: {"SeriesDescription": f"fact {n}"} for n, name in enumerate(SETS)}
    assert folders(*planned(tmp_path, pdff, inputs=inputs)) == {n: ("a", n) for n in SETS}
    (job,) = jobs_for([f"{n}={tmp_path / 'a' / n}" for n in SETS], pdff, {}, tmp_path)
    assert {n: some[0].path.parent.name for n, some in job.inputs.items()} == {n: n for n in SETS}
    with pytest.raises(UsageError, match="that image set and no other"):
        jobs_for([f"water={tmp_path / 'a'}"], pdff, {}, tmp_path)


@pytest.mark.parametrize("description", ["Liver PDFF", "gre_R2star", "dual in_opp"])
def test_echoes_are_not_taken_for_what_their_protocol_is_called(tmp_path, pdff, description):
    write_echoes(np.ones((*GRID.shape, 3), complex), GRID, np.arange(1.0, 4), "MP", tmp_path)
    edit(tmp_path.rglob("*.dcm"), SeriesDescription=description)
    (plan,) = planned(tmp_path, pdff)
    assert list(plan.job.inputs) == [f"echoes/{n}" for n in range(1, 7)]


def test_a_scanner_s_map_makes_echoes_and_other_maps_needless(tmp_path, pdff):
    echoes = np.ones((*GRID.shape, 3), complex)
    write_echoes(echoes, GRID, np.arange(1.0, 4), "M", tmp_path / "e", **STUDY)
    other = new_acquisition(**STUDY, EchoTime=1, SeriesDescription="vibe_q-dixon_tra_bh_WF")
    series(tmp_path / "water_fraction", BLANK, **other)
    assert len(planned(tmp_path, pdff)[0].job.inputs) == 3
    send(tmp_path / "a", SeriesNumber=9)
    assert set(planned(tmp_path, pdff)[0].job.inputs) == set(SETS)


@pytest.mark.parametrize("lost", ["0002.dcm", "0005.dcm"])
def test_a_set_with_a_slice_missing_is_awaited_and_not_used(tmp_path, pdff, lost):
    send(tmp_path)
    (tmp_path / "r2star" / lost).unlink()
    (plan,) = planned(tmp_path, pdff)
    assert plan.gathering
    assert set(plan.job.inputs) == set(SETS) - {"r2star"}
    assert "could not be used" in plan.job.warnings[0]


def test_ge_s_private_tag_parts_real_from_imaginary(tmp_path):
    tags = new_acquisition(Manufacturer="GE MEDICAL SYSTEMS", SeriesInstanceUID="1.5", EchoTime=2)
    for kind in (2, 3):
        paths = series(tmp_path / str(kind), BLANK, **tags)
        edit(paths, lambda image, _, kind=kind: image.add_new(0x0043102F, "SS", kind))
    parts = [load_volume(stack).acquisition["ComplexImageComponent"] for stack in stacks(tmp_path)]
    assert sorted(parts) == ["IMAGINARY", "REAL"]


def test_a_real_world_mapping_applies_to_stored_values(tmp_path):
    unit = item_of(CodeValue="%", CodingSchemeDesignator="UCUM", CodeMeaning="percent")
    mapping = item_of(
        RealWorldValueSlope=0.1, RealWorldValueIntercept=-5.0, MeasurementUnitsCodeSequence=[unit]
    )
    tags = new_acquisition(RescaleSlope=2, RescaleIntercept=20)
    paths = series(tmp_path, Volume(BLANK.array * 420, GRID), **tags)
    edit(paths, RealWorldValueMappingSequence=[mapping])
    mapped = load_volume(*stacks(tmp_path), "mapped")
    assert (mapped.array[0, 0, 0], mapped.acquisition["Units"]) == (pytest.approx(15), "%")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('inputs = { pdff = { SeriesDescription = "*" } }', "inputs: .* no image set 'pdff'"),
        ('wait_for = ["ff"]', "wait_for: .* no image set 'ff'"),
        ("options = { grade_1_percent = 20 }", "grade_2_percent above grade_1_percent"),
    ],
)
def test_a_wrong_route_is_named(tmp_path, line, error):
    file = tmp_path / "ae_config.toml"
    file.write_text(f'[[routes]]\npipeline = "liver_pdff"\n{line}\n')
    with pytest.raises(UsageError, match=error):
        Router(load_config(file).routes, file)
