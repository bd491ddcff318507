"""Analyses past studies into a folder. They never enter the spool, so no live route sees them."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from dicomnode.config import Config, Route
from dicomnode.errors import UsageError
from dicomnode.hashing import digest
from dicomnode.imaging.files import why_skipped
from dicomnode.imaging.instances import PATIENT_KEYS, Instance
from dicomnode.imaging.series import stacks_of
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.listener import Listener
from dicomnode.network.remotes import deliver
from dicomnode.network.searching import PAUSES_SECONDS, count_in, list_series, series_rows, sizes_of
from dicomnode.network.services import Services
from dicomnode.worker.job import RESULT, Job, read_result
from dicomnode.worker.local import LocalWorker
from dicomnode.worker.planning import Plan, by_study
from dicomnode.worker.priors import Offer, has_prior, with_prior
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.disk import flush, is_in_use, locked
from dicomnode.workflow.fetch.records import Outcome, Record, write_summary
from dicomnode.workflow.intake import ClaimsOnly
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.outbox import entries_for, is_intact, is_wanted
from dicomnode.workflow.prior_search import offers_in, retrieve_priors
from dicomnode.workflow.retrieval import Retriever, title_of
from dicomnode.workflow.routing import Router
from dicomnode.workflow.status import has_live_work
from dicomnode.workflow.tables import AuditRow

_NICENESS, _LIVE_CHECK_SECONDS = 10, 0.5
_COUNT = "NumberOfStudyRelatedInstances"


@dataclass(frozen=True)
class Terms:
    """How to fetch. `tell` is told why nothing is happening."""

    source: str
    out: Path
    send_to: Sequence[str]
    per_minute: float
    keep_images: bool
    actor: str
    tell: Callable[[str], None]


def research_routes(config: Config, send_to: Sequence[str]) -> list[Route]:
    """The configured routes, with neither their peers nor their "not analysed" pictures."""
    for number, route in enumerate(config.routes, start=1):
        if route.review and send_to:
            raise UsageError(
                f"routes[{number}] holds its results for review, which --send-to would pass by. "
                "Name the pipeline with --pipeline."
            )
    return [r.model_copy(update={"send_to": (), "refusal_picture": False}) for r in config.routes]


class Fetch:
    """One run of `dicomnode fetch`, as a context manager."""

    def __init__(self, config: Config, terms: Terms, archive: Archive, router: Router) -> None:
        self._config, self._terms, self._archive, self._router = config, terms, archive, router
        self._parts, self._next_at = ExitStack(), 0.0
        self._claims = Claims(config.node)
        self._ledger = Ledger(config.node.data_dir)

    def __enter__(self) -> "Fetch":
        out = self._terms.out
        self._parts.enter_context(locked(out, UsageError(f"Another fetch is writing to {out}.")))
        self._parts.callback(self._ledger.close)
        self._ledger.migrate()
        self._parts.callback(write_summary, out)
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    def study(self, study: Row) -> tuple[Record, list[str]]:
        """Do what is left to do for a study. Also gives what is amiss at the receiving peers."""
        folder = self._terms.out / study["StudyInstanceUID"]
        folder.mkdir(exist_ok=True)
        record, superseded = Record.read(folder), []
        patient = [study.get(key) for key in PATIENT_KEYS]
        work = digest([self._router.fingerprint, self._terms.keep_images, patient])
        is_done = record.done == work and all((folder / o.folder).is_dir() for o in record.outcomes)
        if not is_done or self._has_changed(study, record):
            if record.is_of_another_patient(study):
                shutil.rmtree(self._images_in(folder), ignore_errors=True)
            superseded = record.renew(study, self._analyse(study, folder, record))
            is_over = not any(o.status in ("failed", "not retrieved") for o in record.outcomes)
            record.done = work if is_over else ""
            record.write(folder)
        if record.done and not self._terms.keep_images:
            shutil.rmtree(self._images_in(folder), ignore_errors=True)
        to_delete = [
            f"{name} has the superseded result in {folder / one.folder}: delete it there."
            for one in superseded
            for name in record.sent.get(one.folder, ())
        ]
        return record, [*to_delete, *self._send(record, folder)]

    def _images_in(self, folder: Path) -> Path:
        return folder / ("images" if self._terms.keep_images else ".images")

    def _has_changed(self, study: Row, record: Record) -> bool:
        """The study's own count also grows with reports, and with the results that are sent."""
        if count_in(study, _COUNT) == count_in(record.study, _COUNT):
            return False
        try:
            with closing(self._archive):
                return self._wanted(study)[1] != record.sizes
        except Unreachable:
            return True

    def _wanted(self, study: Row) -> tuple[Sequence[Row], dict[str, int]]:
        """The series to retrieve, and their sizes."""
        rows = series_rows(self._archive, study)
        # A study of reports alone has none, but then the peer names their modalities.
        if not rows and study.get("ModalitiesInStudy") in (None, ""):
            raise Unreachable("lists no series of images in it")
        rows = rows if self._terms.keep_images else self._router.wanted(rows)
        return rows, sizes_of(self._archive, study["StudyInstanceUID"], rows)

    def _analyse(self, study: Row, folder: Path, record: Record) -> list[Outcome]:
        try:
            with closing(self._archive):
                instances, record.sizes = self._retrieve(study, folder)
        except Unreachable as error:
            return [self._not_retrieved(error)]
        images = [one for one in instances if not why_skipped(one)]
        if len({image.identity for image in images}) > 1:
            shutil.rmtree(self._images_in(folder), ignore_errors=True)
            why = "Its images name different patients. Correct them, and fetch it again."
            return [Outcome(status="not retrieved", reason=why)]
        calling = title_of(self._terms.source, self._archive)
        for image in images:
            image.received.update(CallingAETitle=calling, CalledAETitle=self._config.node.ae_title)
        try:
            with closing(self._archive):
                plans = self._with_priors(images, folder)
        except Unreachable as error:
            return [self._not_retrieved(error)]
        jobs = {plan.job.identity: plan.job for plan in plans if plan.job}
        return [self._run(job, folder) for job in jobs.values()] or [
            Outcome(status="not taken", reason="No route or pipeline takes any of its series.")
        ]

    def _not_retrieved(self, error: Unreachable) -> Outcome:
        return Outcome(status="not retrieved", reason=f"{self._terms.source} {error}.")

    def _with_priors(self, images: Sequence[Instance], folder: Path) -> list[Plan]:
        """A study's plans. A prior that the study lacks comes from the same peer."""
        stacks = stacks_of(images)
        plans, offers = self._router.plans(stacks), [Offer(one) for one in by_study(stacks)]
        retriever = Retriever(self._archive, self._claims, self._listening)
        for plan in {plan.route.pipeline: plan for plan in plans if plan.lacks}.values():
            if has_prior(with_prior(plan, offers)):
                continue
            for found in retrieve_priors(
                retriever, plan, offers, self._images_in(folder) / "priors"
            ):
                whose = {key: found[0].tags.text(key) for key in ("StudyInstanceUID", "PatientID")}
                self._audit("fetched", whose, f"from {self._terms.source}, as a prior, to {folder}")
                offers += offers_in(found)
        return [with_prior(plan, offers) if plan.lacks else plan for plan in plans]

    def _retrieve(self, study: Row, folder: Path) -> tuple[list[Instance], dict[str, int]]:
        terms, uid = self._terms, study["StudyInstanceUID"]
        time.sleep(max(self._next_at - time.monotonic(), 0))
        self._give_way()
        started_at = time.monotonic()
        rows, sizes = self._wanted(study)
        if not rows:
            return [], sizes
        self._next_at = started_at + 60 / terms.per_minute
        wanted = [list_series(self._archive, uid, row) for row in rows]
        self._audit("fetched", study, f"from {terms.source}, to {folder}")
        retriever = Retriever(self._archive, self._claims, self._listening)
        instances = retriever.study(study, wanted, self._images_in(folder))
        if self._wanted(study)[1] != sizes:  # a series without its end would look whole
            raise Unreachable("is still receiving its images; fetch it again later")
        return instances, sizes

    @contextmanager
    def _listening(self) -> Iterator[None]:
        """A C-MOVE needs someone at the node's port."""
        with ExitStack() as stack:
            if not is_in_use(self._config.node.data_dir):
                services = Services(partial(ClaimsOnly, self._claims))
                stack.enter_context(closing(Listener(self._config, services)))
            yield

    def _give_way(self) -> None:
        has_told = False
        while is_in_use(self._config.node.data_dir) and has_live_work(self._ledger):
            if not has_told:
                self._terms.tell("Waiting for the node's live work.")
            has_told = True
            time.sleep(_LIVE_CHECK_SECONDS)

    @cached_property
    def _worker(self) -> LocalWorker:
        limits = self._config.workers
        worker = LocalWorker(
            self._router.pipelines, limits.timeout_seconds, limits.memory_gb, _NICENESS
        )
        return self._parts.enter_context(closing(worker))

    def _run(self, job: Job, folder: Path) -> Outcome:
        """A result is made once, so that its objects keep their UIDs."""
        name = f"{job.pipeline}-{job.identity[:8]}"
        if not (folder / name).exists():
            self._give_way()
            job.lay_out(scratch := folder / f".{name}")
            if failure := self._worker.run(scratch, threading.Event(), threading.Event()):
                why = f"{failure.reason} Its folder is {scratch}."
                return Outcome(status="failed", pipeline=job.pipeline, reason=why)
            for path in (scratch / RESULT).rglob("*"):
                flush(path)
            (scratch / RESULT).rename(folder / name)
            shutil.rmtree(scratch)
        result = read_result(folder / name)
        status, reason = result["status"], result["reason"]
        return Outcome(status=status, pipeline=job.pipeline, reason=reason, folder=name)

    def _send(self, record: Record, folder: Path) -> Iterator[str]:
        for outcome in (one for one in record.outcomes if one.status == "ok"):
            for name in self._terms.send_to:
                if name in record.sent.get(outcome.folder, ()):
                    continue
                if why := self._send_result(folder / outcome.folder, name):
                    yield f"Not sent: {name} {why}."
                    continue
                record.sent.setdefault(outcome.folder, []).append(name)
                record.write(folder)
                self._audit("sent", record.study, f"{outcome.folder} to {name}")

    def _send_result(self, folder: Path, name: str) -> str | None:
        peer, files = self._config.peers[name], list(map(Path, read_result(folder)["objects"]))
        if lost := [file for file in files if not is_intact(folder / file)]:
            return f"can't be sent {lost[0]}, which is damaged or gone from {folder}"
        left = [folder / i.file for i in entries_for(folder, files, [name]) if is_wanted(i, peer)]
        notes = {}
        for pause in PAUSES_SECONDS:
            time.sleep(pause * bool(left))
            answers = deliver(self._archive.entity, peer, list(left))
            for answer, path in zip(answers, list(left), strict=False):
                notes[path] = None if answer.verdict == "stored" else answer.note
                if answer.verdict in ("stored", "never"):
                    left.remove(path)
        return next(filter(None, notes.values()), None)

    def _audit(self, event: str, study: Row, detail: str) -> None:
        whose = {"study_uid": study["StudyInstanceUID"], "patient_id": study.get("PatientID")}
        with self._ledger.transaction() as session:
            session.add(AuditRow(event=event, actor=self._terms.actor, detail=detail, **whose))
