"""Retrieves for the live routes. Nothing enters the spool until all that was wanted has come."""

import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from dicomnode.hashing import digest
from dicomnode.network.archive import Archive
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import Series, series_rows
from dicomnode.workflow.claims import Claims, delete_stale
from dicomnode.workflow.disk import flush
from dicomnode.workflow.intake import Intake
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retrieval import Retriever, title_of
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.tables import JobRow, OutboxRow

RETRIEVING = "retrieving"
"""The folder in which series lie until they are whole."""
_CALLING = "calling"
"""The file that marks a folder as whole, and names its source."""


class Collector:
    """Shared by the polls and by confirmation. `notice` is as for `Intake`."""

    def __init__(
        self, ledger: Ledger, spool: Spool, claims: Claims, notice: Callable[[str], None]
    ) -> None:
        self._ledger, self._spool, self._claims, self._notice = ledger, spool, claims, notice
        self._root = ledger.data_dir / RETRIEVING
        self._root.mkdir(exist_ok=True)
        for marker in self._root.glob(f"*/{_CALLING}"):  # half a series must not look whole
            self._feed(marker.parent)

    def series_of(self, archive: Archive, study: Row) -> list[Row]:
        """A study's series of images at a peer, without the results that were sent there."""
        ours = select(OutboxRow.series_uid).join(JobRow)
        with self._ledger.reading() as session:
            own = set(session.scalars(ours.where(JobRow.study_uid == study["StudyInstanceUID"])))
        return [row for row in series_rows(archive, study) if row["SeriesInstanceUID"] not in own]

    def take(self, name: str, archive: Archive, study: Row, wanted: Sequence[Series]) -> None:
        """Add what the spool lacks of some series. Raises `Unreachable`."""
        study_uid = study["StudyInstanceUID"]
        # A poll and a confirmation may be after the same study.
        folder = self._root / digest([name, study_uid, threading.get_ident()])[:32]
        folder.mkdir(exist_ok=True)
        folder.touch()
        held = self._spool.held(study_uid)
        Retriever(archive, self._claims).study(study, wanted, folder, held)
        for path in folder.iterdir():  # left by a try at other series
            if path.name not in {series.uid for series in wanted}:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        (draft := folder / "draft").write_text(title_of(name, archive), "utf-8")
        for path in (*folder.iterdir(), folder):
            flush(path)
        draft.replace(folder / _CALLING)
        self._feed(folder)

    def _feed(self, folder: Path) -> None:
        """The folder is kept until the spool is on disk, so a restart does this again."""
        for path in (folder, self._root, self._ledger.data_dir):
            flush(path)
        calling = (folder / _CALLING).read_text("utf-8")
        with closing(Intake(self._spool, calling, self._notice, None)) as intake:
            for path in sorted(folder.glob("*/*.dcm")):
                intake.adopt(path)
        self._spool.incoming.settle()
        shutil.rmtree(folder)

    def sweep(self) -> None:
        """Delete the parts of studies that never came whole."""
        self._claims.sweep()
        delete_stale(self._root)
