"""From image sets to maps: units, echoes and T1 weighting. No network runs here."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dicomnode.sdk import Grid, Refusal, Volume
from pipelines.liver_pdff import units
from pipelines.liver_pdff.echo_fit import fit_complex
from pipelines.liver_pdff.lab.simulation import OTHER_SPECTRA
from pipelines.liver_pdff.lab.vendors import PROTOCOL
from pipelines.liver_pdff.maps import maps_of
from pipelines.liver_pdff.measurements import grade_of
from pipelines.liver_pdff.physics import fat_gain, t1_bias_points
from tests.support.dixon import case_of, patient, sets_of

ALONE, WITH_IMAGES = ("fat_fraction",), ("fat_fraction", "water", "fat")


def changed(sets, name, change, **acquisition):
    old = sets[name]
    return {**sets, name: Volume(change(old.array), old.grid, {**old.acquisition, **acquisition})}


def fold(percent):
    return np.clip(50 - np.abs(percent - 50), 0, 50)


def plain(scan):
    return (scan.body.liver > 0.99) & (scan.body.vessels < 0.01)


@pytest.mark.parametrize("names", [ALONE, WITH_IMAGES])
@pytest.mark.parametrize("factor", [1, 10, 100, 0.01])
@pytest.mark.parametrize("form", [lambda p: p.clip(-100, 200), lambda p: p.clip(0, 100), fold])
@pytest.mark.parametrize("level", [3, 42])
def test_a_map_is_read_as_percent_whatever_its_unit_and_span(data, names, factor, form, level):
    scan = patient(data, level)
    maps = maps_of(case_of(changed(sets_of(scan, *names), ALONE[0], lambda p: form(p) * factor)))
    units.check_folded(maps.volume("fat_fraction"), maps.scale, scan.liver)
    error = (maps.sets["fat_fraction"] - scan.tissue.pdff_percent)[plain(scan)]
    assert abs(error.mean()) < 0.2
    assert maps.folded == (form is fold)


@pytest.mark.parametrize("names", [ALONE, WITH_IMAGES])
@pytest.mark.parametrize(
    ("factor", "unit", "reason"),
    [
        (10, "%", "do not fit that unit"),
        (0.01, "%", "do not fit that unit"),
        (1, "[ppth]", "do not fit that unit"),
        *((factor, "US", "can't be settled") for factor in (2.55, 40.95, 0.5, 5, 20)),
    ],
)
def test_a_unit_that_can_t_be_settled_is_refused(data, names, factor, unit, reason):
    scan = patient(data)
    sets = changed(sets_of(scan, *names), ALONE[0], lambda p: p.clip(0, 100) * factor, Units=unit)

    def read():
        maps = maps_of(case_of(sets))
        units.check_folded(maps.volume("fat_fraction"), maps.scale, scan.liver)

    with pytest.raises(Refusal, match=reason):
        read()


@pytest.mark.parametrize("rate", [30, 700])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("r2star", lambda r: r),
        ("r2star", lambda r: r * 10),
        ("r2star", lambda r: r / 1000),
        ("t2star", lambda r: 1000 / np.maximum(r, 1)),
        ("t2star", lambda r: 10_000 / np.maximum(r, 1)),
    ],
)
def test_r2star_is_read_per_second_even_with_iron(data, rate, name, change):
    scan = patient(data, r2star_per_s=rate)
    sets = changed(sets_of(scan, "fat_fraction", "r2star"), "r2star", change)
    sets[name] = sets.pop("r2star")
    found = maps_of(case_of(sets)).sets["r2star"][plain(scan)]
    assert np.median(found) == pytest.approx(rate, rel=0.1)


def test_an_implausible_r2star_is_not_rescaled_against_its_vendor_s_habit(data):
    sets = sets_of(patient(data), Manufacturer="GE MEDICAL SYSTEMS")
    with pytest.raises(Refusal, match="unit can't be settled"):
        maps_of(case_of(changed(sets, "r2star", lambda r: r * 10)))


def test_philips_images_are_compared_on_one_scale(data):
    sets = sets_of(patient(data), "water", "fat", PhilipsFactor=1.0)
    scaled = changed(sets, "fat", lambda fat: fat * 3, PhilipsFactor=1 / 3)
    expected, found = (maps_of(case_of(s)).sets["fat_fraction"] for s in (sets, scaled))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def echoes(scan, times_ms, field_t, parts, change=lambda signal: signal):
    """The four slices through the middle of the liver, and where they lie in the scan."""
    middle = round(scan.grid.to_index(scan.liver.centroid_lps)[0])
    box = (slice(middle - 2, middle + 2), *(slice(0, n) for n in scan.grid.shape[1:]))
    spectrum = OTHER_SPECTRA["liver, nine peaks"]
    signal = change(scan.echoes(np.random.default_rng(2), times_ms, field_t, spectrum)[box])
    images = {"M": np.abs, "P": lambda s: 1000 * np.angle(s), "R": np.real, "I": np.imag}
    sets = {
        f"echoes/{part}{n}": Volume(
            images[part](signal[..., n]),
            scan.grid.crop(box),
            PROTOCOL
            | {"ImageType": ("ORIGINAL", part), "EchoTime": t, "MagneticFieldStrength": field_t},
        )
        for part in parts
        for n, t in enumerate(times_ms.tolist())
    }
    return sets, box


@pytest.mark.parametrize("level", [3, 14, 42])
@pytest.mark.parametrize(
    ("first", "gap", "count", "field_t", "parts", "change"),
    [
        (1.1, 1.1, 6, 3, "MP", np.asarray),
        (1.2, 2.0, 6, 1.5, "RI", np.conj),
        (1.2, 1.6, 3, 1.5, "RI", np.asarray),
        (1.23, 1.23, 6, 3, "M", np.asarray),
    ],
)
def test_echoes_of_another_spectrum_with_field_and_phase_errors_fit_within_a_point(
    data, level, first, gap, count, field_t, parts, change
):
    scan = patient(data, level)
    sets, box = echoes(scan, first + gap * np.arange(count), field_t, parts, change)
    maps, inside = maps_of(case_of(sets)), plain(scan)[box]
    error = (maps.sets["fat_fraction"] - scan.tissue.pdff_percent[box])[inside]
    assert not maps.not_pdff
    assert abs(error.mean()) < 1
    assert np.percentile(np.abs(error), 99) < 6
    assert maps.sets["r2star"][inside].mean() == pytest.approx(50, abs=7)


@pytest.mark.parametrize(("count", "gap"), [(3, 1.6), (6, 2.0)])
@pytest.mark.parametrize("level", [3, 30])
def test_moderate_iron_does_not_swap_the_fit(data, count, gap, level):
    scan = patient(data, level, r2star_per_s=180)
    sets, box = echoes(scan, 1.2 + gap * np.arange(count), 1.5, "RI")
    error = maps_of(case_of(sets)).sets["fat_fraction"] - scan.tissue.pdff_percent[box]
    assert np.percentile(np.abs(error[plain(scan)[box]]), 99) < 10


@pytest.mark.parametrize(("count", "source"), [(2, "two_point"), (4, "fit")])
def test_too_few_magnitude_echoes_give_no_pdff(data, count, source):
    maps = maps_of(case_of(echoes(patient(data), 1.15 * np.arange(1, count + 1), 3, "M")[0]))
    assert maps.source == source
    assert maps.not_pdff


@pytest.mark.parametrize("parts", ["M", "RI"])
def test_echoes_that_are_all_in_phase_are_refused(data, parts):
    with pytest.raises(Refusal, match="can't be told apart"):
        maps_of(case_of(echoes(patient(data), 2.3 * np.arange(1, 4), 3, parts)[0]))


def test_phase_in_an_unknown_unit_is_left_out(data):
    sets, _ = echoes(patient(data), 1.1 * np.arange(1, 7), 3, "MP")
    case = case_of({n: replace(v, array=v.array / 4) if "P" in n else v for n, v in sets.items()})
    assert "6 magnitude echoes" in maps_of(case).method
    assert "unit of the phase" in case.warnings[0]


def test_echoes_are_fitted_at_the_scanner_s_frequency_and_not_its_nominal_field(data):
    scan = patient(data, 14)
    sets, box = echoes(scan, 1.1 * np.arange(1, 7), 2.89, "M")
    stated = {"MagneticFieldStrength": 3.0, "ImagingFrequency": (123.05, 123.05)}
    sets = {n: replace(v, acquisition={**v.acquisition, **stated}) for n, v in sets.items()}
    error = maps_of(case_of(sets)).sets["fat_fraction"] - scan.tissue.pdff_percent[box]
    assert abs(error[plain(scan)[box]].mean()) < 0.7


@pytest.mark.parametrize("names", [ALONE, WITH_IMAGES])
def test_a_map_clipped_at_50_is_read_where_something_bears_it_out(data, names):
    scan = patient(data)
    sets = changed(sets_of(scan, *names), ALONE[0], lambda p: p.clip(0, 50), Units="%")
    maps = maps_of(case_of(sets))
    units.check_folded(maps.volume("fat_fraction"), maps.scale, scan.liver)
    assert (maps.scale.factor, maps.folded) == (1, True)


def test_a_map_of_the_liver_alone_is_not_rescaled(data):
    scan = patient(data, r2star_per_s=450)
    with pytest.raises(Refusal, match="iron overload"):
        maps_of(case_of(changed(sets_of(scan), "r2star", lambda rate: rate * scan.liver.full())))


def test_a_blank_set_is_refused_unless_it_is_r2star(data):
    sets = sets_of(patient(data))
    with pytest.raises(Refusal, match="fat images are blank"):
        maps_of(case_of(changed(sets, "fat", np.zeros_like)))
    assert "r2star" not in maps_of(case_of(changed(sets, "r2star", np.zeros_like))).sets


@pytest.mark.parametrize(
    ("name", "centre", "radii"),
    [("ismrm2012_12", (81, 68), (42, 33)), ("ismrm2012_13", (182, 62), (16, 14))],
)
def test_real_echoes_show_no_swap_in_the_liver(data, name, centre, radii):
    """The ellipses, in pixels, are model-labelled."""
    stated = json.loads((data / "multi_echo" / name / "acquisition.json").read_text())
    with np.load(data / "multi_echo" / name / "echoes.npz") as file:
        signal = (file["real"] + 1j * file["imag"]).astype(np.complex64).transpose(2, 0, 1, 3)
    times_ms, spacing_mm = np.array(stated["echo_times_ms"]), np.array([8, 1.6, 1.6])
    percent = fit_complex(signal, times_ms, stated["field_T"], spacing_mm).percent
    rows, columns = np.indices(signal.shape[1:3])
    liver = np.hypot((rows - centre[0]) / radii[0], (columns - centre[1]) / radii[1]) < 1
    assert np.median(percent[:, liver]) < 10
    assert (percent[:, liver] > 50).mean() < 0.002


def test_sets_that_lie_elsewhere_are_refused(data):
    sets = sets_of(patient(data), "water", "fat")
    grid = sets["fat"].grid
    sets["fat"] = replace(
        sets["fat"], grid=Grid.regular(grid.shape, grid.origin_lps + 30, grid.steps_lps)
    )
    with pytest.raises(Refusal, match="different places"):
        maps_of(case_of(sets))


def test_t1_bias_follows_the_spoiled_gradient_echo():
    assert fat_gain(0.1, 10, 3) == pytest.approx(1, abs=1e-3)
    assert fat_gain(90, 1, 3) == pytest.approx(809 / 382, rel=0.01)
    assert t1_bias_points(50, 1.5) == pytest.approx(10)


@pytest.mark.parametrize(
    ("percent", "grade"), [(6.34, 0), (6.36, 1), (17.3, 1), (17.4, 2), (22.0, 2), (22.1, 3)]
)
def test_the_grade_follows_the_printed_value(percent, grade):
    assert grade_of(percent, case_of({}).options).value.meaning.startswith(f"Grade {grade}")
