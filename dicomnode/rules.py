"""Conditions on header values, as routes and pipeline inputs write them."""

from __future__ import annotations

import difflib
import fnmatch
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dicomnode.errors import UsageError

Lookup = Callable[[str], Any]
"""A keyword's value: a string, a number, a tuple of them, or None if it is absent or empty."""
AE_KEYWORDS = ("CallingAETitle", "CalledAETitle")
_FORMS = 'text such as "*liver*", a number, a list, or a table with regex, min, max or not'
_LONGEST_TEXT = 1024


@dataclass(frozen=True)
class Rule:
    """Conditions by keyword, all of which must hold."""

    conditions: tuple[tuple[str, Callable[[Any], bool], str], ...]

    @classmethod
    def parse(cls, match: Mapping[str, Any]) -> Rule:
        """Compile a `match` table, or raise `UsageError`."""
        return cls(tuple((_keyword(key), _test(spec), _words(spec)) for key, spec in match.items()))

    def failure(self, lookup: Lookup) -> str | None:
        """The first condition that does not hold, in words."""
        for keyword, test, wanted in self.conditions:
            value = lookup(keyword)
            if not test(value):
                found = "missing" if value is None else f'"{_text(value)}"'
                return f"{keyword} is {found}, and must be {wanted}"
        return None

    def holds(self, lookup: Lookup) -> bool:
        """Whether every condition holds."""
        return self.failure(lookup) is None


@functools.cache
def _keywords() -> dict[str, str]:
    from pydicom.datadict import keyword_dict

    return {keyword.lower(): keyword for keyword in (*keyword_dict, *AE_KEYWORDS) if keyword}


def _keyword(typed: str) -> str:
    key = typed.lower().replace(" ", "").replace("_", "")
    if key not in _keywords():
        near = difflib.get_close_matches(key, _keywords(), 1)
        fix = f"Did you mean {_keywords()[near[0]]}?" if near else "Use one such as Modality."
        raise UsageError(f"{typed!r} is not a DICOM keyword. {fix}")
    return _keywords()[key]


def _test(spec: Any) -> Callable[[Any], bool]:
    if isinstance(spec, list | tuple) and spec:
        options = [_test(option) for option in spec]
        return lambda value: any(option(value) for option in options)
    if isinstance(spec, Mapping) and spec:
        return _table_test({key.lower(): value for key, value in spec.items()})
    if isinstance(spec, str):
        return _any_value(
            lambda one: _wildcard(spec.strip(), _text(one)) or _number(spec) == _number(one)
        )
    if isinstance(spec, int | float) and not isinstance(spec, bool):
        return _any_value(lambda one: math.isclose(_number(one), spec, rel_tol=1e-6))
    raise UsageError(f"{spec!r} is not a condition. Use {_FORMS}.")


def _table_test(spec: dict[str, Any]) -> Callable[[Any], bool]:
    if unknown := set(spec) - {"regex", "min", "max", "not"}:
        raise UsageError(f"{min(unknown)!r} is not a condition. Use {_FORMS}.")
    tests = []
    if "regex" in spec:
        try:
            pattern = re.compile(spec["regex"], re.IGNORECASE)
        except (re.error, TypeError) as error:
            raise UsageError(f"{spec['regex']!r} is not a regular expression: {error}.") from None
        tests.append(_any_value(lambda one: bool(pattern.search(_text(one)))))
    if "min" in spec or "max" in spec:
        low, high = _number(spec.get("min", -math.inf)), _number(spec.get("max", math.inf))
        if not low <= high:
            raise UsageError("min and max must be numbers, and min must not be above max.")
        tests.append(_any_value(lambda one: low <= _number(one) <= high))
    if "not" in spec:
        unwanted = _test(spec["not"])
        tests.append(lambda value: not unwanted(value))
    return lambda value: all(test(value) for test in tests)


def _any_value(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """A tag with several values matches by any one of them, or by all joined with backslashes."""
    return lambda value: (
        value is not None
        and any(map(test, (*value, value) if isinstance(value, tuple) else (value,)))
    )


def _wildcard(pattern: str, text: str) -> bool:
    # Brackets are common in descriptions, so only * and ? are special.
    return fnmatch.fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]"))


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return "\\".join(map(_text, value))[:_LONGEST_TEXT]
    return f"{value:.10g}" if isinstance(value, float) else str(value)[:_LONGEST_TEXT]


def _words(spec: Any) -> str:
    if isinstance(spec, list | tuple):
        return " or ".join(map(_words, spec))
    if isinstance(spec, Mapping):
        names = {"regex": "a match of", "min": "at least", "max": "at most", "not": "other than"}
        return " and ".join(f"{names[key.lower()]} {_words(value)}" for key, value in spec.items())
    return f'"{spec}"' if isinstance(spec, str) else str(spec)
