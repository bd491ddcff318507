"""Tests all that a node depends on, and says what to fix."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom import uid

from dicomnode.config import Config, Peer, WebPeer
from dicomnode.config.values import named_folder
from dicomnode.errors import UsageError
from dicomnode.imaging.samples import check_codecs
from dicomnode.network.admission import addresses_of
from dicomnode.network.calling import Unreachable
from dicomnode.network.commitment import COMMITMENT
from dicomnode.network.dimse_archive import FIND, GET, MOVE, DimseArchive
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import Query
from dicomnode.network.listener import cannot_listen, ports_of
from dicomnode.network.remotes import echo
from dicomnode.network.sender import probe
from dicomnode.network.tls import tls_context
from dicomnode.network.web_server import web_context, web_socket
from dicomnode.worker.discovery import Declaration, declare_apart, faults_in_models
from dicomnode.worker.pool import need_dask
from dicomnode.workflow.disk import check_hard_links, free_gb, has_room, is_in_use
from dicomnode.workflow.reloading import check_peers
from dicomnode.workflow.routing import Router

NOTE_CLASS = uid.KeyObjectSelectionDocumentStorage
RESULT_CLASSES = {
    uid.SegmentationStorage: "seg",
    uid.ComprehensiveSRStorage: "sr",
    uid.Comprehensive3DSRStorage: "sr",
    uid.ParametricMapStorage: "maps",
    uid.SecondaryCaptureImageStorage: "pictures",
    uid.EncapsulatedPDFStorage: "pdf",
}


@dataclass(frozen=True)
class Check:
    """What was tested, and what was found or must be fixed."""

    subject: str
    ok: bool
    detail: str


def run_checks(config: Config, file: Path) -> Iterator[Check]:
    """Every check, whatever the earlier ones found. Nothing is changed or stored."""
    found = declare_apart(route.pipeline for route in config.routes)
    known = {name: one for name, one in found.items() if isinstance(one, Declaration)}
    checks: dict[str, Callable[[], str]] = {
        "configuration": partial(_configuration, config, file, found),
        "data folder": partial(_data_folder, config),
        "port": partial(_port, config),
        **({"tls": partial(_tls, config)} if config.tls else {}),
        **({"console": partial(_console, config)} if config.web else {}),
        **({"cluster": partial(_cluster, config, known)} if config.workers.scheduler else {}),
        "codecs": lambda: f"{check_codecs()} transfer syntaxes decode.",
        **{f"pipeline {name}": partial(_models, config, name, found[name]) for name in found},
        **{f"peer {name}": partial(_peer, config, name, p) for name, p in config.peers.items()},
    }
    for subject, check in checks.items():
        try:
            yield Check(subject, True, check())
        except UsageError as error:
            yield Check(subject, False, str(error))


def _configuration(config: Config, file: Path, found: dict[str, Declaration | UsageError]) -> str:
    Router(config.routes, file, found=found)
    check_peers(config, file)
    return f"Peers: {len(config.peers)}. Routes: {len(config.routes)}."


def _data_folder(config: Config) -> str:
    wanted = config.node.data_dir
    folder = next(path for path in (wanted, *wanted.parents) if os.access(path, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"{folder} is no folder that this user can write. Change node.data_dir.")
    check_hard_links(folder)
    free = f"{wanted} has {free_gb(folder):.1f} GB free"
    if not has_room(folder):
        raise UsageError(f"{free}, so images are refused. Make room.")
    is_low = free_gb(folder) < config.retention.min_free_gb
    return f"{free}, so finished studies are deleted early." if is_low else f"{free}."


def _port(config: Config) -> str:
    host, ports = config.node.host, ports_of(config)
    if is_in_use(config.node.data_dir):
        return "The node is running."
    for key, port in ports.items():
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            raise cannot_listen(config, key, error) from None
    return " ".join(f"{host}:{port} is free." for port in ports.values())


def _console(config: Config) -> str:
    assert config.web
    web_context(config.web)
    if not is_in_use(config.node.data_dir):
        web_socket(config.web).close()
    return f"Its address is {config.web.address}."


def _tls(config: Config) -> str:
    assert config.tls
    count = tls_context(config.tls, True).cert_store_stats()["x509"]
    return f"The certificate and its key fit. Trusted certificates: {count}."


def _cluster(config: Config, known: dict[str, Declaration]) -> str:
    need_dask()
    from dicomnode.worker.cluster.client import survey

    return survey(config.workers, known.values())


def _models(config: Config, name: str, found: Declaration | UsageError) -> str:
    if isinstance(found, UsageError):
        raise found
    choices = dict.fromkeys(route.models for route in config.routes if route.pipeline == name)
    uses = [found.using(map(named_folder, models)) for models in choices]
    if not found.models:
        return "It loads, and has no models."
    if fault := next(filter(None, faults_in_models(uses)), None):
        raise fault
    models = dict.fromkeys(f"{n} {version}" for one in uses for n, version in one.models.items())
    return f"Its models load: {', '.join(models)}."


def _peer(config: Config, name: str, peer: Peer | WebPeer) -> str:
    entity = Entity(config.node.ae_title, config.tls)
    if isinstance(peer, WebPeer):
        return _web_peer(entity, name, peer)
    if not addresses_of(peer.host):
        raise UsageError(f"The host {peer.host} can't be found. Correct peers.{name}.host.")
    if not peer.port:
        return "It has no port, so only its host was looked up."
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    services = _services(config, name, peer)
    try:
        asked = [uid.UID(one) for some in services.values() for one in some]
        taken = probe(entity, peer, [*RESULT_CLASSES, NOTE_CLASS, *asked])
        if "C-FIND" in services and FIND in taken:  # some accept the context from anyone
            with closing(DimseArchive(entity, peer)) as archive:
                archive.find(Query("STUDY", {"StudyInstanceUID": uid.generate_uid(None)}))
    except Unreachable as error:
        raise UsageError(
            f"{where} {error}. Check that it runs, that peers.{name} has its host, port and "
            f"ae_title, and that it lists {config.node.ae_title} as a caller."
        ) from None
    if absent := [service for service, some in services.items() if taken.isdisjoint(some)]:
        raise UsageError(
            f"{where} does not offer {' or '.join(absent)}. Allow {config.node.ae_title} that "
            f"there, or change peers.{name} or its poll."
        )
    if not any(name in route.send_to for route in config.routes):
        return f"{where} answers."
    wanted = {one: kind for one, kind in RESULT_CLASSES.items() if kind in peer.objects}
    if lacking := {one: kind for one, kind in wanted.items() if one not in taken}:
        raise UsageError(
            f"{where} does not accept {', '.join(dict.fromkeys(lacking.values()))}. Enable "
            f"{', '.join(one.name for one in lacking)} there, or change "
            f"peers.{name}.objects or peers.{name}.syntaxes."
        )
    has_notes = peer.rejection_notes and NOTE_CLASS in taken
    notes = "and rejection notes" if has_notes else "but gets no rejection notes"
    return f"{where} accepts {', '.join(peer.objects)}, {notes}."


def _services(config: Config, name: str, peer: Peer) -> dict[str, Sequence[str]]:
    """What else the configuration asks of a peer, each with the classes of which one will do."""
    is_polled = any(poll.peer == name for poll in config.polls)
    retrieves = [GET if method == "get" else MOVE for method in peer.retrieve_by]
    return {
        **({"C-FIND": [FIND]} if is_polled or peer.confirm else {}),
        **({"retrieval": retrieves} if is_polled else {}),
        **({"storage commitment": [COMMITMENT]} if peer.commit else {}),
    }


def _web_peer(entity: Entity, name: str, peer: WebPeer) -> str:
    try:
        echo(entity, peer)
    except Unreachable as error:
        raise UsageError(f"{peer.url} {error}. Check that it runs, and peers.{name}.") from None
    return f"{peer.url} answers QIDO-RS."
