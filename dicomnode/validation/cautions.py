"""What would make a report look better, or say less, than it seems to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dicomnode.errors import UsageError
from dicomnode.learning.site import CASES
from dicomnode.validation.figures import Scores, subjects_of
from dicomnode.validation.folder import SiteCase, patients_of
from dicomnode.validation.pairing import says
from dicomnode.validation.reference import Known, Row

_FEW_CASES, _MOST_NAMED, _WRONG_UNIT = 20, 10, 5


def named(cases: Sequence[str]) -> str:
    """Some cases' names, for a sentence."""
    more = len(cases) - _MOST_NAMED
    return ", ".join(cases[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def of_training(cases: Sequence[SiteCase], folders: Mapping[Path, str]) -> Iterator[str]:
    """`folders` are a site's models, with their names."""
    for folder, model in folders.items():
        try:
            learnt = set(json.loads((folder / CASES).read_bytes()))
        except FileNotFoundError:
            yield f"{folder} has no {CASES}, so it is unknown whether it learnt these cases."
            continue
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"{folder / CASES} is damaged: {error}.") from None
        if seen := [case.name for case in cases if case.fingerprint in learnt]:
            yield (
                f"NOT A FAIR TEST: the model {model} in {folder} was trained on {len(seen)} of "
                f"these {len(cases)} cases ({named(seen)}), so its figures are too good."
            )


def of_cases(cases: Sequence[SiteCase], split: str) -> Iterator[str]:
    """Too few of them, or not independent."""
    if split in ("train", "validation"):
        yield f"These are {split} cases, which favour any model that was tuned with them."
    if len(cases) < _FEW_CASES:
        yield f"So few cases ({len(cases)}) give only a rough idea."
    if shared := [name for group in patients_of(cases) if len(group) > 1 for name in group]:
        yield (
            f"Some cases share a Patient ID or an image ({named(shared)}). Intervals take cases "
            "to be independent, so they may be too narrow."
        )


def of_labels(
    cases: Sequence[SiteCase], structures: Sequence[str], scores: Scores
) -> Iterator[str]:
    """Labels that some cases lack, or that are the pipeline's own."""
    for name in structures:
        lacking = [case.name for case in cases if name not in case.structures]
        if lacking:
            yield f"{name} is not labelled, and so not scored, in: {named(lacking)}."
        for side, some in scores.items():
            dice = [score.shares.get((name, "Dice")) for score in some]
            if same := [c.name for c, d in zip(cases, dice, strict=True) if d and d.total > 0.999]:
                yield (
                    f"The {name} label equals the outline by {side} in: {named(same)}. A label "
                    "that began as a model's result favours that model."
                )


def of_reference(rows: Sequence[Row], known: Known, scores: Scores) -> Iterator[str]:
    """Names that no result has, and values that look to be in another unit."""
    for kind in sorted({row.kind for row in rows}):
        keys = {key for row in rows if row.kind == kind for key in row.values}
        if kind not in known.measurements:
            there = ", ".join(known.measurements) or "none"
            yield f"No result has such a finding as the rows of {kind!r}. The kinds found: {there}."
        elif absent := sorted(keys - known.measurements[kind]):
            there = ", ".join(sorted(known.measurements[kind])) or "none"
            yield f"No {kind} has {', '.join(absent)}, so each counts as withheld. It has: {there}."
    for key, cell in sorted({pair for row in rows for pair in row.attributes.items()}):
        if not any(says(meaning, cell) for meaning in known.attributes[key]):
            there = ", ".join(sorted(known.attributes[key]))
            yield f"No finding has the {key} {cell!r}. Those found: {there}."
    for subject in subjects_of(scores):
        pairs = [p for some in scores.values() for s in some for p in s.pairs.get(subject, ())]
        ratios = [abs(p.found / p.reference) for p in pairs if p.found and p.reference]
        if ratios and abs(np.log(ratio := np.median(ratios))) > np.log(_WRONG_UNIT):
            yield f"{subject} is typically {ratio:.3g} times the reference. Check its unit."
