"""The folder that `run` writes to, in which no earlier result is overwritten."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from dicomnode.errors import UsageError
from dicomnode.workflow.cohort.table import TABLE
from dicomnode.workflow.disk import flush, locked

_MARK = ".cohort"
_ANOTHER = "Choose another folder with --out."


def is_begun(out: Path, fingerprint: str) -> bool:
    """Whether it holds this very cohort. Any other result there is a `UsageError`."""
    if (out / _MARK).is_file():
        if (out / _MARK).read_text() != fingerprint:
            raise UsageError(
                f"{out} holds a cohort of other paths, options, models, versions or pseudonyms. "
                f"{_ANOTHER}"
            )
        return True
    if out.is_dir() and any(any(out.glob(name)) for name in ("result.json", "job_*", TABLE)):
        raise UsageError(f"{out} holds an earlier result. {_ANOTHER}")
    return False


def begin(out: Path, fingerprint: str) -> None:
    """Mark the folder as a cohort's."""
    if not is_begun(out, fingerprint):
        (draft := out / f"{_MARK}.new").write_text(fingerprint)
        flush(draft)
        draft.replace(out / _MARK)


def only_run_in(out: Path) -> AbstractContextManager[None]:
    """Lock the folder."""
    return locked(out, UsageError(f"Another run is writing to {out}."))


def publish_alone(results: Path, out: Path) -> None:
    """`result.json` goes last, so that its presence means a whole result."""
    files = sorted(results.iterdir(), key=lambda path: path.name == "result.json")
    if taken := [path.name for path in files if (out / path.name).exists()]:
        raise UsageError(f"{out} already holds {taken[0]}. {_ANOTHER}")
    for path in files:
        shutil.move(path, out / path.name)
