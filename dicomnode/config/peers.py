"""`[peers.NAME]`: a DIMSE peer has a title and a host, and a DICOMweb peer a `url`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Discriminator, Tag, field_validator, model_validator

from dicomnode.config.console import is_loopback
from dicomnode.config.values import (
    AETitle,
    Count,
    Host,
    Method,
    Object,
    Place,
    Port,
    Service,
    Syntax,
    Table,
    Timeout,
)
from dicomnode.errors import UsageError

PEER_KINDS = ("DIMSE", "DICOMweb")


class _Remote(Table):
    tls: bool = False
    connect_seconds: Timeout = 10
    timeout_seconds: Timeout = 300
    retrieve_seconds: Timeout = 1800
    objects: tuple[Object, ...] = ("seg", "sr", "maps", "pictures", "pdf")
    rejection_notes: bool = True
    confirm: bool = False
    priors: bool = True
    find_limit: Count | None = None

    @field_validator("objects", "syntaxes", "retrieve_by", check_fields=False)
    @classmethod
    def _not_empty(cls, chosen: tuple[str, ...]) -> tuple[str, ...]:
        if not chosen:
            raise ValueError("Name at least one, or leave the key out")
        return chosen


class Peer(_Remote):
    """A peer that speaks DIMSE."""

    ae_title: AETitle
    host: Host
    port: Port | None = None
    allow: tuple[Service, ...] = ("store",)
    null_padded_titles: bool = False
    syntaxes: tuple[Syntax, ...] = ("explicit", "implicit")
    tls_name: Host | None = None
    retrieve_by: tuple[Method, ...] = ("get", "move")
    commit: bool = False
    commit_seconds: Timeout = 3600

    @property
    def can_be_called(self) -> bool:
        """Whether it listens."""
        return self.port is not None

    @model_validator(mode="after")
    def _keys_fit(self) -> Peer:
        if (self.commit or self.confirm) and not self.port:
            raise ValueError("Give it a port, which `commit` and `confirm` need")
        if self.tls_name and not self.tls:
            raise ValueError("Set tls = true, or remove tls_name")
        return self


class WebPeer(_Remote):
    """A DICOMweb server. Its secret is a password if it has a `username`, or else a token."""

    url: str
    username: str | None = None
    secret_env: str | None = None
    secret_file: Place | None = None

    @property
    def can_be_called(self) -> bool:
        """It always listens."""
        return True

    def secret(self) -> str | None:
        """Read anew each time, since tokens are short-lived."""
        if self.secret_file:
            source = str(self.secret_file)
            try:
                text = self.secret_file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise UsageError(f"The secret_file {source}: {error.strerror}.") from None
        elif self.secret_env:
            source, text = f"The variable {self.secret_env}", os.environ.get(self.secret_env, "")
        else:
            return None
        text = text.strip()
        if not (text and text.isprintable() and (self.username or text.isascii())):
            raise UsageError(f"{source} must hold the secret for {self.url}, as one line.")
        return text

    @field_validator("url")
    @classmethod
    def _is_service_root(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if "@" in parts.netloc or parts.query:
            raise ValueError("Leave out any password or query; use secret_env or secret_file")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError('Write the root of the service, such as "https://pacs/dicom-web"')
        return parts.geturl().rstrip("/")

    @model_validator(mode="after")
    def _keys_fit(self) -> WebPeer:
        parts, has_secret = urlsplit(self.url), bool(self.secret_env or self.secret_file)
        if (self.secret_env and self.secret_file) or (self.username and not has_secret):
            raise ValueError("Set one of secret_env and secret_file")
        is_local = is_loopback(parts.hostname or "")
        if parts.scheme == "http" and (self.tls or (has_secret and not is_local)):
            raise ValueError("Use an https url, which `tls` and a secret need")
        return self


def _kind(table: Any) -> str:
    has_url = isinstance(table, Mapping) and any(key.strip().lower() == "url" for key in table)
    return PEER_KINDS[has_url or isinstance(table, WebPeer)]


AnyPeer = Annotated[
    Annotated[Peer, Tag("DIMSE")] | Annotated[WebPeer, Tag("DICOMweb")], Discriminator(_kind)
]
