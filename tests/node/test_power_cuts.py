"""The spool after all that was not flushed is lost."""

import hashlib
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydicom import dcmread
from sqlalchemy import insert, select, update

from dicomnode.config import Config
from dicomnode.imaging.files import content_of
from dicomnode.imaging.instances import read_instance
from dicomnode.network.dimse_archive import MOVE_ID
from dicomnode.workflow import collecting
from dicomnode.workflow.backup import back_up, restore
from dicomnode.workflow.claims import Claims, stage
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.intake import Intake
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retrieval import Retriever
from dicomnode.workflow.spool import SET_ASIDE, Spool, contents_of, is_as_received
from dicomnode.workflow.tables import AuditRow, InstanceRow, LabelRow, StudyRow
from tests.support.power import Disk
from tests.support.scans import series


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "data").mkdir()
    with closing(Ledger(tmp_path / "data")) as ledger:
        ledger.migrate()
        yield ledger


def claims_in(folder):
    return Claims(Config(node={"data_dir": folder}).node)


def store(spool, path, claims=None, originator=None):
    with closing(Intake(spool, "SCANNER", lambda _: None, claims)) as intake:
        intake.write(path.read_bytes())
        intake.keep(originator)


def restarted(folder):
    """The rows of a node that has started there. Each must have its file and its study."""
    with closing(Ledger(folder)) as ledger:
        spool = Spool(ledger, "RENAMED")
        Collector(ledger, spool, claims_in(folder), lambda _: None)
        spool.sweep()
        with ledger.reading() as session:
            rows = session.scalars(select(InstanceRow).order_by(InstanceRow.received_at)).all()
            for column in (StudyRow.uid, LabelRow.study_uid, AuditRow.study_uid):
                assert set(session.scalars(select(column))) == {row.study_uid for row in rows}
    assert sorted(folder.glob("spool/*/*")) == sorted(folder / row.file for row in rows)
    assert all(is_as_received(folder / row.file) for row in rows)
    return rows


def uids(paths):
    return [dcmread(path).SOPInstanceUID for path in paths]


def test_a_cut_at_any_moment_loses_no_acknowledged_image(ledger, tmp_path, monkeypatch):
    paths = [*series(tmp_path / "a")[:2], series(tmp_path / "b")[0]]
    acknowledged, cuts = [], []

    def cut():
        cuts.extend((remains, list(acknowledged)) for remains in disk.after_a_cut())

    disk = Disk(ledger, monkeypatch, cut)
    spool = Spool(ledger, "NODE")
    cuts.clear()
    for path in paths:
        store(spool, path)
        acknowledged += uids([path])
        cut()
        if path == paths[1]:
            spool.incoming.settle()
    monkeypatch.undo()
    for number, (remains, promised) in enumerate(cuts):
        rows = restarted(remains.lay_out(tmp_path / f"cut{number}"))
        assert [row.uid for row in rows][: len(promised)] == promised
        assert all((row.calling, row.called) == ("SCANNER", "NODE") for row in rows)


@pytest.mark.parametrize("loss", ["its end", "a block"])
def test_a_file_that_reached_the_disk_in_part_is_dropped(ledger, tmp_path, monkeypatch, loss):
    disk = Disk(ledger, monkeypatch)
    store(Spool(ledger, "NODE"), series(tmp_path / "in")[0])
    folder = disk.after_a_cut()[0].lay_out(tmp_path / "cut")
    (file,) = (path for path in folder.glob("spool/incoming/*") if path.stat().st_size)
    data = file.read_bytes()
    file.write_bytes(data[:-512] + (bytes(512) if loss == "a block" else b""))
    assert restarted(folder) == []


def test_a_restart_does_not_send_an_image_again(ledger, tmp_path):
    store(Spool(ledger, "NODE"), series(tmp_path / "in")[0])
    with ledger.writing() as connection:
        connection.execute(update(InstanceRow).values(skipped=SET_ASIDE))
    assert [row.skipped for row in restarted(ledger.data_dir)] == [SET_ASIDE]


def test_a_study_that_a_restart_would_bring_back_is_not_deleted(ledger, tmp_path):
    spool, path = Spool(ledger, "NODE"), series(tmp_path / "in")[0]
    store(spool, path)
    with spool.closed_to(study_uid := dcmread(path).StudyInstanceUID) as folder:
        assert folder is None
    spool.sweep()
    with spool.closed_to(study_uid) as folder:
        assert len(list(folder.iterdir())) == 1


def test_a_receipt_is_no_part_of_what_an_image_holds(ledger, tmp_path):
    """One that can't be decoded is known by its bytes, when it comes again after deletion."""
    path = series(tmp_path / "in")[0]
    path.write_bytes(path.read_bytes()[:-100])
    store(Spool(ledger, "NODE"), path)
    (stored,) = ledger.data_dir.glob("spool/*/*.dcm")
    assert content_of(read_instance(stored)) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_what_a_retrieve_has_claimed_never_reaches_the_routes(ledger, tmp_path, monkeypatch):
    disk, claims = Disk(ledger, monkeypatch), claims_in(ledger.data_dir)
    path = series(tmp_path / "in")[0]
    with claims.on(dcmread(path).SeriesInstanceUID, "SCANNER"):
        store(Spool(ledger, "NODE"), path, claims, ("DICOMNODE", MOVE_ID))
        folder = disk.after_a_cut()[0].lay_out(tmp_path / "cut")
    assert max(file.stat().st_size for file in folder.glob("spool/incoming/*")) > 0
    assert restarted(folder) == []


def test_a_retrieved_series_enters_whole_or_not_at_all(ledger, tmp_path, monkeypatch):
    paths, cuts = series(tmp_path / "in")[:2], []

    def retrieve(self, study, wanted, folder, held):
        (folder / "1.2").mkdir()
        for path in paths:
            stage(read_instance(Path(shutil.copy(path, folder))), folder / "1.2")

    monkeypatch.setattr(Retriever, "study", retrieve)
    monkeypatch.setattr(collecting, "title_of", lambda *_: "PACS")
    disk = Disk(ledger, monkeypatch, lambda: cuts.extend(disk.after_a_cut()))
    collector = Collector(ledger, Spool(ledger, "NODE"), claims_in(ledger.data_dir), lambda _: None)
    collector.take("pacs", None, {"StudyInstanceUID": "1"}, [SimpleNamespace(uid="1.2")])
    last = disk.after_a_cut()
    monkeypatch.undo()
    counts = [len(restarted(one.lay_out(tmp_path / f"{n}"))) for n, one in enumerate(cuts + last)]
    assert (set(counts), set(counts[-len(last) :])) == ({0, 2}, {2})


def test_a_backup_before_the_restart_has_every_acknowledged_image(ledger, tmp_path, monkeypatch):
    disk, path = Disk(ledger, monkeypatch), series(tmp_path / "in")[0]
    store(Spool(ledger, "NODE"), path)
    back_up(disk.after_a_cut()[0].lay_out(tmp_path / "cut"), tmp_path / "copy")
    restore(tmp_path / "copy", tmp_path / "restored", tmp_path / "ae_config.toml")
    assert [row.uid for row in restarted(tmp_path / "restored")] == uids([path])


def test_a_spool_from_before_receipts_opens_whole(ledger, tmp_path):
    """Its files are named by all their bytes, and what lay in `incoming` was unacknowledged."""
    kept, unacknowledged = series(tmp_path / "in")[:2]
    image, root = dcmread(kept), ledger.data_dir
    study_uid = image.StudyInstanceUID
    hashes = (
        hashlib.sha256(data).hexdigest()[:32] for data in (study_uid.encode(), kept.read_bytes())
    )
    file = root / "spool/{}/{}.dcm".format(*hashes)
    for source, target in ((kept, file), (unacknowledged, root / "spool/incoming" / ("0" * 32))):
        target.parent.mkdir(parents=True)
        shutil.copy(source, target)
    row = {
        "file": str(file.relative_to(root)), "uid": image.SOPInstanceUID, "study_uid": study_uid,
        "series_uid": image.SeriesInstanceUID, "sop_class": image.SOPClassUID, "number": "1",
        "calling": "SCANNER", "called": "NODE", "received_at": 1,
    }  # fmt: skip
    with ledger.writing() as connection:
        connection.execute(insert(InstanceRow), row)
    spool = Spool(ledger, "NODE")
    assert (list(root.glob("spool/*/*")), is_as_received(file)) == ([file], True)
    store(spool, kept)  # a copy is still known for one
    assert [one.path for one in contents_of(ledger, study_uid).images] == [file]
    assert list(root.glob("spool/*/*.dcm")) == [file]
