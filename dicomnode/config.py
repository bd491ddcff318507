"""`ae_config.toml`: its keys, and errors that name the file, the key and the fix."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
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


AETitle = Annotated[str, AfterValidator(_ae_title)]
Name = Annotated[str, BeforeValidator(_folded)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(ge=0, le=86_400), BeforeValidator(_not_boolean)]
Timeout = Annotated[Seconds, Field(gt=0)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Service = Annotated[Literal["store", "find", "retrieve"], BeforeValidator(_folded)]
Object = Annotated[Literal["seg", "sr", "maps", "pictures", "pdf"], BeforeValidator(_folded)]
Syntax = Annotated[Literal["explicit", "implicit", "deflated"], BeforeValidator(_folded)]


def _by_lower_case_key(table: Any) -> Any:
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
        table = _by_lower_case_key(table)
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key, cls.model_fields, 1)
                fix = f"Did you mean {near[0]}?" if near else f"Use: {', '.join(cls.model_fields)}"
                raise ValueError(f"The key {key!r} is unknown. {fix}")
        return table


class NodeSettings(Table):
    """`[node]`"""

    ae_title: AETitle = "DICOMNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Path = Path("data")
    quiet_seconds: Seconds = 20
    gather_seconds: Seconds = 600
    max_associations: Annotated[int, Field(ge=1, le=256), BeforeValidator(_not_boolean)] = 64
    accept_unknown_classes: bool = True


class Peer(Table):
    """`[peers.NAME]`"""

    ae_title: AETitle
    host: Host
    port: Port | None = None
    allow: tuple[Service, ...] = ("store",)
    null_padded_titles: bool = False
    connect_seconds: Timeout = 10
    timeout_seconds: Timeout = 300
    objects: tuple[Object, ...] = ("seg", "sr", "maps", "pictures", "pdf")
    syntaxes: tuple[Syntax, ...] = ("explicit", "implicit")
    rejection_notes: bool = True

    @field_validator("objects", "syntaxes")
    @classmethod
    def _not_empty(cls, chosen: tuple[str, ...]) -> tuple[str, ...]:
        if not chosen:
            raise ValueError("Name at least one, or leave the key out")
        return chosen


class Output(Table):
    """How a route's results are written. It travels with each job."""

    character_set: Annotated[str, AfterValidator(_character_set)] = "ISO_IR 192"
    omit_empty_frames: bool = True
    refusal_picture: bool = True


class Route(Output):
    """`[[routes]]`"""

    pipeline: Name
    match: Annotated[dict[str, Any], AfterValidator(_rule)] = {}
    send_to: tuple[Name, ...] = ()
    options: Annotated[dict[str, Any], BeforeValidator(_by_lower_case_key)] = {}
    inputs: Annotated[
        dict[str, Annotated[dict[str, Any], AfterValidator(_rule)]],
        BeforeValidator(_by_lower_case_key),
    ] = {}
    wait_for: tuple[Name, ...] | None = None
    review: bool = False
    urgent: bool = False

    @property
    def output(self) -> Output:
        """The output settings alone."""
        return Output(**self.model_dump(include=set(Output.model_fields)))


class Workers(Table):
    """`[workers]`"""

    count: Annotated[int, Field(ge=1, le=64)] = 1
    timeout_seconds: Timeout = 600
    memory_gb: Annotated[Amount, Field(gt=0)] = 8


class Retention(Table):
    """`[retention]`"""

    days: Amount = 30
    min_free_gb: Amount = 5


class Config(Table):
    """The whole file."""

    node: NodeSettings = NodeSettings()
    peers: Annotated[dict[str, Peer], BeforeValidator(_by_lower_case_key)] = {}
    routes: tuple[Route, ...] = ()
    workers: Workers = Workers()
    retention: Retention = Retention()

    @property
    def destinations(self) -> dict[str, Peer]:
        """The peers that can be sent to."""
        return {name: peer for name, peer in self.peers.items() if peer.port}

    @model_validator(mode="after")
    def _destinations_exist(self) -> Config:
        for number, route in enumerate(self.routes, start=1):
            for name in route.send_to:
                key = f"routes[{number}].send_to"
                if name not in self.peers:
                    known = ", ".join(self.peers) or "none is listed"
                    raise ValueError(f"{key}: Add [peers.{name}], or name another peer ({known})")
                if self.peers[name].port is None:
                    raise ValueError(f"{key}: Give [peers.{name}] a port, so that it can receive")
        return self


def load_config(path: Path) -> Config:
    """Read and check a configuration. `data_dir` comes back absolute."""
    try:
        config = Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name a configuration with --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: This is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path}: This is not valid TOML: {error}. Text goes in straight quotes, and in "
            "'single' ones if it has a backslash."
        ) from None
    except ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_sentence(e)}" for e in error.errors())) from None
    data_dir = path.resolve().parent / os.path.expanduser(config.node.data_dir)
    return config.model_copy(update={"node": config.node.model_copy(update={"data_dir": data_dir})})


def _sentence(error: Mapping[str, Any]) -> str:
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in error["loc"]).lstrip(".")
    fixes = {
        "missing": "Add this key",
        "tuple_type": "Write a list, in [brackets]; each route starts with [[routes]]",
        "model_type": "Write a table of keys",
    }
    fix = fixes.get(error["type"], error["msg"].removeprefix("Value error, "))
    fix = fix.replace("Input should", f"The value {error['input']!r} should")
    return f"{key + ': ' if key else ''}{fix}{'' if fix.endswith(('.', '?')) else '.'}"
