"""`[workers]`"""

from __future__ import annotations

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from dicomnode.config.console import is_loopback
from dicomnode.config.values import Amount, Count, Name, Place, Table, Timeout

MOST_WORKERS = 64


class Workers(Table):
    """Local processes, or with a `scheduler` the workers of a Dask cluster."""

    count: Annotated[Count, Field(le=MOST_WORKERS)] | None = None
    timeout_seconds: Timeout = 600
    memory_gb: Annotated[Amount, Field(gt=0)] = 8
    scheduler: str | None = None
    certificate: Place | None = None
    key: Place | None = None
    trusted: Place | None = None
    gpu_pipelines: tuple[Name, ...] = ()

    @field_validator("scheduler")
    @classmethod
    def _is_address(cls, address: str) -> str:
        parts = urlsplit(address.strip())
        if not (parts.scheme in ("tcp", "tls") and parts.hostname and parts.port) or parts.username:
            raise ValueError('Write an address such as "tls://scheduler.example.org:8786"')
        if parts.scheme == "tcp" and not is_loopback(parts.hostname):
            raise ValueError("Use tls://, since plain tcp:// is for loopback only")
        return f"{parts.scheme}://{parts.netloc}"

    @model_validator(mode="after")
    def _keys_fit(self) -> Workers:
        files, is_tls = (self.certificate, self.key, self.trusted), "tls:" in (self.scheduler or "")
        if is_tls and not all(files):
            raise ValueError("Set certificate, key and trusted, which a tls:// scheduler needs")
        if any(files) and not is_tls:
            raise ValueError("Use a tls:// scheduler, or remove certificate, key and trusted")
        if self.gpu_pipelines and not self.scheduler:
            raise ValueError("Set a scheduler, or remove gpu_pipelines")
        return self
