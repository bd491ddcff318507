"""The shipped configuration, with a site's own titles and addresses."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from dicomnode.config.loading import parse_config
from dicomnode.errors import UsageError

Tables = Mapping[str, Mapping[str, object]]


def write_starter(path: Path, tables: Tables) -> None:
    """Values of None keep the shipped ones. No file is overwritten, nor a wrong one written."""
    text = files("dicomnode.config").joinpath("ae_config.toml").read_text(encoding="utf-8")
    for table, values in tables.items():
        for key, value in values.items():
            text = text if value is None else _with(text, table, key, value)
    parse_config(text, path)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name another file with --config.") from None


def _with(text: str, table: str, key: str, value: object) -> str:
    """Replace one value, and keep the comments."""
    pattern = rf'(?ms)^(\[{re.escape(table)}\].*?^{key} = )(?:"[^"]*"|\d+)'
    return re.sub(pattern, lambda found: found[1] + json.dumps(value, ensure_ascii=False), text)
