"""95 % confidence intervals. The findings of one scan are alike, so whole cases are resampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from dicomnode.sdk import Array

LEAST_CASES, _RESAMPLES, _Z = 3, 2000, 1.96
METHOD = (
    f"Intervals are 95 % confidence intervals. Each spans both a seeded bootstrap by case "
    f"({_RESAMPLES} resamples) and the usual interval: Wilson's for a rate, Poisson's for false "
    "findings, the exact one for a limit of agreement, and otherwise Student's. A mean of fewer "
    f"than {LEAST_CASES} cases has none.",
)
Span = tuple[float, float]
Statistic = Callable[..., Array]
"""A figure, from the sum over cases of each column."""


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval."""

    value: float
    low: float | None = None
    high: float | None = None


def estimate(
    statistic: Statistic,
    cases: Sequence[Sequence[float]],
    usual: Span | None = None,
    within: Span = (-np.inf, np.inf),
) -> Estimate:
    """`cases` have a row each. Without a `usual` interval, Student's stands in."""
    table = np.array(cases, float)
    value, count, ends = float(statistic(*table.sum(axis=0))), len(table), [*(usual or ())]
    if count >= LEAST_CASES:
        drawn = stats.bootstrap(
            (np.arange(count),),
            lambda chosen, axis: statistic(*np.moveaxis(table[chosen].sum(axis=-2), -1, 0)),
            n_resamples=_RESAMPLES,
            batch=200,
            method="percentile",
            rng=0,
        )
        # With few cases a bootstrap alone is too narrow; where they are all equal it says nothing.
        reach = stats.t.ppf(0.975, count - 1) * drawn.standard_error * (count / (count - 1)) ** 0.5
        if reach > 1e-9:
            ends += [*drawn.confidence_interval, *(() if usual else (value - reach, value + reach))]
    if not ends:
        return Estimate(value)
    return Estimate(value, *np.clip([min(ends), max(ends)], *within).tolist())


def wilson(hits: int, of: int) -> Span:
    """For a rate."""
    low, high = stats.binomtest(hits, of).proportion_ci(method="wilson")
    return low, high


def poisson(events: int, scans: int) -> Span:
    """For events a scan."""
    low, high = np.nan_to_num(stats.gamma.ppf([0.025, 0.975], [events, events + 1])) / scans
    return low, high


def limit_of_agreement(differences: Sequence[Sequence[float]], side: int) -> Estimate:
    """The bias less (-1) or plus (1) 1.96 standard deviations, of differences by case."""

    def limit(count: Array, total: Array, squares: Array) -> Array:
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
        return np.asarray(total / count + side * _Z * np.sqrt(variance))

    every = np.concatenate(differences)
    root = len(every) ** 0.5
    factors = stats.nct.ppf([0.025, 0.975], len(every) - 1, _Z * root) / root
    low, high = every.mean() + side * factors * every.std(ddof=1)
    sums = [(len(own), sum(own), float(np.square(own).sum())) for own in differences]
    return estimate(limit, sums, (low, high))
