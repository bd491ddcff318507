"""Scores a run against a case's masks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicomnode.learning import metrics
from dicomnode.learning.structure import Structure
from dicomnode.sdk import Mask, long_axis_of, union
from dicomnode.sdk.grid import triple
from dicomnode.validation.runs import Reported, Run
from dicomnode.validation.scores import Fate, Fault, Score, Share

_MEASURABLE_MM = 10
METHOD = (
    "Dice is a mean over the cases whose label has the structure. A refused case has a Dice of 0.",
    "Each connected part of a label is one lesion or nodule, however small. It is found when one "
    f"finding overlaps it at Dice {metrics.FOUND_AT_DICE} or more, matched one to one. Every other "
    "finding is false. False findings are counted over the scans that were not refused.",
    "True volumes and diameters are measured on the label as the pipeline measures its own.",
)


@dataclass(frozen=True)
class Scorer:
    """`with_volume` are the kinds whose volume the pipeline reports."""

    structures: Sequence[Structure]
    with_volume: Collection[str]

    def score(self, run: Run, labels: Mapping[str, Mask]) -> Score:
        """Each structure that the case has a label for."""
        score, findings = Score(), run.findings()
        for one in self.structures:
            if one.kind and one.name in labels:
                own = [f for f in findings if f.kind == one.kind.name and f.mask]
                truth = labels[one.name]
                whole = union((f.mask for f in own if f.mask), truth.grid)
                if truth or (whole and not one.is_counted):
                    _add_dice(score, one.name, one.kind.name, whole, truth)
                if one.is_counted:
                    _add_detection(score, run, one.name, one.kind.name, own, truth)
                elif truth:
                    reported = one.kind.name in self.with_volume
                    _add_volume(score, run, one.name, own, truth, None if reported else whole)
        return score


def _add_dice(score: Score, name: str, kind: str, found: Mask, truth: Mask) -> None:
    dice = metrics.dice(found, truth)
    score.shares[name, "Dice"] = Share(dice, 1, "dice")
    errors = [(truth - found).largest(), (found - truth).largest()]
    if worst := max(errors, key=lambda error: error.volume_ml):
        score.faults[f"{name} Dice"] = _fault(1 - dice, f"{name}, Dice {dice:.2f}", kind, worst)


def _add_volume(
    score: Score, run: Run, name: str, own: Sequence[Reported], truth: Mask, outline: Mask | None
) -> None:
    """The reported volume; or the `outline`'s, for a pipeline that reports none."""
    volumes = [f.measurements["volume_ml"] for f in own if "volume_ml" in f.measurements]
    total = {"volume_ml": sum(volumes)} if len(volumes) == len(own) else {}
    if outline is not None:
        total = {"volume_ml": outline.volume_ml}
    subject = f"{name} volume_ml" + " (of the outline; not reported)" * (outline is not None)
    whole: Reported | Fate = replace(own[0], measurements=total) if own else "missed"
    score.pairs[subject] = [run.pair(name, truth.volume_ml, "volume_ml", whole)]


def _add_detection(
    score: Score, run: Run, name: str, kind: str, own: Sequence[Reported], truth: Mask
) -> None:
    found, true = [f.mask for f in own if f.mask], truth.components()
    matched = metrics.matches(found, true)
    sizes = {
        "volume_ml": [mask.volume_ml for mask in true],
        "long_axis_mm": [long_axis_of(mask).value for mask in true],
    }
    large = {n for n, mm in enumerate(sizes["long_axis_mm"]) if mm >= _MEASURABLE_MM}
    false = [mask for n, mask in enumerate(found) if n not in matched.values()]
    missed = [mask for n, mask in enumerate(true) if n not in matched]
    is_clear = not (true or found or run.is_refused)
    score.shares |= {
        (name, "found"): Share(len(matched), len(true), "rate"),
        (name, f"found, of {_MEASURABLE_MM} mm or more"): Share(
            len(large & matched.keys()), len(large), "rate"
        ),
        (name, "false findings a scan"): Share(len(false), int(not run.is_refused), "count"),
        (name, "scans without any, reported so"): Share(int(is_clear), int(not true), "rate"),
    }
    for key, values in sizes.items():
        score.pairs[f"{name} {key}"] = [
            run.pair(f"{name} {n + 1}", value, key, own[matched[n]] if n in matched else "missed")
            for n, value in enumerate(values)
        ]
    for sort, wrong in (("missed", missed), ("false", false)):
        if largest := max(wrong, key=lambda mask: mask.volume_ml, default=None):
            words = f"{name}, {len(wrong)} {sort}" + "; the largest" * (len(wrong) > 1)
            score.faults[f"{name} {sort}"] = _fault(largest.volume_ml, words, kind, largest)


def _fault(badness: float, words: str, kind: str, error: Mask) -> Fault:
    """Its point lies in the error, as the centroid of a rind would not."""
    points = error.points_lps
    nearest = points[np.linalg.norm(points - error.centroid_lps, axis=1).argmin()]
    return Fault(badness, words, kind, triple(nearest), float(np.ptp(points, axis=0).max()) / 2)
