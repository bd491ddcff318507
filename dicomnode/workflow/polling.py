"""Asks a peer for new studies, and takes each once it has stopped growing."""

import logging
import threading
import time
from contextlib import closing
from datetime import date, timedelta

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import Session

from dicomnode.config import Poll
from dicomnode.hashing import digest
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import (
    Search,
    count_in,
    find_studies,
    list_series,
    series_rows,
    sizes_of,
)
from dicomnode.rules import Rule
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.routing import Router
from dicomnode.workflow.states import fail_study, retire
from dicomnode.workflow.tables import JobRow, PollRow, SightingRow, StudyRow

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
        router: Router,
        collector: Collector,
        turn: threading.Lock,
    ) -> None:
        self._poll, self._archive, self._ledger = poll, archive, ledger
        self._router, self._collector, self._turn = router, collector, turn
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
            sightings = session.scalars(select(SightingRow).filter_by(peer=peer, is_open=True))
            unfinished = {seen.study_uid: seen for seen in sightings}
        # A scanner in another time zone may be a day ahead.
        days = (since - timedelta(self._poll.days), date.today() + timedelta(1))
        answers = find_studies(self._archive, Search(days=days), self._poll.match)
        studies = list(answers.rows)
        for uid in unfinished.keys() - {study["StudyInstanceUID"] for study in studies}:
            older = find_studies(self._archive, Search({"StudyInstanceUID": uid})).rows
            studies += older
            if not older:
                unfinished[uid].stated = None  # so that it is looked at again if it comes back
                self._finish(unfinished[uid], f"{peer} no longer has the study.")
        trouble = answers.cut
        for study in studies:
            try:
                if study["StudyInstanceUID"] in unfinished or self._is_wanted(study):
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
            self._put_off(study, seen, str(error))

    def _take_if_settled(self, study: Row, seen: SightingRow) -> None:
        rows = self._collector.series_of(self._archive, study)
        sizes, now = sizes_of(self._archive, seen.study_uid, rows), time.time()
        if sizes != seen.sizes:
            seen.sizes, seen.changed_at = sizes, now
        new = [row for row in rows if seen.taken.get(uid := row["SeriesInstanceUID"]) != sizes[uid]]
        if new and now - seen.changed_at < self._poll.settle_seconds:
            seen.is_open = True
            with self._ledger.transaction() as session:
                session.merge(seen)
            return
        # A screenshot or a video that never comes must not keep the inputs from their job.
        inputs = self._router.wanted(rows)
        for are_inputs in (True, False):
            part = [row for row in new if (row in inputs) == are_inputs]
            if wanted := [list_series(self._archive, seen.study_uid, row) for row in part]:
                self._collector.take(seen.peer, self._archive, study, wanted)
                seen.taken = seen.taken | {series.uid: sizes[series.uid] for series in wanted}
        self._finish(seen, "A later poll succeeded.")

    def _finish(self, seen: SightingRow, why: str) -> None:
        """Nothing is left to take, so no failure stands."""
        with self._ledger.transaction() as session:
            if (job := _job_of(session, seen)) and job.state == "failed":
                retire(job, "superseded", why)
            seen.is_open, seen.failures, seen.job_id = False, 0, None
            session.merge(seen)

    def _put_off(self, row: Row, seen: SightingRow, why: str) -> None:
        """It shows as one failed job, or as another if planning the study has superseded that."""
        seen.is_open, seen.failures = True, seen.failures + 1
        pause = self._poll.every_seconds * (2 ** min(seen.failures - 1, 20) - 1)
        seen.next_try_at = time.time() + min(pause, _LONGEST_PAUSE_SECONDS)
        peer, reason = seen.peer, f"{seen.peer} {why}. Each poll tries again."
        with self._ledger.transaction() as session:
            job = _job_of(session, seen)
            if job is None or job.state == "superseded":
                log.error("A study can't be retrieved: %s %s.", peer, why, extra={"peer": peer})
                study = session.get(StudyRow, seen.study_uid) or StudyRow(
                    uid=seen.study_uid, last_image_at=0, last_heard_at=0, planned=True
                )
                seen.job_id = fail_study(session, study, reason, lambda key: row.get(key, "")).id
            elif job.state == "failed":
                job.reason = reason
            session.merge(seen)


def _job_of(session: Session, seen: SightingRow) -> JobRow | None:
    return session.get(JobRow, seen.job_id) if seen.job_id else None
