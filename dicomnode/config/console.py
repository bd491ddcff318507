"""`[web]` and `[webhook]`"""

from __future__ import annotations

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from dicomnode.config.values import Count, Host, Place, Port, Seconds, Table, Timeout
from dicomnode.errors import UsageError


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Web(Table):
    """`[web]`"""

    host: Host = "127.0.0.1"
    port: Port = 8080
    names: tuple[Host, ...] = ()
    certificate: Place | None = None
    key: Place | None = None
    idle_minutes: Annotated[Count, Field(ge=2, le=720)] = 60
    max_upload_mb: Count = 2048

    @property
    def address(self) -> str:
        """Where a browser finds it."""
        host = self.names[0] if self.names and self.certificate else self.host
        host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _is_closed(self) -> Web:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("Set both certificate and key, or neither")
        if not (self.certificate or is_loopback(self.host)):
            raise ValueError(f"Set certificate and key: at {self.host}, the console needs HTTPS")
        return self


class Webhook(Table):
    """`[webhook]`"""

    url: str | None = None
    url_file: Place | None = None
    peer_down_seconds: Seconds = 600
    timeout_seconds: Timeout = 10

    def target(self) -> str:
        """Where to post. Errors never quote it, since it may hold a secret."""
        try:
            url = self.url_file.read_text("utf-8-sig").strip() if self.url_file else self.url or ""
            parts = urlsplit(url)
        except (OSError, ValueError):
            raise UsageError("webhook: Give a URL, or a url_file that holds one.") from None
        if not (parts.hostname and parts.scheme in ("http", "https")):
            raise UsageError('webhook: Write a URL such as "https://alerts.example.org/dicomnode".')
        if self.url_file and parts.scheme == "http" and not is_loopback(parts.hostname):
            raise UsageError("webhook.url_file: Use an https URL, which a secret needs.")
        return url

    @model_validator(mode="after")
    def _has_no_secret(self) -> Webhook:
        if bool(self.url) == bool(self.url_file):
            raise ValueError("Set one of url and url_file")
        if self.url and ("@" in self.url or "?" in self.url):
            raise ValueError("Put a URL that has a password or a query in a url_file")
        return self
