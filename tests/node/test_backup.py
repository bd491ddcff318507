import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydicom import dcmread
from sqlalchemy import select

from dicomnode.config import load_config
from dicomnode.errors import UsageError
from dicomnode.workflow.backup import back_up, restore
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import InstanceRow
from tests.support.cohorts import studies
from tests.support.programs import Node, stored, storescp, until


def test_a_backup_under_load_restores_to_an_upgraded_node_that_delivers(tmp_path, monkeypatch):
    gate, copy, enough = tmp_path / "gate", tmp_path / "copy", threading.Event()
    node = Node(tmp_path, f'pipeline = "waits"\noptions.gate = "{gate}"')
    unsent, running, queued = studies(tmp_path / "in", 3)
    (load,) = studies(tmp_path / "load", 1, first=9, Modality="SEG")

    def keep_sending():
        while not enough.is_set():
            assert node.send(*load, options=["+II"])  # new UIDs each time

    assert node.command("health").stdout == "stopped\n"
    with node.running(), ThreadPoolExecutor(1) as beside:
        assert node.send(*unsent)
        until(lambda: node.standing() == ["sending"])
        results = Path(node.jobs()[-1]["folder"]).glob("result/*.dcm")
        made = {dcmread(path).SOPInstanceUID for path in results}
        gate.touch()
        assert node.send(*running, *queued)
        until(lambda: node.standing() == ["queued", "running", "sending"])
        assert node.command("health").returncode == 0
        sender = beside.submit(keep_sending)
        try:
            until(lambda: len(node.spooled()) > 24)
            done = node.command("backup", copy)
        finally:
            enough.set()
        sender.result()
    assert (done.returncode, "Warning" in done.stdout, copy.stat().st_mode & 0o077) == (0, False, 0)
    with Ledger(copy).reading() as session:
        named = set(session.scalars(select(InstanceRow.file).filter_by(job_id=None)))
    assert named == {str(path.relative_to(copy)) for path in copy.glob("spool/*/*")}

    assert "Move it away" in node.command("restore", copy).stderr
    node.data.rename(tmp_path / "lost")
    os.utime(copy, (0, 0))
    assert node.command("restore", copy).returncode == 0
    assert copy.stat().st_mtime == 0  # nothing is written there, so it may be read-only
    gate.unlink()
    monkeypatch.setenv("WAITS_VERSION", "2.0")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        node.finish()
    assert node.standing() == ["delivered"] * 3
    assert {one.SOPInstanceUID for one in stored(pacs, unsent[0])} == made
    for study, version in ((unsent, "1.0"), (running, "2.0"), (queued, "2.0")):
        assert len(stored(pacs, study[0])) == len(made)
        texts = [str(one.value) for one in stored(pacs, study[0], "SR")[0].iterall()]
        assert f"Pipeline waits {version}." in texts

    config = load_config(node.config)
    next(copy.glob("spool/*/*.dcm")).write_bytes(b"rot")
    assert restore(copy, tmp_path / "again", node.config) == 1
    for target, message in ((copy, "not empty"), (node.data / "copy", "outside")):
        with pytest.raises(UsageError, match=message):
            back_up(config.node.data_dir, target)
    with pytest.raises(UsageError, match="no back-up"):
        restore(tmp_path / "in", tmp_path / "never", node.config)
