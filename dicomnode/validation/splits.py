"""A site's optional `splits.json`: which cases train, validate and test."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from dicomnode.errors import Refusal, UsageError
from dicomnode.learning.lab import Split

SPLITS = "splits.json"
_EXAMPLE = '{"train": ["case_1"], "validation": ["case_2"], "test": ["case_3"]}'


def is_public_data(folder: Path) -> bool:
    """Whether it holds collections of cases, as the public data does, and not a site's cases."""
    listed = _document(folder)
    return isinstance(listed, dict) and any(
        isinstance(lists, dict) and key not in get_args(Split) for key, lists in listed.items()
    )


def read_splits(folder: Path, cases: Sequence[str]) -> dict[str, list[str]] | None:
    """The cases of each split, if there is such a file. With no `train` list, the rest train."""
    listed = _document(folder)
    if listed is None:
        return None
    if not (
        isinstance(listed, dict)
        and listed.keys() <= set(get_args(Split))
        and all(isinstance(some, list) for some in listed.values())
    ):
        raise Refusal(f"Write {folder / SPLITS} as {_EXAMPLE}. Any list may be left out.")
    names = [name for some in listed.values() for name in some]
    for name in names:
        if name not in cases:
            raise Refusal(f"{SPLITS} lists {name!r}, which is not the name of a case's folder.")
        if names.count(name) > 1:
            raise Refusal(f"{SPLITS} lists the case {name!r} twice. Put each in one split.")
    return {"train": [c for c in cases if c not in names], "validation": [], "test": [], **listed}


def by_patient(keys: Mapping[str, Collection[str]]) -> list[list[str]]:
    """Cases in groups, which share none of their keys (patient and image) with each other."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, holders = DisjointSet(keys), defaultdict(list)
    for name, own in keys.items():
        for key in own:
            holders[key].append(name)
            groups.merge(name, holders[key][0])
    return sorted(sorted(group) for group in groups.subsets())


def check_apart(splits: Mapping[str, Sequence[str]], patients: Sequence[Sequence[str]]) -> None:
    """A score on a patient whom the model has learnt from says nothing."""
    split_of = {name: split for split, names in splits.items() for name in names}
    for group in patients:
        if len({split_of[name] for name in group if name in split_of}) > 1:
            cases = ", ".join(f"{name} ({split_of[name]})" for name in group if name in split_of)
            raise Refusal(
                f"These cases have the same Patient ID or the same image, but {SPLITS} puts them "
                f"in different splits: {cases}. Put each patient in one split."
            )


def _document(folder: Path) -> Any:
    try:
        return json.loads((folder / SPLITS).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{folder / SPLITS} can't be read: {error}. Write it as {_EXAMPLE}."
        ) from None
