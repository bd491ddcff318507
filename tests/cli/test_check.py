import errno
import json
import os
import socket

import pytest

from dicomnode.config import load_config
from dicomnode.errors import UsageError
from dicomnode.workflow.checks import run_checks
from dicomnode.workflow.node import running_node
from tests.support.programs import Node, echo, free_port, narrow_profile, orthanc, storescp, until


def test_the_shipped_configuration_passes_with_orthanc_and_nothing_is_stored(tmp_path):
    node = Node.shipped(tmp_path)
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get:
        done = node.command("check")
        assert json.loads(get("/instances")) == []
    assert done.returncode == 0, done.stdout
    assert "ok  pipeline liver_lesions: Its models load: " in done.stdout
    assert "accepts seg, sr, maps, pictures, pdf, and rejection notes." in done.stdout
    assert not node.data.exists()


def test_every_fault_is_named_with_its_fix_in_one_run(tmp_path):
    away = f'[peers.away]\nae_title = "AWAY"\nhost = "127.0.0.1"\nport = {free_port()}'
    node = Node(tmp_path, 'pipeline = "broken"', extra=away)
    node.data.write_text("a file")
    old = narrow_profile(tmp_path / "cfg", "VerificationSOPClass", "SecondaryCaptureImageStorage")
    with (
        storescp(tmp_path / "pacs", node.pacs_port, *old),
        socket.create_server(("127.0.0.1", node.port)),
    ):
        until(lambda: echo(node.pacs_port))
        done = node.command("check", "--json")
    faults = {one["subject"]: one["detail"] for one in json.loads(done.stdout) if not one["ok"]}
    fixes = {
        "configuration": "routes[1].pipeline",
        "data folder": "Change node.data_dir",
        "port": "Stop what is using it",
        "pipeline broken": "Reinstall it",
        "peer pacs": "does not accept seg, sr, maps, pdf. Enable Segmentation Storage",
        "peer away": "does not answer. Check that it runs",
    }
    assert (done.returncode, faults.keys()) == (2, fixes.keys())
    assert all(fix in faults[subject] for subject, fix in fixes.items())


def test_a_file_system_without_hard_links_is_named_before_any_image_comes(tmp_path, monkeypatch):
    def as_on_exfat(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", as_on_exfat)
    scanner = 'peers.scanner = { ae_title = "CT1", host = "127.0.0.1" }'
    (file := tmp_path / "ae_config.toml").write_text(f"{scanner}\nnode.port = {free_port()}")
    (fault,) = (one for one in run_checks(load_config(file), file) if not one.ok)
    assert fault.subject == "data folder"
    assert "has no hard links" in fault.detail
    assert list(tmp_path.iterdir()) == [file]
    with pytest.raises(UsageError, match="has no hard links"), running_node(file):
        pass
