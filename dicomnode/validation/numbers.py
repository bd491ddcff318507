"""Numbers and units as people write them in a spreadsheet."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from dicomnode.errors import Refusal

_UNITS = {
    "mm": ("mm", 1.0),
    "cm": ("mm", 10.0),
    **dict.fromkeys(("ml", "cc", "cm3", "ccm"), ("ml", 1.0)),
    "mm3": ("ml", 0.001),
    "percent": ("percent", 1.0),
    "hu": ("hu", 1.0),
    "per_s": ("per_s", 1.0),
    **dict.fromkeys(("deg", "degrees"), ("deg", 1.0)),
}
"""The unit in which `result.json` gives each, and the factor to it."""
_SPELLINGS = {"%": " percent", "³": "3", "^": "", "°": " deg", "*": "star", "1/s": "per s"}
_ABSENT = {"", "-", "\u2013", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"([-+]?[.,]?\d(?:[\d.,'\u2019 ]*\d)?)(e[-+]?\d{1,2})? ?(\D.*)?", re.ASCII)
_IN_DOUBT = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True)
class Unit:
    """A column's measurement, by its key in `result.json`, and the factor to that key's unit."""

    key: str
    factor: float = 1.0


def snake(heading: str) -> str:
    """A heading such as `Long axis (mm)`, spelt as a key."""
    for written, spelt in _SPELLINGS.items():
        heading = heading.replace(written, spelt)
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading))).lower()


def unit_of(key: str) -> Unit | None:
    """What a key that ends in a unit stands for."""
    for written, (own, factor) in _UNITS.items():
        if key.endswith(f"_{written}"):
            return Unit(key.removesuffix(written) + own, factor)
    return None


def is_absent(cell: str) -> bool:
    """Whether a cell says that there is no value."""
    return cell.lower() in _ABSENT


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that can only be decimal ones where they stand."""
    digits = [match[1] for cell in cells if (match := _NUMBER.fullmatch(_plain(cell)))]
    return {mark for one in digits if not _IN_DOUBT.fullmatch(one) and (mark := _last_mark(one))}


def number_in(cell: str, key: str, marks: Collection[str]) -> float:
    """A cell's value in the unit of its column's `key`. `marks` are the file's decimal marks."""
    if not (match := _NUMBER.fullmatch(_plain(cell))):
        raise Refusal(f"{cell!r} is not a number. Correct it, or leave the cell empty.")
    digits, exponent, unit = match.groups("")
    if unit and not key.endswith(f"_{snake(unit)}"):
        raise Refusal(f"{cell!r} is not a number in its column's unit. Write only the number.")
    mark = _last_mark(digits)
    if _IN_DOUBT.fullmatch(digits) and not exponent:
        if len(marks) != 1:
            whole = digits.replace(mark, "")
            raise Refusal(f"{cell!r} can be read in two ways. Write it as {whole} or {digits}0.")
        mark = mark if mark in marks else ""
    whole, _, part = digits.partition(mark) if mark else (digits, "", "")
    if not re.fullmatch(r"[-+]?(\d*|\d{1,3}(\D\d{3})+)/\d*", f"{whole}/{part}"):
        raise Refusal(f"{cell!r} is not a number. Correct it, or leave the cell empty.")
    return float(f"{re.sub(r'[^-0-9]', '', whole)}.{part}{exponent}")


def _plain(cell: str) -> str:
    return re.sub(r"\s+", " ", cell.lower().replace("\u2212", "-"))


def _last_mark(digits: str) -> str:
    """A mark that comes twice parts thousands."""
    marks = re.findall("[.,]", digits)
    return str(marks[-1]) if marks and marks.count(marks[-1]) == 1 else ""
