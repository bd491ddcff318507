"""Asks a peer for new studies, and takes each once it has stopped growing."""

import logging
import threading
import time
from contextlib import closing
from datetime import date, timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert

from dicomnode.config import Poll
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import Search, count_in, find_studies, list_series, series_rows
from dicomnode.rules import Rule
from dicomnode.worker.job import digest
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.states import fail_study
from dicomnode.workflow.tables import PollRow, SightingRow, StudyRow

log = logging.getLogger(__name__)
_MODALITIES = "ModalitiesInStudy"
_LONGEST_PAUSE_SECONDS = 3600


class Poller:
    """One `[[polls]]` entry. The polls of one peer share a `turn`."""

    def __init__(
        self,
        poll: Poll,
        archive: Archive,
        ledger: Ledger,
        collector: Collector,
        turn: threading.Lock,
    ) -> None:
        self._poll, self._archive, self._ledger = poll, archive, ledger
        self._collector, self._turn = collector, turn
        self._key = digest([poll.peer, poll.match])
        self._rule = Rule.parse(poll.match)
        self._trouble: str | None = None

    def sweep(self) -> None:
        """Poll once."""
        with self._turn, closing(self._archive):
            try:
                trouble = self._look()
            except Unreachable as error:
                trouble = str(error)
        if trouble and trouble != self._trouble and not self._archive.entity.is_closed:
            peer = self._poll.peer
            log.error("A poll may miss studies: %s %s.", peer, trouble, extra={"peer": peer})
        self._trouble = trouble

    def _look(self) -> str | None:
        """Why the answer was not whole, if so. The next poll then covers the same days again."""
        peer, started_at = self._poll.peer, time.time()
        with self._ledger.transaction() as session:
            first = insert(PollRow).values(key=self._key, answered_at=started_at)
            session.execute(first.on_conflict_do_nothing())
            since = date.fromtimestamp(session.get_one(PollRow, self._key).answered_at)
            unfinished = select(SightingRow.study_uid).filter_by(peer=peer, is_open=True)
            open_uids = set(session.scalars(unfinished))
        # A scanner in another time zone may be a day ahead.
        days = (since - timedelta(self._poll.days), date.today() + timedelta(1))
        answers = find_studies(self._archive, Search(days=days), self._poll.match)
        studies = list(answers.rows)
        for uid in open_uids - {study["StudyInstanceUID"] for study in studies}:
            older = find_studies(self._archive, Search({"StudyInstanceUID": uid})).rows
            studies += older
            if not older:  # it has been deleted there
                with self._ledger.transaction() as session:
                    session.get_one(SightingRow, (peer, uid)).is_open = False
        trouble = answers.cut
        for study in studies:
            try:
                if study["StudyInstanceUID"] in open_uids or self._is_wanted(study):
                    self._visit(study)
            except Unreachable as error:
                trouble = str(error)
        if not trouble:
            with self._ledger.transaction() as session:
                session.get_one(PollRow, self._key).answered_at = started_at
        return trouble

    def _is_wanted(self, study: Row) -> bool:
        """Matched here, as a route would: peers differ in letter case and in the keys they heed."""
        values = dict(study)
        if _MODALITIES in self._poll.match and not study.get(_MODALITIES):
            rows = series_rows(self._archive, study)
            values[_MODALITIES] = "\\".join(row.get("Modality", "") for row in rows)
        return self._rule.holds(
            lambda key: tuple(values[key].split("\\")) if values.get(key) else None
        )

    def _visit(self, study: Row) -> None:
        key = {"peer": self._poll.peer, "study_uid": study["StudyInstanceUID"]}
        with self._ledger.reading() as session:
            seen = session.get(SightingRow, key) or SightingRow(
                **key, sizes={}, changed_at=0.0, taken={}, is_open=True, failures=0, next_try_at=0.0
            )
        stated = count_in(study, "NumberOfStudyRelatedInstances")
        if (
            stated and stated == seen.stated and not seen.is_open
        ) or time.time() < seen.next_try_at:
            return
        try:
            seen.stated = stated
            self._take_if_settled(study, seen)
        except Unreachable as error:
            if self._archive.entity.is_closed:
                raise
            self._put_off(seen, str(error))
        with self._ledger.transaction() as session:
            session.merge(seen)

    def _take_if_settled(self, study: Row, seen: SightingRow) -> None:
        rows = self._collector.series_of(self._archive, study)
        listed = partial(list_series, self._archive, seen.study_uid)
        sizes = {
            row["SeriesInstanceUID"]: count_in(row, "NumberOfSeriesRelatedInstances")
            or len(listed(row).classes)
            for row in rows
        }
        now = time.time()
        if sizes != seen.sizes:
            seen.sizes, seen.changed_at = sizes, now
        new = {uid for uid, size in sizes.items() if seen.taken.get(uid) != size}
        seen.is_open = bool(new)
        if new and now - seen.changed_at >= self._poll.settle_seconds:
            wanted = [listed(row) for row in rows if row["SeriesInstanceUID"] in new]
            self._collector.take(seen.peer, self._archive, study, wanted)
            seen.taken, seen.is_open, seen.failures = sizes, False, 0

    def _put_off(self, seen: SightingRow, why: str) -> None:
        """The first failure shows as a failed job, which the study supersedes when it comes."""
        seen.is_open, seen.failures = True, seen.failures + 1
        pause = self._poll.every_seconds * (2 ** min(seen.failures - 1, 20) - 1)
        seen.next_try_at = time.time() + min(pause, _LONGEST_PAUSE_SECONDS)
        if seen.failures > 1:
            return
        log.error("A study can't be retrieved: %s %s.", seen.peer, why, extra={"peer": seen.peer})
        with self._ledger.transaction() as session:
            study = session.get(StudyRow, seen.study_uid) or StudyRow(
                uid=seen.study_uid, last_image_at=0, last_heard_at=0, planned=True
            )
            fail_study(session, study, f"{seen.peer} {why}. Each poll tries again.")
