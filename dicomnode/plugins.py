"""What installed packages offer by entry point: pipelines, and their labs."""

import sys
import traceback
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from dicomnode.children import Lost, each_apart
from dicomnode.errors import UsageError


class Broken(UsageError):
    """An installed pipeline or lab can't be used, which must stop no other."""


def cannot_import(what: str, how: str) -> Broken:
    """`how` goes on from "it"."""
    return Broken(f"{what} can't be imported: it {how}. Reinstall it, or correct its code.")


def entry_point(group: str, name: str) -> EntryPoint | None:
    """In any letter case. Two packages must not give one name different meanings."""
    points = [point for point in entry_points(group=group) if point.name.lower() == name.lower()]
    if len(values := sorted({point.value for point in points})) > 1:
        raise Broken(f"{name!r} is installed both as {' and as '.join(values)}. Uninstall one.")
    return points[0] if points else None


def load(point: EntryPoint, what: str) -> Any:
    """What an entry point names."""
    try:
        return point.load()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a site's own code may raise anything, and may exit
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if "importlib" not in frame.filename]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raised = traceback.format_exception_only(error)[-1].strip()
        if isinstance(error, SyntaxError):
            where = f" at {error.filename}:{error.lineno}"
        raise cannot_import(f"{what} ({point.value})", f"raises {raised}{where}") from error


def load_with_care(point: EntryPoint, what: str) -> Any:
    """The same, but a site's own code is first tried in a child, where it may hang or crash."""
    if not (point.module in sys.modules or (point.dist and point.dist.name == "dicomnode")):
        (answer,) = each_apart(partial(_try, what), [point.value])
        if answer:
            raise cannot_import(what, answer.how) if isinstance(answer, Lost) else answer
    return load(point, what)


def _try(what: str, value: str) -> None:
    load(EntryPoint("", value, ""), what)
