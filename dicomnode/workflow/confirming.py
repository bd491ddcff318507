"""Before a result leaves: asks the PACS whether the series is whole, and whose it is."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from sqlalchemy import select

from dicomnode.config import NodeSettings
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import Search, find_studies, list_series
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retrieval import differences
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.states import WAITING
from dicomnode.workflow.tables import LISTINGS, InstanceRow, JobRow, StudyRow

log = logging.getLogger(__name__)
_MOST_REFETCHES = 2
_PAUSE_SECONDS = (1.0, 30.0)


@dataclass(frozen=True)
class Word:
    """What the peers say of a job."""

    waits: str | None = None
    """Why it should wait for up to `gather_seconds`."""
    doubt: str | None = None
    """Why it is to be held when its wait is over."""


class Confirmer:
    """Its words are not stored: after a restart, it asks again."""

    def __init__(
        self,
        node: NodeSettings,
        archives: Mapping[str, Archive],
        ledger: Ledger,
        spool: Spool,
        router: Router,
        collector: Collector,
    ) -> None:
        self._node, self._archives, self._ledger = node, archives, ledger
        self._spool, self._router, self._collector = spool, router, collector
        self._words: dict[tuple[int, float], tuple[Word, float]] = {}
        self._refetches = Counter[int]()

    def word_on(self, job: JobRow) -> Word | None:
        """None until the peers have been asked since the study's last image."""
        if job.is_draft or job.study.origin or not self._archives:
            return Word()
        return self._words.get((job.id, job.study.last_heard_at), (None,))[0]

    def sweep(self) -> None:
        """Ask about each finished job whose study is quiet, and again while it waits."""
        with self._ledger.reading() as session:
            live = session.scalars(WAITING.where(StudyRow.origin.is_(None)))
            jobs = {(job.id, job.study.last_heard_at): job for job in live if job.outcome}
        self._words = {key: word for key, word in self._words.items() if key in jobs}
        self._refetches = Counter({number: self._refetches[number] for number, _ in jobs})
        quiet_seconds, silent = self._node.quiet_seconds, dict[str, Unreachable]()
        for key, job in sorted(jobs.items(), key=lambda pair: not pair[1].urgent):
            quiet_at = 0 if job.is_whole else job.study.last_heard_at + quiet_seconds
            earlier, ask_at = self._words.get(key, (None, quiet_at))
            if time.time() >= ask_at:
                word = self._ask(job, earlier, silent)
                pause = sorted([*_PAUSE_SECONDS, quiet_seconds])[1]
                if word.waits and word != earlier:
                    self._tell(job, word.waits)
                self._words[key] = word, time.time() + pause

    def _ask(self, job: JobRow, earlier: Word | None, silent: dict[str, Unreachable]) -> Word:
        words = []
        for name, archive in self._archives.items():
            try:
                with closing(archive):
                    studies = self._find(job, name, silent)
                    words += [self._compare(job, name, archive, study) for study in studies]
            except Unreachable as error:  # silence does not undo what it has said
                words.append(
                    Word(
                        f"{name} can't confirm it: it {error}.", earlier.doubt if earlier else None
                    )
                )
        return Word(
            " ".join(filter(None, (word.waits for word in words))) or None,
            " ".join(dict.fromkeys(filter(None, (word.doubt for word in words)))) or None,
        )

    def _find(self, job: JobRow, name: str, silent: dict[str, Unreachable]) -> Sequence[Row]:
        """A peer that has stalled is waited for once in a sweep, and not once for each job."""
        if name not in silent:
            try:
                search = Search({"StudyInstanceUID": job.study_uid})
                return find_studies(self._archives[name], search).rows
            except Unreachable as error:
                silent[name] = error
        raise silent[name]

    def _compare(self, job: JobRow, name: str, archive: Archive, study: Row) -> Word:
        ours = (
            select(LISTINGS)
            .where(LISTINGS.c.StudyInstanceUID == job.study_uid)
            .where(LISTINGS.c.SeriesInstanceUID.in_(job.series_uids))
            .where(select(InstanceRow.id).filter_by(listing=LISTINGS.c.key).exists())
        )
        with self._ledger.reading() as session:
            listings = session.execute(ours).mappings().all()
        for listing in listings:
            if keys := differences(study, listing.__getitem__):
                return Word(None, f"{name} has this study under another {' and '.join(keys)}.")
        if job.is_whole:
            return Word()
        rows = self._collector.series_of(archive, study)
        wanted = self._router.wanted(rows, job.pipeline)
        held = self._spool.held(job.study_uid)
        listed = [
            list_series(archive, job.study_uid, row)
            for row in rows
            if row["SeriesInstanceUID"] in job.series_uids or row in wanted
        ]
        short = [series for series in listed if series.lacks(held.get(series.uid, ()))]
        if own := [series for series in short if series.uid in job.series_uids]:
            count = sum(series.lacks(held.get(series.uid, ())) for series in own)
            doubt = f"{name} has {count} more image{'s' * (count > 1)} of its series."
            if self._refetches[job.id] < _MOST_REFETCHES:
                self._refetches[job.id] += 1
                try:
                    self._collector.take(name, archive, study, own)
                except Unreachable as error:
                    log.warning("Job %d: %s %s.", job.id, name, error, extra={"job": job.id})
            return Word(doubt, doubt)
        if short:
            return Word(f"{name} has {len(short)} more series that may be an input.")
        return Word()

    def _tell(self, job: JobRow, why: str) -> None:
        log.info("Job %d waits: %s", job.id, why, extra={"job": job.id})
        with self._ledger.transaction() as session:
            row = session.get_one(JobRow, job.id)
            if row.state == "waiting":
                row.reason = " ".join(filter(None, [why, row.refusal]))
