"""The file's tables, but for those of peers."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dicomnode.config.console import Web, Webhook
from dicomnode.config.peers import AnyPeer, Peer, WebPeer
from dicomnode.config.values import (
    AETitle,
    Amount,
    CharacterSet,
    Conditions,
    Count,
    Host,
    ModelFolder,
    Name,
    Place,
    Port,
    Seconds,
    Table,
    Timeout,
    by_lower_case_key,
)
from dicomnode.config.workers import Workers
from dicomnode.rules import Rule

STUDY_KEYS = (
    "AccessionNumber", "ModalitiesInStudy", "StudyDescription", "StudyID", "StudyTime",
    "ReferringPhysicianName", "InstitutionName", "PatientID", "IssuerOfPatientID", "PatientSex",
    "PatientBirthDate",
)  # fmt: skip
"""What a poll can ask of a study."""


class NodeSettings(Table):
    """`[node]`"""

    ae_title: AETitle = "DICOMNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Place = Field(Path("data"), validate_default=True)
    quiet_seconds: Seconds = 20
    gather_seconds: Seconds = 600
    max_associations: Annotated[Count, Field(le=256)] = 64
    accept_unknown_classes: bool = True


class Tls(Table):
    """`[tls]`"""

    certificate: Place
    key: Place
    trusted: Place
    port: Port | None = None


class Output(Table):
    """How a route's results are written. It travels with each job."""

    character_set: CharacterSet = "ISO_IR 192"
    omit_empty_frames: bool = True
    refusal_picture: bool = True


class Route(Output):
    """`[[routes]]`"""

    pipeline: Name
    match: Conditions = {}
    send_to: tuple[Name, ...] = ()
    options: Annotated[dict[str, Any], BeforeValidator(by_lower_case_key)] = {}
    models: tuple[ModelFolder, ...] = ()
    inputs: Annotated[dict[str, Conditions], BeforeValidator(by_lower_case_key)] = {}
    wait_for: tuple[Name, ...] | None = None
    review: bool = False
    urgent: bool = False

    @property
    def output(self) -> Output:
        """The output settings alone."""
        return Output(**self.model_dump(include=set(Output.model_fields)))


class Retention(Table):
    """`[retention]`"""

    days: Amount = 30
    min_free_gb: Amount = 5


class Poll(Table):
    """`[[polls]]`"""

    peer: Name
    match: Conditions = {}
    every_seconds: Timeout = 300
    settle_seconds: Seconds = 120
    days: Annotated[Count, Field(le=31)] = 1

    @field_validator("match")
    @classmethod
    def _of_a_study(cls, match: dict[str, Any]) -> dict[str, Any]:
        named = [keyword for keyword, _, _ in Rule.parse(match).conditions]
        named = ["ModalitiesInStudy" if one == "Modality" else one for one in named]
        if others := [one for one in named if one not in STUDY_KEYS]:
            raise ValueError(
                f"A poll sees whole studies, so leave {others[0]} to a route. "
                f"Use: {', '.join(STUDY_KEYS)}"
            )
        return dict(zip(named, match.values(), strict=True))


class Config(Table):
    """The whole file."""

    node: NodeSettings = Field({}, validate_default=True)
    tls: Tls | None = None
    peers: Annotated[dict[str, AnyPeer], BeforeValidator(by_lower_case_key)] = {}
    routes: tuple[Route, ...] = ()
    polls: tuple[Poll, ...] = ()
    workers: Workers = Workers()
    retention: Retention = Retention()
    web: Web | None = None
    webhook: Webhook | None = None

    @property
    def callers(self) -> dict[str, Peer]:
        """The peers that may connect."""
        return {name: peer for name, peer in self.peers.items() if isinstance(peer, Peer)}

    @property
    def destinations(self) -> dict[str, Peer | WebPeer]:
        """The peers that can be called."""
        return {name: peer for name, peer in self.peers.items() if peer.can_be_called}

    def why_not_callable(self, name: str) -> str | None:
        """What to change so that the node can call a peer."""
        if name not in self.peers:
            known = ", ".join(self.peers) or "none is listed"
            return f"Add [peers.{name}], or name another peer ({known})"
        if name not in self.destinations:
            return f"Give [peers.{name}] a port, so that the node can call it"
        return None

    @model_validator(mode="after")
    def _peers_fit(self) -> Config:
        called = [
            *((f"routes[{n}].send_to", p) for n, r in enumerate(self.routes, 1) for p in r.send_to),
            *((f"polls[{n}].peer", poll.peer) for n, poll in enumerate(self.polls, 1)),
        ]
        for key, name in called:
            if fix := self.why_not_callable(name):
                raise ValueError(f"{key}: {fix}")
        for name, peer in self.peers.items():
            if peer.tls and not self.tls:
                raise ValueError(f"peers.{name}.tls: Add a [tls] table with the node's certificate")
        if self.tls and self.tls.port == self.node.port:
            raise ValueError("tls.port: Choose another port than node.port")
        if self.web and self.web.port in (self.node.port, self.tls and self.tls.port):
            raise ValueError("web.port: Choose another port than those for DICOM")
        return self
