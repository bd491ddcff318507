"""A table from a CSV file, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import Refusal, UsageError

MOST_BYTES, _MOST_TITLE_ROWS = 16 * 2**20, 20


@dataclass(frozen=True)
class Layout:
    """What a kind of file must hold."""

    option: str
    """The option of the command line that names it."""
    key_of: Callable[[str], str | None]
    """What a heading stands for; None for a column to ignore."""
    naming: Collection[str]
    """The row of headings has one of these keys."""
    wanted: str
    """Those headings, for a message."""


@dataclass(frozen=True)
class Sheet:
    """The columns that a `Layout` knows, by their keys."""

    headings: dict[str, str]
    ignored: list[str]
    records: dict[int, dict[str, str]]
    """Each row that is not empty, by its number in a spreadsheet."""
    delimiter: str


def bare(text: str) -> str:
    """Text as headings and names are compared: without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", text.casefold())


def read_sheet(path: Path, layout: Layout) -> Sheet:
    """The table under any title rows, or a `Refusal` that names the cause."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise Refusal(f"{path} is past the limit of {MOST_BYTES >> 20} MB. Split it.")
        if "\0" in text:
            raise Refusal(f"{path} is a workbook, or is not UTF-8. Save it as CSV UTF-8.")
        sheet = _table(list(io.StringIO(text, newline="")), layout)
    except OSError as error:
        raise UsageError(
            f"{path}: {error.strerror}. Name a CSV file with {layout.option}."
        ) from None
    except csv.Error as error:
        raise Refusal(f"{path}: {error}. Check its quotes, or save it again as CSV.") from None
    except ValueError as error:
        raise Refusal(f"{path}: {error}.") from None
    if not sheet.records:
        raise Refusal(f"{path} has no rows under its headings.")
    return sheet


def check_text(cell: str) -> None:
    """Refuse a name or identifier that was spoilt as the file was saved."""
    if "\ufffd" in cell:
        raise Refusal(f"{cell!r} is not UTF-8. Save the file as CSV UTF-8.")
    if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+", cell):
        raise Refusal(f"{cell} has lost digits. Format its column as text, and fill it again.")


def _table(lines: list[str], layout: Layout) -> Sheet:
    start, delimiter, keys = _headings(lines, layout)
    for key in filter(None, keys):
        if keys.count(key) > 1:
            raise ValueError(f"Two columns stand for {key}; rename or remove one")
    # Being strict, it stops at a quote that is never closed, which would swallow later rows.
    trimmed = [re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', line) for line in lines]
    rows = list(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    records = {}
    for number, row in enumerate(rows[start + 1 :], start=start + 2):
        if any(cell.strip() for cell in row[len(keys) :]):
            raise ValueError(f"Row {number} has more cells than there are headings")
        if any(cell.strip() for cell in row) and row != rows[start]:
            records[number] = {key: _cell(c) for key, c in zip(keys, row, strict=False) if key}
    columns = [(key, heading.strip()) for key, heading in zip(keys, rows[start], strict=True)]
    ignored = [heading for key, heading in columns if heading and not key]
    return Sheet({key: heading for key, heading in columns if key}, ignored, records, delimiter)


def _headings(lines: list[str], layout: Layout) -> tuple[int, str, list[str | None]]:
    """The index of the row of headings, its delimiter, and what each column stands for."""
    options = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for start, row in zip(range(_MOST_TITLE_ROWS), reader, strict=False):
            keys = [layout.key_of(cell) for cell in row]
            if any(key in keys for key in layout.naming):
                options.append((sum(map(bool, keys)), len(row), -start, delimiter, keys))
    if not options:
        raise ValueError(
            f"No column is headed {layout.wanted}. "
            "Add such a heading, and save the file as CSV UTF-8"
        )
    *_, above, delimiter, keys = max(options, key=lambda option: option[:3])
    return -above, delimiter, keys


def _cell(text: str) -> str:
    """Without the marks by which a spreadsheet is told that digits are text."""
    text = text.replace("\u200b", "").strip()
    return (text[2:-1] if re.fullmatch(r'=".*"', text) else text.removeprefix("'")).strip()
