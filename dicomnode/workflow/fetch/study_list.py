"""The studies that a person asks for, from a CSV file as a spreadsheet saves it."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import is_uid
from dicomnode.network.searching import Search
from dicomnode.sheets import Layout, bare, check_text, read_sheet

_LONGEST_VALUE = 64
HEADINGS = {
    "AccessionNumber": (
        "accession",
        "accessionnumber",
        "accessionno",
        "accessionnr",
        "accno",
        "acc",
    ),
    "PatientID": ("patientid", "patientnumber", "patientno", "mrn"),
    "StudyInstanceUID": ("studyinstanceuid", "studyuid"),
    "IssuerOfPatientID": ("issuerofpatientid", "issuer"),
    "StudyDate": ("studydate", "examdate", "scandate", "examinationdate", "dateofstudy", "date"),
}
"""Compared without letter case, spaces or punctuation."""
_NAMING = ("AccessionNumber", "PatientID", "StudyInstanceUID")
_KEYWORDS = {heading: keyword for keyword, some in HEADINGS.items() for heading in some}
_LAYOUT = Layout(
    "--list",
    lambda heading: _KEYWORDS.get(bare(heading)),
    _NAMING,
    "Accession number, Patient ID or Study UID",
)
_CLOCK = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)){_CLOCK}", re.ASCII)
_NAMED_MONTH = re.compile(rf"(\d\d?)[- ]([A-Za-z]{{3}})[a-z]*[- ](\d{{4}}){_CLOCK}", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}){_CLOCK}", re.ASCII)


@dataclass(frozen=True)
class Wish:
    """One row, or one choice of options. Without a `search`, it names no study."""

    label: str
    search: Search | None


def day_of(text: str, orders: Sequence[str] = ("day", "month")) -> date:
    """A date in any usual spelling. `orders` are what may come first where the year is last."""
    days = set(_readings(text, orders).values())
    if len(days) != 1:
        why = "can be read in two ways" if days else "is not a date"
        raise Refusal(f"{text!r} {why}. Write it as YYYY-MM-DD.")
    return days.pop()


def _readings(text: str, orders: Sequence[str]) -> dict[str, date]:
    options = {}
    if match := _YEAR_FIRST.fullmatch(text.strip()):
        options["plain"] = [int(part) for part in match.groups() if part]
    elif (match := _NAMED_MONTH.fullmatch(text.strip())) and match[2].lower() in _MONTHS:
        options["plain"] = [int(match[3]), _MONTHS.index(match[2].lower()) + 1, int(match[1])]
    elif match := _YEAR_LAST.fullmatch(text.strip()):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        both = {"day": [year, second, first], "month": [year, first, second]}
        options = {"plain": both["day"]} if match[2] == "." else {o: both[o] for o in orders}
    readings = {}
    for order, parts in options.items():
        with contextlib.suppress(ValueError):
            readings[order] = date(*parts)
    return readings


def checked(keyword: str, value: str) -> str:
    """An identifier that can be looked for, or a `Refusal`."""
    if keyword == "StudyInstanceUID" and not is_uid(value):
        raise Refusal(f"{value[:80]!r} is not a UID, which has only digits and dots.")
    if not (0 < len(value) <= _LONGEST_VALUE and value.isprintable()):
        raise Refusal(f"{value[:80]!r} is no {keyword}: use 1 to {_LONGEST_VALUE} characters.")
    return value


def read_list(path: Path, tell: Callable[[str], None]) -> list[Wish]:
    """A wish for each row that is not empty, labelled with the row's number in a spreadsheet.

    `tell` is told how the headings were read: a date that is ignored widens each row.
    """
    sheet = read_sheet(path, _LAYOUT)
    used = ", ".join(f"{heading!r} as {keyword}" for keyword, heading in sheet.headings.items())
    tell(f"Columns used: {used}. Ignored: {', '.join(map(repr, sheet.ignored)) or 'none'}.")
    records = sheet.records
    # One date that can only be read in one way settles the order for its column.
    seen = [_readings(record.get("StudyDate", ""), ("day", "month")) for record in records.values()]
    proven = {next(iter(one)) for one in seen if len(one) == 1} - {"plain"}
    wishes = []
    for number, record in records.items():
        try:
            wishes.append(_wish(number, record, list(proven) or ("day", "month")))
        except Refusal as refusal:
            raise Refusal(f"{path}, row {number}: {refusal}") from None
    return wishes


def _wish(number: int, record: dict[str, str], orders: Sequence[str]) -> Wish:
    values = {keyword: value for keyword, value in record.items() if value}
    label = f"Row {number} ({', '.join(values.values())})" if values else f"Row {number}"
    if values.keys().isdisjoint(_NAMING):
        return Wish(label, None)
    for value in values.values():
        check_text(value)
    day = day_of(values.pop("StudyDate"), orders) if "StudyDate" in values else None
    exact = {keyword: checked(keyword, value) for keyword, value in values.items()}
    return Wish(label, Search(exact, (day, day) if day else None))
