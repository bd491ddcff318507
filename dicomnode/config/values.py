"""The kinds of value that keys take, and the table that holds them."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from dicomnode.errors import UsageError
from dicomnode.rules import Rule


def _ae_title(title: str) -> str:
    title = title.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("Use 1 to 16 ASCII characters, with no backslash")
    return title


def _rule(match: dict[str, Any]) -> dict[str, Any]:
    try:
        Rule.parse(match)
    except UsageError as error:
        raise ValueError(str(error)) from None
    return match


def _character_set(name: str) -> str:
    from pydicom.charset import python_encoding

    name = name.strip().upper()
    if not name or not all(part in python_encoding for part in name.split("\\")):
        raise ValueError('Use a DICOM character set such as "ISO_IR 192" or "ISO_IR 100"')
    return name


def _host(name: str) -> str:
    if not re.fullmatch(
        r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9A-Fa-f:.]*:[0-9A-Fa-f.]*:[\w:.%]*",
        name.strip(),
        re.ASCII,
    ):
        raise ValueError("Write an address or a host name, with no port")
    return name.strip()


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Write a number")
    return value


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", os.path.expanduser(path))


def named_folder(given: str | Path, beside: Path | str = "") -> tuple[str | None, Path]:
    """A model folder, written as `DIR` or `NAME=DIR`."""
    name, equals, path = str(given).partition("=")
    if not (equals and isinstance(given, str) and re.fullmatch(r"\s*[\w-]+\s*", name)):
        name, path = "", str(given)
    return name.strip() or None, Path(beside, os.path.expanduser(path.strip())).absolute()


def _model_folder(given: str, info: ValidationInfo) -> str:
    name, folder = named_folder(given, info.context or "")
    return f"{name}={folder}" if name else str(folder)


AETitle = Annotated[str, AfterValidator(_ae_title)]
Name = Annotated[str, BeforeValidator(_folded)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(ge=0, le=86_400), BeforeValidator(_not_boolean)]
Timeout = Annotated[Seconds, Field(gt=0)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Place = Annotated[Path, AfterValidator(_beside_the_file)]
ModelFolder = Annotated[str, AfterValidator(_model_folder)]
Conditions = Annotated[dict[str, Any], AfterValidator(_rule)]
CharacterSet = Annotated[str, AfterValidator(_character_set)]
Method = Annotated[Literal["get", "move"], BeforeValidator(_folded)]
Service = Annotated[Literal["store", "find", "retrieve", "commit"], BeforeValidator(_folded)]
Object = Annotated[Literal["seg", "sr", "maps", "pictures", "pdf"], BeforeValidator(_folded)]
Syntax = Annotated[Literal["explicit", "implicit", "deflated"], BeforeValidator(_folded)]


def by_lower_case_key(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    folded = {_folded(key): value for key, value in table.items()}
    if len(folded) < len(table):
        raise ValueError("Two keys differ only in letter case. Remove one")
    return folded


class Table(BaseModel):
    """A table whose keys may be in any letter case, and which refuses unknown ones."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        table = by_lower_case_key(table)
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key, cls.model_fields, 1)
                fix = f"Did you mean {near[0]}?" if near else f"Use: {', '.join(cls.model_fields)}"
                raise ValueError(f"The key {key!r} is unknown. {fix}")
        return table
