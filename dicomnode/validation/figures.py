"""The figures over all cases: for each model, and for their difference on the same cases."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.validation import intervals
from dicomnode.validation.intervals import Estimate, estimate
from dicomnode.validation.scores import Pair, Score, Share

Scores = Mapping[str, Sequence[Score]]
"""For each model, a score for each case."""
_MEANS = (("bias", np.positive, -np.inf), ("mean absolute error", np.abs, 0))
METHOD = (
    "Bias is the mean of the pipeline's value less the reference, and the limits of agreement lie "
    "1.96 standard deviations from it. They describe only what was measured: read them beside the "
    "rate 'measured', in which whatever was refused, missed, withheld or ambiguous counts against "
    "the pipeline.",
)
OF_TWO = (
    "A difference is the second model's figure less the first's, on the cases and findings for "
    "which both have one.",
)


@dataclass(frozen=True)
class Entry:
    """A figure for one model."""

    estimate: Estimate | None
    counts: str
    """What it rests on, in words."""


@dataclass(frozen=True)
class Figure:
    """One line of the report."""

    subject: str
    name: str
    entries: Mapping[str, Entry]
    difference: Entry | None = None


def figures_of(scores: Scores) -> list[Figure]:
    """Every figure that any case adds to."""
    every = [score for some in scores.values() for score in some]
    shared = {key: s.form for score in every for key, s in score.shares.items() if s.of}
    order = list(dict.fromkeys(subject for subject, _ in shared))
    figures = []
    for key in sorted(shared, key=lambda key: (order.index(key[0]), shared[key] != "dice")):
        none = Share(0, 0, shared[key])
        shares = {side: [s.shares.get(key, none) for s in some] for side, some in scores.items()}
        figures.append(_of_shares(*key, shares))
    for subject in subjects_of(scores):
        pairs = {side: [s.pairs.get(subject, []) for s in some] for side, some in scores.items()}
        figures += [_measured(subject, pairs), *_agreement(subject, pairs)]
    return figures


def subjects_of(scores: Scores) -> list[str]:
    """What has pairs of values."""
    return sorted({k for some in scores.values() for s in some for k, v in s.pairs.items() if v})


def _of_shares(subject: str, name: str, shares: Mapping[str, Sequence[Share]]) -> Figure:
    entries = {side: _entry(some) for side, some in shares.items()}
    rows = [[(s.total, s.of) for s in some] for some in shares.values()]
    is_bounded = next(iter(shares.values()))[0].form != "count"
    return Figure(subject, name, entries, _difference(rows, 1 if is_bounded else np.inf))


def _entry(shares: Sequence[Share]) -> Entry:
    rows = [(share.total, share.of) for share in shares if share.of]
    if not rows:
        return Entry(None, "no case")
    total, of = round(sum(row[0] for row in rows)), sum(row[1] for row in rows)
    form = shares[0].form
    if form == "dice":
        return Entry(estimate(np.divide, rows, within=(0, 1)), _counted(of, "case"))
    if form == "rate":
        return Entry(estimate(np.divide, rows, intervals.wilson(total, of)), f"{total} of {of}")
    usual = intervals.poisson(total, of)
    return Entry(estimate(np.divide, rows, usual), f"{total} in {_counted(of, 'scan')}")


def _difference(sides: Sequence[Sequence[tuple[float, int]]], most: float = np.inf) -> Entry | None:
    if len(sides) != 2:
        return None
    rows = [(*first, *second) for first, second in zip(*sides, strict=True) if first[1] * second[1]]
    if not rows:
        return Entry(None, "no case")
    change = estimate(lambda a, n, b, m: b / m - a / n, rows, within=(-most, most))
    return Entry(change, _counted(len(rows), "case"))


def _measured(subject: str, pairs: Mapping[str, Sequence[Sequence[Pair]]]) -> Figure:
    shares = {
        side: [Share(len(_errors(own)), len(own), "rate") for own in cases]
        for side, cases in pairs.items()
    }
    figure, entries = _of_shares(subject, "measured", shares), {}
    for side, entry in figure.entries.items():
        fates = Counter(pair.fate for own in pairs[side] for pair in own if pair.found is None)
        lost = "".join(f"; {count} {fate}" for fate, count in sorted(fates.items()))
        entries[side] = Entry(entry.estimate, entry.counts + lost)
    return Figure(subject, figure.name, entries, figure.difference)


def _agreement(subject: str, pairs: Mapping[str, Sequence[Sequence[Pair]]]) -> Iterator[Figure]:
    errors = {s: [e for own in cases if (e := _errors(own))] for s, cases in pairs.items()}
    if not any(errors.values()):
        return
    # A model must not gain by missing what is hard to measure.
    common = [
        [alike for alike in zip(*own, strict=True) if len(_errors(alike)) == len(alike)]
        for own in zip(*pairs.values(), strict=True)
    ]
    both = [[_errors([alike[n] for alike in own]) for own in common] for n in range(len(pairs))]
    for name, size, least in _MEANS:
        entries = {}
        for side, cases in errors.items():
            rows = [(size(own).sum(), len(own)) for own in cases]
            mean = estimate(np.divide, rows, within=(least, np.inf)) if rows else None
            entries[side] = Entry(mean, _pairs_in(cases))
        sums = [[(size(own).sum(), len(own)) for own in cases] for cases in both]
        yield Figure(subject, name, entries, _difference(sums))
    for name, sign in (("lower limit of agreement", -1), ("upper limit of agreement", 1)):
        limits = {side: _limit(cases, sign) for side, cases in errors.items()}
        if any(limit.estimate for limit in limits.values()):
            yield Figure(subject, name, limits)


def _limit(errors: Sequence[Sequence[float]], sign: int) -> Entry:
    is_enough = sum(map(len, errors)) >= intervals.LEAST_CASES
    limit = intervals.limit_of_agreement(errors, sign) if is_enough else None
    return Entry(limit, _pairs_in(errors))


def _errors(pairs: Sequence[Pair]) -> list[float]:
    return [pair.found - pair.reference for pair in pairs if pair.found is not None]


def _pairs_in(errors: Sequence[Sequence[float]]) -> str:
    return f"{_counted(sum(map(len, errors)), 'pair')} in {_counted(len(errors), 'case')}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
