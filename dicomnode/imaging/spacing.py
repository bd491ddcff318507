"""Telling a missing slice from rounding and from a real change of spacing."""

from collections.abc import Sequence

import numpy as np

from dicomnode.sdk.grid import Array

SAME_POSITION_MM = 0.02
_STEADY_GAPS, _SHORT_RUN = 3, 10


def holes(offsets_mm: Array, instance_numbers: Sequence[float | None]) -> list[tuple[int, int]]:
    """For each hole among sorted positions, the slice before it and about how many are missing."""
    gaps = np.diff(offsets_mm)
    runs = _runs(gaps)
    steady = [run for run in runs if len(run) >= _STEADY_GAPS]
    usual = {run: float(np.median(gaps[run.start : run.stop])) for run in steady}
    counted = np.abs(np.diff(np.array(instance_numbers, float)))
    found = []
    for run in runs:
        before = [usual[other] for other in steady if other.start < run.start][-1:]
        after = [usual[other] for other in steady if other.start > run.start][:1]
        expected = max(before + after, default=float(gaps.min()))
        if run in usual:
            # A stretch of wider gaps is a real change, unless the image numbers skip there too,
            # or it is a few multiples of the spacing on both sides of it.
            finest = min(steady, key=usual.__getitem__)
            skips = np.median(counted[run]) > np.median(counted[finest])
            times = usual[run] / expected
            brief = before and after and len(run) < _SHORT_RUN and abs(times - round(times)) < 0.05
            expected = usual[finest] if skips else expected if brief else usual[run]
        found += [(n, round(gaps[n] / expected) - 1) for n in run if gaps[n] > 1.5 * expected]
    return found


def _runs(gaps: Array) -> list[range]:
    """Stretches of gaps that are equal but for rounding, which may be to 0.1 mm."""
    starts = [0]
    for index, gap in enumerate(gaps):
        first = gaps[starts[-1]]
        if abs(gap - first) > max(0.1 * first, min(0.11, 0.35 * first)):
            starts.append(index)
    return [range(a, b) for a, b in zip(starts, [*starts[1:], len(gaps)], strict=True)]
