"""Retrieves the past studies that people have asked for at the console."""

from contextlib import closing

from sqlalchemy import select, update

from dicomnode.config import Config
from dicomnode.imaging.instances import Instance
from dicomnode.network.calling import Unreachable
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import Row
from dicomnode.network.remotes import archive_of
from dicomnode.network.searching import list_series, series_rows, sizes_of
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.labels import label_of
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retrieval import Retriever
from dicomnode.workflow.spool import study_folder
from dicomnode.workflow.states import fail_study, retire
from dicomnode.workflow.tables import JobRow, LabelRow, StudyRow

_NEXT = (
    select(StudyRow)
    .filter_by(planned=False)
    .where(StudyRow.awaited.is_not(None))
    .order_by(StudyRow.last_image_at)
    .limit(1)
)


class Bringer:
    """One study at a time. A failure shows as a failed job, whose retry asks again."""

    def __init__(self, config: Config, ledger: Ledger, entity: Entity, claims: Claims) -> None:
        self._config, self._ledger, self._entity, self._claims = config, ledger, entity, claims

    def sweep(self) -> bool:
        """Retrieve one study. True if one was awaited."""
        with self._ledger.reading() as session:
            study = session.scalars(_NEXT).first()
        if study is None or study.awaited is None:
            return False
        name = study.awaited["peer"]
        try:
            self._arrived(study.uid, self._retrieve(study.uid, name, study.awaited["row"])[0])
        except Unreachable as error:
            if not self._entity.is_closed:
                self._failed(study.uid, f"{name} {error}.")
        return True

    def _retrieve(self, own_uid: str, name: str, row: Row) -> list[Instance]:
        if name not in self._config.destinations:
            raise Unreachable("is no longer in the configuration")
        uid, folder = row["StudyInstanceUID"], self._ledger.data_dir / study_folder(own_uid)
        with closing(archive_of(self._entity, self._config.peers[name])) as archive:
            if not (rows := series_rows(archive, row)):
                raise Unreachable("lists no series of images in it")
            sizes = sizes_of(archive, uid, rows)
            wanted = [list_series(archive, uid, one) for one in rows]
            instances = Retriever(archive, self._claims).study(row, wanted, folder)
            if sizes_of(archive, uid, series_rows(archive, row)) != sizes:
                raise Unreachable("is still receiving its images; retry later")
        return instances

    def _arrived(self, uid: str, image: Instance) -> None:
        with self._ledger.transaction() as session:
            session.get_one(StudyRow, uid).awaited = None
            label = label_of(uid, image.tags.text)
            session.execute(update(LabelRow).filter_by(study_uid=uid).values(label))

    def _failed(self, uid: str, why: str) -> None:
        with self._ledger.transaction() as session:
            for earlier in session.scalars(select(JobRow).filter_by(study_uid=uid, state="failed")):
                retire(earlier, "superseded", "It was tried again.")
            study = session.get_one(StudyRow, uid)
            study.planned = True
            fail_study(session, study, why)
