"""Reading the file, with errors that name it, the key and the fix."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dicomnode.config.peers import PEER_KINDS
from dicomnode.config.tables import Config
from dicomnode.errors import UsageError


def load_config(path: Path) -> Config:
    """Read and check a configuration. Its paths come back absolute."""
    return parse_config(read_config(path), path)


def data_dir_of(path: Path) -> Path:
    """Routes and polls are passed over: checking them takes pydicom, which is slow to import."""
    return parse_config(read_config(path), path, but=("routes", "polls")).node.data_dir


def read_config(path: Path) -> str:
    """A configuration's text."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name a configuration with --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: This is not UTF-8 text. Save it as UTF-8.") from None


def parse_config(
    text: str, path: Path, base: Mapping[str, Any] = {}, but: Collection[str] = ()
) -> Config:
    """Check the text of the file at `path`. `base` has the tables that the text may leave out."""
    try:
        tables = {k: v for k, v in {**base, **tomllib.loads(text)}.items() if k.lower() not in but}
        return Config.model_validate(tables, context=path.resolve().parent)
    except RecursionError:
        raise UsageError(f"{path}: Its lists or tables are nested too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path}: This is not valid TOML: {error}. Text goes in straight quotes, and in "
            "'single' ones if it has a backslash."
        ) from None
    except ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_sentence(e)}" for e in error.errors())) from None


def _sentence(error: Mapping[str, Any]) -> str:
    parts = [part for part in error["loc"] if part not in PEER_KINDS]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")
    fixes = {
        "missing": "Add this key",
        "tuple_type": "Write a list, in [brackets], or tables that start [[routes]] or [[polls]]",
        "model_type": "Write a table of keys",
    }
    fix = fixes.get(error["type"], error["msg"].removeprefix("Value error, "))
    fix = fix.replace("Input should", f"The value {error['input']!r} should")
    return f"{key + ': ' if key else ''}{fix}{'' if fix.endswith(('.', '?')) else '.'}"
