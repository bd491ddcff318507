"""Takes back results that were sent, and then superseded or withdrawn."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from sqlalchemy import exists, or_, select
from sqlalchemy.orm import aliased

from dicomnode.workflow.disk import flush
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.outbox import NOTE_ENDING, entries_for, is_intact
from dicomnode.workflow.tables import UNDER_WAY, JobRow, StudyRow

_other = aliased(JobRow)
# A superseded result stays in view until its replacement is ready to leave.
_BUSY = exists().where(_other.study_uid == JobRow.study_uid, _other.state.in_(UNDER_WAY))
_NEXT = (
    select(JobRow)
    .filter_by(take_back=True)
    .join(StudyRow)
    .where(or_(JobRow.state == "withdrawn", StudyRow.planned & ~_BUSY))
    .limit(1)
)


class Retractor:
    """Writes a rejection note for each peer that may hold such a result."""

    def __init__(self, ledger: Ledger, destinations: Collection[str]) -> None:
        self._ledger, self._root, self._destinations = ledger, ledger.data_dir, destinations

    def sweep(self) -> bool:
        """Put one job's notes in the outbox. True if there was such a job."""
        held: dict[str, list[Path]] = defaultdict(list)
        with self._ledger.reading() as session:
            job = session.scalars(_NEXT).first()
            if job is None:
                return False
            for item in job.sent:
                if item.state != "pulled" or item.peer in self._destinations:
                    held[item.peer].append(self._root / item.file)
        notes = [
            entry
            for number, (peer, paths) in enumerate(held.items(), start=1)
            if all(map(is_intact, paths))  # retention may have been here
            for entry in entries_for(self._root, [self._write(job, number, paths)], [peer])
        ]
        with self._ledger.transaction() as session:
            job = session.get_one(JobRow, job.id)
            if job.take_back:  # or else it has been wanted again meanwhile
                job.take_back = False
                job.outbox.extend(notes)
        return True

    def _write(self, job: JobRow, number: int, paths: list[Path]) -> Path:
        from dicomnode.results.rejection import write_rejection_note  # highdicom is slow to import

        file = job_folder(job.id) / f"{number}_{NOTE_ENDING}"
        write_rejection_note(self._root / file, paths, f"These results were {job.state}.")
        flush(self._root / file)
        flush(self._root / file.parent)
        return file
