"""Tables, progress bars and logs. Text from headers is shown as text, never as markup."""

import gc
import json
import logging
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from dicomnode.errors import UsageError

WRONG_USAGE, REFUSED = 2, 3
T = TypeVar("T")
ConfigFile = Annotated[Path, typer.Option("--config", help="The node's configuration.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Paths = Annotated[list[Path], typer.Argument(help="DICOM folders, files or zips.")]
DEFAULT_CONFIG = Path("ae_config.toml")

_out = Console(markup=False, highlight=False, emoji=False)
_err = Console(stderr=True)


@contextmanager
def importing() -> Iterator[None]:
    """Modules leave no garbage, and looking for it takes a fifth of the time of importing them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def plain(value: object) -> str:
    """A value without the control characters that a terminal would obey."""
    text = (
        ""
        if value is None
        else f"{value:.4g}"
        if isinstance(value, float) and abs(value) < 1e4
        else str(value)
    )
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str) -> None:
    """A line of output, never wrapped."""
    print(plain(text), flush=True)


def print_json(document: Any) -> None:
    """Machine-readable output."""
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows with a column for each key."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(plain(row.get(column)) for column in columns))
    if not _out.is_terminal:
        _out.width = 240
    _out.print(table)


def progress(redirect_stdout: bool = False) -> Progress:
    """Progress bars on standard error, if that is a terminal."""
    return Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=_err,
        transient=True,
        disable=not _err.is_terminal,
        redirect_stdout=redirect_stdout and _out.is_terminal,
    )


def watched(items: Iterable[T], what: str = "Reading headers") -> Iterable[T]:
    """Items with a progress bar."""
    with progress() as bars:
        yield from bars.track(items, description=what)


class _CurrentStderr(logging.Handler):
    """Writes above a progress bar, which replaces `sys.stderr` while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def start_logging() -> None:
    """Our own messages, with times, on standard error."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[_CurrentStderr()])
    logging.getLogger("dicomnode").setLevel(logging.INFO)


def make_folder(out: Path) -> None:
    """Make the folder that --out names, and prove that it can be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UsageError(
            f"Can't write to {out}: {error.strerror}. Choose another folder with --out."
        ) from None


def print_result(result: Mapping[str, Any], folder: Path) -> None:
    """A job's `result.json`, for a person."""
    if result["status"] == "refused":
        say(f"Refused: {result['reason']}")
        return
    for finding in result["findings"]:
        values = {**finding["attributes"], **finding["measurements"]}
        say(
            f"{finding['label']}\n"
            + "".join(f"  {key:<24}{plain(value)}\n" for key, value in values.items())
        )
    for line in (*(f"Warning: {warning}" for warning in result["warnings"]), *result["notes"]):
        say(line)
    say(f"Pictures (picture_*.png), report.pdf and the other results are in {folder}")
