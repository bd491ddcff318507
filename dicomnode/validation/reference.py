"""Reference measurements from readers, surgery or pathology, read from a CSV file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import category, normalize

from dicomnode.errors import Refusal
from dicomnode.sdk import Triple
from dicomnode.sdk.grid import triple
from dicomnode.sheets import Layout, bare, check_text, read_sheet
from dicomnode.validation.numbers import Unit, decimal_marks, is_absent, number_in, snake, unit_of
from dicomnode.validation.vocabulary import Vocabulary

_HEADINGS = {
    "case": ("case", "caseid", "casename", "casenumber", "caseno", "folder"),
    "kind": ("kind", "structure"),
    "finding": ("finding", "findingid"),
    "reader": ("reader", "observer", "rater"),
}
_ROLES = {heading: role for role, some in _HEADINGS.items() for heading in some}
_POINT = ("point_l_mm", "point_p_mm", "point_s_mm")
_SIZE = re.compile("volume|diameter|axis|length|thickness")
_LAYOUT = Layout("--reference", lambda h: _ROLES.get(bare(h), snake(h)) or None, ["case"], "Case")


@dataclass(frozen=True)
class Row:
    """What one reader says of one finding."""

    number: int
    case: str
    kind: str
    finding: str
    reader: str
    point_lps: Triple | None
    attributes: Mapping[str, str]
    values: Mapping[str, float]


@dataclass(frozen=True)
class Known:
    """The keys that a pipeline's results have shown, which it does not declare."""

    measurements: Mapping[str, set[str]] = field(default_factory=dict)
    """By kind."""
    attributes: Mapping[str, set[str]] = field(default_factory=dict)
    """The values of each."""

    @classmethod
    def of(cls, results: Iterable[Mapping[str, Any]]) -> "Known":
        """From every `result.json`."""
        keys, attributes = defaultdict(set), defaultdict(set)
        for finding in (finding for result in results for finding in result["findings"]):
            keys[finding["kind"]].update(finding["measurements"])
            for key, meaning in finding["attributes"].items():
                attributes[key].add(meaning)
        return cls(dict(keys), dict(attributes))

    @property
    def keys(self) -> list[str]:
        """Of every measurement."""
        return sorted({key for some in self.measurements.values() for key in some})


class Reference:
    """A file, checked as far as it can be before any case has run."""

    def __init__(self, path: Path, cases: Sequence[str], vocabulary: Vocabulary) -> None:
        self.path, self._cases, self._vocabulary = path, cases, vocabulary
        self._sheet = read_sheet(path, _LAYOUT)
        headings, scored = self._sheet.headings.keys(), vocabulary.scored
        if 0 < len(headings & set(_POINT)) < len(_POINT):
            raise Refusal(f"{path}: A point needs all of the columns {', '.join(_POINT)}.")
        if not headings - _HEADINGS.keys():
            raise Refusal(f"{path} has no measurements. Add a column such as volume_ml.")
        if "kind" not in headings and len(scored) > 1 and any(one.is_counted for one in scored):
            raise self._which_kind([one.name for one in scored])
        self._listed = {record.get("case") for record in self._sheet.records.values()}
        self.cases = {row.case for row in self.rows(Known())}

    def rows(self, known: Known) -> list[Row]:
        """Every row, with the columns that are understood by what is known."""
        units, records = self.units(known), self._sheet.records
        cells = [record.get(key, "") for record in records.values() for key in units]
        marks, rows = decimal_marks(cells), []
        for number, record in records.items():
            plain = {key: _plain(cell) for key, cell in record.items()}
            given = {k: c for k, c in plain.items() if (c if k in _HEADINGS else not is_absent(c))}
            try:
                if given.keys() - {"case"}:
                    rows.append(self._row(number, given, self._values(given, units, marks), known))
            except Refusal as refusal:
                raise Refusal(f"{self.path}, row {number}: {refusal}") from None
        if "kind" not in self._sheet.headings:
            kind = self._only_kind({unit.key for unit in units.values()}, known)
            rows = [replace(row, kind=kind) for row in rows]
        return rows

    def units(self, known: Known) -> dict[str, Unit]:
        """The columns of numbers: those headed with a unit, or with a measurement's key."""
        keys = {bare(key): Unit(key) for key in known.keys}
        units = {k: keys.get(bare(k)) or unit_of(k) for k in self._sheet.headings}
        found = {key: unit for key, unit in units.items() if unit}
        for key, count in Counter(unit.key for unit in found.values()).items():
            if count > 1:
                raise Refusal(f"{self.path}: Two columns stand for {key}; remove one.")
        return found

    def ignored(self, known: Known) -> list[str]:
        """The headings of the columns that play no part."""
        used = {*_HEADINGS, *self.units(known), *known.attributes}
        return [heading for key, heading in self._sheet.headings.items() if key not in used]

    def _values(
        self, cells: Mapping[str, str], units: Mapping[str, Unit], marks: set[str]
    ) -> dict[str, float]:
        values = {}
        for key in (key for key in units if key in cells):
            try:
                is_plain = self._sheet.delimiter == "," and "," not in cells[key]
                value = number_in(cells[key], key, marks or ({"."} if is_plain else set()))
                if value < 0 and _SIZE.search(key):
                    raise Refusal(f"{value:g} is no size. Leave the cell empty if unknown.")
            except Refusal as refusal:
                raise Refusal(f"Under {self._sheet.headings[key]!r}, {refusal}") from None
            values[units[key].key] = value * units[key].factor
        return values

    def _row(
        self, number: int, cells: Mapping[str, str], values: dict[str, float], known: Known
    ) -> Row:
        if empty := [
            r for r in ("case", "kind", "reader") if r in self._sheet.headings.keys() - cells
        ]:
            raise Refusal(f"It has no {empty[0]}. Fill that in on every row.")
        named = {key: cells[key] for key in cells if key in (*_HEADINGS, *known.attributes)}
        for cell in named.values():
            check_text(cell)
        point = [values.pop(key) for key in _POINT if key in values]
        if 0 < len(point) < len(_POINT):
            raise Refusal("Its point lacks a coordinate.")
        return Row(
            number,
            self._case(named.pop("case")),
            self._kind(named.pop("kind", "")),
            named.pop("finding", "").casefold(),
            " ".join(named.pop("reader", "").upper().split()),
            triple(point) if point else None,
            named,
            values,
        )

    def _case(self, cell: str) -> str:
        alike = [name for name in self._cases if _unpadded(name) == _unpadded(cell)]
        if len(alike) == 1:
            return alike[0]
        if not alike:
            raise Refusal(f"There is no case {cell!r}. Name each as its folder is named.")
        if cell not in alike or not self._listed.issuperset(alike):
            raise Refusal(
                f"{cell!r} could be the case {' or '.join(map(repr, alike))}, as a spreadsheet "
                "drops leading zeros. Give those folders names that differ more."
            )
        return cell

    def _kind(self, cell: str) -> str:
        """Only for a lesion will another word do: a `perforator` is no `artery` in a result."""
        one = self._vocabulary.by_name(cell)
        return one.kind.name if one and one.kind and one.is_counted else snake(cell)

    def _only_kind(self, keys: set[str], known: Known) -> str:
        aside = {s.kind.name for s in self._vocabulary.structures if s.kind and not s.is_scored}
        kinds = [k for k, own in known.measurements.items() if own & keys and k not in aside]
        if len(kinds) > 1:
            raise self._which_kind(kinds)
        return next(iter([*kinds, *(s.name for s in self._vocabulary.scored if s.is_counted)]), "")

    def _which_kind(self, kinds: Sequence[str]) -> Refusal:
        return Refusal(
            f"{self.path} does not say what was measured. Add a column headed kind, with one of "
            f"these on each row: {', '.join(kinds)}."
        )


def _plain(cell: str) -> str:
    """Full-width forms as usual ones. A footnote's mark or a fraction must not become digits."""
    letters = (one if category(one) == "No" else normalize("NFKC", one) for one in cell)
    return normalize("NFC", "".join(letters))


def _unpadded(name: str) -> str:
    """A name as a spreadsheet may give it back, which takes digits for a number."""
    match = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return match[1] if match else normalize("NFKC", name).casefold()
