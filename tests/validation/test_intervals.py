import numpy as np
import pytest

from dicomnode.validation.figures import figures_of
from dicomnode.validation.scores import Pair, Score, Share


def figures(**sides):
    return {figure.name: figure for figure in figures_of(sides)}


def paired(*errors):
    pairs = [Pair("", 10, e and 10 + e, "measured" if e else "missed") for e in errors]
    return Score(pairs={"size": pairs})


def ends(entry):
    return entry.estimate.value, entry.estimate.low, entry.estimate.high


def test_a_rate_has_wilson_s_interval_unless_its_cases_differ():
    alike, unlike = (
        figures(a=[Score({("x", "found"): Share(hits, 10, "rate")}) for hits in cases])["found"]
        for cases in ([8] * 5, [10, 10, 10, 10, 0])
    )
    assert ends(alike.entries["a"]) == pytest.approx((0.8, 0.6696, 0.8876), abs=1e-4)
    assert ends(unlike.entries["a"]) == pytest.approx((0.8, 0.4, 1.0))


def test_no_false_finding_in_a_few_scans_leaves_room_for_some():
    found = figures(a=[Score({("x", "false"): Share(0, 1, "count")})] * 4)["false"]
    assert ends(found.entries["a"]) == pytest.approx((0, 0, -np.log(0.025) / 4))


def test_agreement_is_as_bland_and_altman_give_it():
    errors = np.random.default_rng(0).normal(2, 3, 200)
    found, sd = figures(a=[paired(e) for e in errors]), errors.std(ddof=1)
    for name, sign, spread in (
        ("bias", 0, 1), ("lower limit of agreement", -1, 3), ("upper limit of agreement", 1, 3),
    ):  # fmt: skip
        value, low, high = ends(found[name].entries["a"])
        assert value == pytest.approx(errors.mean() + sign * 1.96 * sd)
        assert high - low == pytest.approx(2 * 1.97 * sd * (spread / 200) ** 0.5, rel=0.15)
    assert figures(a=[paired(e) for e in errors]) == found


def test_a_difference_is_paired_and_missing_a_hard_finding_is_no_gain():
    errors = np.arange(1.0, 9)
    found = figures(
        a=[paired(e, 50) for e in errors], b=[paired(e + 0.5 + e / 100, None) for e in errors]
    )
    value, low, high = ends(found["mean absolute error"].difference)
    assert 0.5 < low < value == pytest.approx(0.545)
    assert high < 0.6
    assert found["measured"].difference.estimate.value == -0.5
