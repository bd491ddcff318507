"""The studies that a person asks for, from a CSV file as a spreadsheet saves it."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.instances import is_uid
from dicomnode.network.searching import Search

MOST_BYTES, _MOST_TITLE_ROWS, _LONGEST_VALUE = 16 * 2**20, 20, 64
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
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise Refusal(f"{path} is past the limit of {MOST_BYTES >> 20} MB. Split it.")
        if "\0" in text:
            raise Refusal(f"{path} is a workbook, or is not UTF-8. Save it as CSV UTF-8.")
        start, columns, rows = _table(list(io.StringIO(text, newline="")))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name a CSV file with --list.") from None
    except csv.Error as error:
        raise Refusal(f"{path}: {error}. Check its quotes, or save it again as CSV.") from None
    except ValueError as error:
        raise Refusal(f"{path}: {error}.") from None
    used = {at: f"{rows[start][at].strip()!r} as {keyword}" for keyword, at in columns.items()}
    others = [repr(one) for at, one in enumerate(rows[start]) if at not in used and one.strip()]
    tell(f"Columns used: {', '.join(used.values())}. Ignored: {', '.join(others) or 'none'}.")
    records = {
        number: {key: _cell(row[at]) for key, at in columns.items() if at < len(row)}
        for number, row in enumerate(rows[start + 1 :], start=start + 2)
        if any(cell.strip() for cell in row) and row != rows[start]
    }
    if not records:
        raise Refusal(f"{path} has no rows under its headings.")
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


def _table(lines: list[str]) -> tuple[int, dict[str, int], list[list[str]]]:
    """The index of the row of headings, the place of each known column, and all rows."""
    options = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for start, row in zip(range(_MOST_TITLE_ROWS), reader, strict=False):
            keywords = [_KEYWORDS.get(re.sub(r"[\W_]", "", cell.lower())) for cell in row]
            if any(keyword in keywords for keyword in _NAMING):
                options.append((sum(map(bool, keywords)), len(row), -start, delimiter, keywords))
    if not options:
        raise ValueError(
            "No column is headed Accession number, Patient ID or Study UID. "
            "Add such a heading, and save the file as CSV UTF-8"
        )
    *_, above, delimiter, keywords = max(options, key=lambda option: option[:3])
    for keyword in filter(None, keywords):
        if keywords.count(keyword) > 1:
            raise ValueError(f"Two columns stand for {keyword}; rename or remove one")
    # Being strict, it stops at a quote that is never closed, which would swallow later rows.
    trimmed = [re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', line) for line in lines]
    rows = list(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    width = len(keywords)
    for number, row in enumerate(rows[-above + 1 :], start=-above + 2):
        if any(cell.strip() for cell in row[width:]):
            raise ValueError(f"Row {number} has more cells than there are headings")
    return -above, {keyword: at for at, keyword in enumerate(keywords) if keyword}, rows


def _cell(text: str) -> str:
    """Without the marks by which a spreadsheet is told that digits are text."""
    text = text.replace("\u200b", "").strip()
    return (text[2:-1] if re.fullmatch(r'=".*"', text) else text.removeprefix("'")).strip()


def _wish(number: int, record: dict[str, str], orders: Sequence[str]) -> Wish:
    values = {keyword: value for keyword, value in record.items() if value}
    label = f"Row {number} ({', '.join(values.values())})" if values else f"Row {number}"
    if values.keys().isdisjoint(_NAMING):
        return Wish(label, None)
    for value in values.values():
        if "\ufffd" in value:
            raise Refusal(f"{value!r} is not UTF-8. Save the file as CSV UTF-8.")
        if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+", value):
            raise Refusal(f"{value} has lost digits. Format its column as text, and fill it again.")
    day = day_of(values.pop("StudyDate"), orders) if "StudyDate" in values else None
    exact = {keyword: checked(keyword, value) for keyword, value in values.items()}
    return Wish(label, Search(exact, (day, day) if day else None))
