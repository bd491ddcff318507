"""Tests all that a node depends on, and says what to fix."""

import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom import uid

from dicomnode.config import Config, Peer
from dicomnode.errors import UsageError
from dicomnode.imaging.samples import check_codecs
from dicomnode.network.admission import addresses_of
from dicomnode.network.entity import new_entity
from dicomnode.network.sender import Unreachable, probe
from dicomnode.worker.children import apart
from dicomnode.worker.models import load_models
from dicomnode.workflow.disk import free_gb, has_room, is_in_use
from dicomnode.workflow.node import check_peers
from dicomnode.workflow.routing import Router

_NOTE_CLASS = uid.KeyObjectSelectionDocumentStorage
_CLASSES = {
    "seg": uid.SegmentationStorage,
    "sr": uid.ComprehensiveSRStorage,
    "maps": uid.ParametricMapStorage,
    "pictures": uid.SecondaryCaptureImageStorage,
    "pdf": uid.EncapsulatedPDFStorage,
}


@dataclass(frozen=True)
class Check:
    """What was tested, and what was found or must be fixed."""

    subject: str
    ok: bool
    detail: str


def run_checks(config: Config, file: Path) -> Iterator[Check]:
    """Every check, whatever the earlier ones found. Nothing is changed or stored."""
    pipelines = dict.fromkeys(route.pipeline for route in config.routes)
    checks: dict[str, Callable[[], str]] = {
        "configuration": partial(_configuration, config, file),
        "data folder": partial(_data_folder, config),
        "port": partial(_port, config),
        "codecs": lambda: f"{check_codecs()} transfer syntaxes decode.",
        **{f"pipeline {name}": partial(_models, name) for name in pipelines},
        **{f"peer {name}": partial(_peer, config, name, p) for name, p in config.peers.items()},
    }
    for subject, check in checks.items():
        try:
            yield Check(subject, True, check())
        except UsageError as error:
            yield Check(subject, False, str(error))


def _configuration(config: Config, file: Path) -> str:
    Router(config, file)
    check_peers(config, file)
    return f"Peers: {len(config.peers)}. Routes: {len(config.routes)}."


def _data_folder(config: Config) -> str:
    wanted = config.node.data_dir
    folder = next(path for path in (wanted, *wanted.parents) if os.access(path, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"{folder} is no folder that this user can write. Change node.data_dir.")
    free = f"{wanted} has {free_gb(folder):.1f} GB free"
    if not has_room(folder):
        raise UsageError(f"{free}, so images are refused. Make room.")
    is_low = free_gb(folder) < config.retention.min_free_gb
    return f"{free}, so finished studies are deleted early." if is_low else f"{free}."


def _port(config: Config) -> str:
    node = config.node
    where = f"{node.host}:{node.port}"
    if is_in_use(node.data_dir):
        return "The node is running."
    try:
        family = socket.AF_INET6 if ":" in node.host else socket.AF_INET
        socket.create_server((node.host, node.port), family=family).close()
    except OSError as error:
        raise UsageError(
            f"Can't listen on {where}: {error.strerror}. "
            "Stop what is using it, or change node.host or node.port."
        ) from None
    return f"{where} is free."


def _models(pipeline: str) -> str:
    names = apart(load_models, pipeline)
    return f"Its models load: {', '.join(names)}." if names else "It loads, and has no models."


def _peer(config: Config, name: str, peer: Peer) -> str:
    if not addresses_of(peer.host):
        raise UsageError(f"The host {peer.host} can't be found. Correct peers.{name}.host.")
    if not peer.port:
        return "It has no port, so only its host was looked up."
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    try:
        taken = probe(new_entity(config.node.ae_title), peer, [*_CLASSES.values(), _NOTE_CLASS])
    except Unreachable as error:
        raise UsageError(
            f"{where} {error}. Check that it runs, that peers.{name} has its host, port and "
            f"ae_title, and that it lists {config.node.ae_title} as a caller."
        ) from None
    if not any(name in route.send_to for route in config.routes):
        return f"{where} answers."
    if lacking := [kind for kind in peer.objects if _CLASSES[kind] not in taken]:
        raise UsageError(
            f"{where} does not accept {', '.join(lacking)}. Enable "
            f"{', '.join(_CLASSES[kind].name for kind in lacking)} there, or change "
            f"peers.{name}.objects or peers.{name}.syntaxes."
        )
    has_notes = peer.rejection_notes and _NOTE_CLASS in taken
    notes = "and rejection notes" if has_notes else "but gets no rejection notes"
    return f"{where} accepts {', '.join(peer.objects)}, {notes}."
