"""Pairs reference measurements with findings, by where they are and never by their values."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy.optimize import linear_sum_assignment

from dicomnode.errors import Refusal
from dicomnode.sdk import Triple
from dicomnode.sdk.grid import triple
from dicomnode.sheets import bare
from dicomnode.validation.reference import Row
from dicomnode.validation.runs import Reported, Run
from dicomnode.validation.scores import Fate, Fault, Pair, Score, Share

_WITHIN_MM, _LARGEST = 7.0, "largest"
_ROMAN, _SIDES = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii"), {"r": "right", "l": "left"}
METHOD = (
    "A row is never paired with a finding because their values are close. With a point, it is "
    f"paired one to one with a finding whose outline or point lies within {_WITHIN_MM:g} mm. "
    f"If it is called '{_LARGEST}', it is paired with the largest finding of its kind. Otherwise "
    "it is paired only if it is the one row, and there is one finding, of that kind and those "
    "attributes; if there are more, it is ambiguous.",
    "Only a point shows that the pipeline found the same thing, so only rows with one count as "
    "found or not. A list of measurements need not be complete, so no finding counts as false.",
    "Where several readers measured a finding, the reference is their mean.",
)


@dataclass(frozen=True)
class Target:
    """One true finding, with a row for each of its readers."""

    rows: Sequence[Row]

    @property
    def kind(self) -> str:
        """As in `result.json`."""
        return self.rows[0].kind

    @property
    def name(self) -> str:
        """The file's own, or else its row."""
        return self.rows[0].finding or f"row {self.rows[0].number}"

    @property
    def point_lps(self) -> Triple | None:
        """The mean of its readers' points."""
        points = [row.point_lps for row in self.rows if row.point_lps]
        return triple(np.mean(points, axis=0)) if points else None

    @property
    def readings(self) -> dict[str, dict[str, float]]:
        """By measurement and reader."""
        keys = dict.fromkeys(key for row in self.rows for key in row.values)
        return {k: {r.reader: r.values[k] for r in self.rows if k in r.values} for k in keys}

    def suits(self, finding: Reported) -> bool:
        """Whether a finding has its kind and every attribute that a reader gave."""
        return finding.kind == self.kind and all(
            says(finding.attributes.get(key, ""), cell)
            for row in self.rows
            for key, cell in row.attributes.items()
        )


def targets_of(rows: Sequence[Row]) -> dict[str, list[Target]]:
    """By case. Rows are of one finding if they name it alike, or nothing tells them apart."""
    groups, targets = defaultdict(list), defaultdict(list)
    for row in rows:
        place = row.finding or tuple(sorted((k, bare(v)) for k, v in row.attributes.items()))
        groups[row.case, row.kind, place].append(row)
    for (case, *_), group in groups.items():
        readers = {row.reader for row in group}
        if len(readers) == len(group) and (group[0].finding or _are_close(group)):
            targets[case].append(Target(group))
        elif len(readers) == 1 and not group[0].finding:
            targets[case] += [Target([row]) for row in group]
        else:
            raise Refusal(
                f"Rows {', '.join(str(row.number) for row in group)} of the reference can't be "
                "told apart. Name each finding in a column headed finding, a row for each reader."
            )
    return dict(targets)


def _are_close(rows: Sequence[Row]) -> bool:
    """Readers who point at different places may each have measured another finding."""
    points = [row.point_lps for row in rows if row.point_lps]
    return all(math.dist(*two) <= 2 * _WITHIN_MM for two in combinations(points, 2))


def score_against(run: Run, targets: Sequence[Target], readers: Sequence[str]) -> Score:
    """Against the readers' mean, and against each of `readers` if they are several."""
    score = Score()
    for target, finding in zip(targets, _partners(targets, run.findings()), strict=True):
        if target.point_lps:
            so_far = score.shares.get(key := (target.kind, "found"), Share(0, 0, "rate"))
            is_found = isinstance(finding, Reported)
            score.shares[key] = Share(so_far.total + is_found, so_far.of + 1, "rate")
            if not is_found:
                _note(score, f"{target.kind} missed", 1, "missed", target, finding)
        for name, readings in target.readings.items():
            subject = f"{target.kind} {name}".strip()
            pair = run.pair(target.name, fmean(readings.values()), name, finding)
            score.pairs.setdefault(subject, []).append(pair)
            for reader, value in sorted(readings.items()) if len(readers) > 1 else ():
                own = run.pair(target.name, value, name, finding)
                score.pairs.setdefault(f"{subject}, against reader {reader}", []).append(own)
            if pair.found is not None:
                words = f"{name} {pair.found:.4g} against {pair.reference:.4g}"
                _note(score, subject, abs(pair.found - pair.reference), words, target, finding)
            elif not target.point_lps:
                _note(score, f"{target.kind} missed", 1, f"{name} {pair.fate}", target, finding)
    return score


def between_readers(targets: Sequence[Target]) -> Score:
    """How the readers agree with each other, which bounds how a pipeline can agree with them."""
    score = Score()
    for target in targets:
        for name, readings in target.readings.items():
            for first, second in combinations(sorted(readings), 2):
                subject = f"{target.kind} {name}, reader {second} against {first}"
                pair = Pair(target.name, readings[first], readings[second], "measured")
                score.pairs.setdefault(subject, []).append(pair)
    return score


def _note(
    score: Score, sort: str, badness: float, words: str, target: Target, finding: Reported | Fate
) -> None:
    own = finding if isinstance(finding, Reported) else None
    point = target.point_lps or (own.point_lps if own else None)
    reach_mm = np.ptp(own.mask.bounds_lps(), axis=0).max() / 2 if own and own.mask else 0
    if badness > (score.faults[sort].badness if sort in score.faults else 0):
        words = f"{target.kind} ({target.name}), {words}"
        score.faults[sort] = Fault(badness, words, target.kind, point, reach_mm, target.point_lps)


def _partners(targets: Sequence[Target], findings: Sequence[Reported]) -> list[Reported | Fate]:
    located = _by_points(targets, findings)
    free = [n for n in range(len(findings)) if n not in located.values()]
    options = {
        t: _options(target, findings, free)
        for t, target in enumerate(targets)
        if not target.point_lps
    }
    partners: list[Reported | Fate] = ["missed"] * len(targets)
    for t, f in located.items():
        partners[t] = findings[f]
    for t, own in options.items():
        rivals = [other for other, some in options.items() if other != t and set(some) & set(own)]
        if len(own) == 1 and (not rivals or targets[t].name == _LARGEST):
            partners[t] = findings[own[0]]
        elif own:
            partners[t] = "ambiguous"
    return partners


def _options(target: Target, findings: Sequence[Reported], free: Sequence[int]) -> list[int]:
    """The findings that a row without a point could mean."""
    own = [n for n, finding in enumerate(findings) if target.suits(finding)]
    sizes = {n: mask.volume_ml for n in own if (mask := findings[n].mask)}
    if target.name == _LARGEST and sizes:
        own = [max(sizes, key=sizes.__getitem__)]
    return [n for n in own if n in free]


def _by_points(targets: Sequence[Target], findings: Sequence[Reported]) -> dict[int, int]:
    apart = np.array([[_apart_mm(t, f) for f in findings] for t in targets])
    apart = apart.reshape(len(targets), len(findings))
    costs = np.where(apart <= _WITHIN_MM, apart, _WITHIN_MM * (len(targets) + 1))
    chosen = zip(*linear_sum_assignment(costs), strict=True)
    return {int(t): int(f) for t, f in chosen if apart[t, f] <= _WITHIN_MM}


def _apart_mm(target: Target, finding: Reported) -> float:
    point, mask = target.point_lps, finding.mask
    if not (point and finding.point_lps and finding.kind == target.kind):
        return np.inf
    if mask:
        box = mask.grid.box_around(np.array([[-_WITHIN_MM], [_WITHIN_MM]]) + point)
        points = mask.from_array(mask.within(box), mask.grid, box).points_lps
    else:
        points = np.array([finding.point_lps])
    return float(np.linalg.norm(points - point, axis=1).min(initial=np.inf))


def says(meaning: str, cell: str) -> bool:
    """`VII` or `7` will do for `Segment VII`, and `upper` for `Upper lobe of lung`."""
    spelt = re.sub("[1-8]", lambda digit: _ROMAN[int(digit[0]) - 1], bare(cell))
    words = {bare(meaning), *map(bare, meaning.split())}
    return not words.isdisjoint([bare(cell), spelt, _SIDES.get(spelt)])
