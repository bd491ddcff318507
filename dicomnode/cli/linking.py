"""The key of `run --pseudonymise`, and `dicomnode link`"""

from __future__ import annotations

import csv
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.terminal import Paths, plain, watched
from dicomnode.errors import Refusal, UsageError

if TYPE_CHECKING:
    from dicomnode.imaging.files import Named
    from dicomnode.workflow.cohort.pseudonyms import Pseudonyms

DEFAULT_KEY = Path(os.path.expanduser("~/.config/dicomnode/pseudonyms.key"))
KeyFile = Annotated[
    Path | None,
    typer.Option(help="The secret behind pseudonyms. By default, one in ~/.config/dicomnode."),
]
_REAL = ("PatientID", "PatientName", "AccessionNumber", "StudyDate", "StudyInstanceUID")


def pseudonyms_for(key: Path, out: Path) -> Pseudonyms:
    """Only the default key is made on first use, so that a mistyped path starts no second one."""
    from dicomnode.workflow.cohort.pseudonyms import Pseudonyms, make_key

    if key.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"Keep the key out of {out}: with it, pseudonyms can be traced.")
    if key == DEFAULT_KEY and make_key(key):
        print(f"A new key is in {key}. Back it up: only it can link results back.", file=sys.stderr)
    return Pseudonyms.from_file(key)


def link(
    paths: Paths,
    key: KeyFile = None,
    files: Annotated[bool, typer.Option("--files", help="A row for every file.")] = False,
) -> None:
    """Print, as CSV, the pseudonyms that `run --pseudonymise` gives the scans at these paths."""
    from dicomnode.results.files import as_cell
    from dicomnode.workflow.cohort.index import files_named_apart
    from dicomnode.workflow.cohort.pseudonyms import Pseudonyms

    pseudonyms, writer = Pseudonyms.from_file(key or DEFAULT_KEY), csv.writer(sys.stdout)
    writer.writerow(["file", "source", "patient_id", "study_uid", *_REAL])
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        for row in _links(watched(files_named_apart(paths, Path(scratch), [])), pseudonyms, files):
            writer.writerow(as_cell(plain(cell)) for cell in row)


def _links(files: Iterable[Named], pseudonyms: Pseudonyms, every: bool) -> Iterator[list[str]]:
    from dicomnode.imaging.files import is_nifti
    from dicomnode.imaging.instances import read_instance

    seen, image = set(), None
    for path, name in files:
        whose = []
        with suppress(Refusal):
            image = read_instance(path, name, image)
            whose = [pseudonyms.patient(image), pseudonyms.uid(image.study_uid)]
            whose += map(image.tags.text, _REAL)
        if every or is_nifti(name) or (whose and tuple(whose) not in seen):
            yield [pseudonyms.file(name), name, *whose]
        seen.add(tuple(whose))
