"""Posts to the webhook when a person is needed. It follows the audit trail, and so loses none."""

import logging
import time
from typing import Any

from sqlalchemy import func, select

from dicomnode.config import Config, Webhook
from dicomnode.errors import UsageError
from dicomnode.logs import timestamp
from dicomnode.workflow.facts import fact, note
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import AuditRow, JobRow
from dicomnode.workflow.watching import DISK_LOW, PEER_DOWN

log = logging.getLogger(__name__)
ALERTS = "alerts"
"""The entry of the audit trail `after` which to go on, and the `problem` with the last post."""
_LONGEST_PAUSE_SECONDS, _STALE_SECONDS = 300, 86_400
_EVENTS = {
    "held": ("review", "Job {job} waits for review."),
    "failed": ("job_failed", "Job {job} has failed."),
    PEER_DOWN: ("peer_down", "The peer {detail} does not answer."),
    DISK_LOW: ("disk_low", "The disk is running low: {detail} are free."),
}


class Alerter:
    """Posts in order, and tries again for up to a day."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger = config, ledger
        self._failures, self._next_try_at = 0, 0.0
        with ledger.transaction() as session:
            # What happened while there was no webhook is no news.
            if not (config.webhook and fact(session, ALERTS).get("is_on")):
                last = session.scalar(select(func.max(AuditRow.id))) or 0
                note(session, ALERTS, after=last, problem=None, is_on=bool(config.webhook))

    def sweep(self) -> bool:
        """Post one alert. True if that worked."""
        if not self._config.webhook or time.time() < self._next_try_at:
            return False
        with self._ledger.reading() as session:
            is_new = AuditRow.id > fact(session, ALERTS)["after"]
            due = AuditRow.event.in_(_EVENTS), AuditRow.at > time.time() - _STALE_SECONDS, is_new
            entry = session.scalars(select(AuditRow).where(*due).order_by(AuditRow.id)).first()
            if entry is None:
                return False
            job = session.get(JobRow, entry.job_id) if entry.job_id else None
        problem = _post(self._config.webhook, self._message(entry, job))
        if problem and not self._failures:
            log.warning("An alert waits: the webhook %s.", problem)
        self._failures = self._failures + 1 if problem else 0
        pause = min(2**self._failures - 1, _LONGEST_PAUSE_SECONDS)
        self._next_try_at = time.time() + pause
        with self._ledger.transaction() as session:
            note(session, ALERTS, problem=problem, **({} if problem else {"after": entry.id}))
        return not problem

    def _message(self, entry: AuditRow, job: JobRow | None) -> dict[str, Any]:
        """A job's reason may quote a header, so it stays out."""
        (event, sentence), web = _EVENTS[entry.event], self._config.web
        detail = None if job else entry.detail
        link = web.address + (f"/jobs/{job.id}" if job else "/") if web else None
        text = f"{self._config.node.ae_title}: {sentence.format(job=entry.job_id, detail=detail)}"
        return {
            "id": entry.id,
            "time": timestamp(entry.at),
            "event": event,
            "text": " ".join(filter(None, [text, link])),
            "job": entry.job_id,
            "pipeline": job and job.pipeline,
            "peer": detail if entry.event == PEER_DOWN else None,
            "link": link,
        }


def _post(webhook: Webhook, message: dict[str, Any]) -> str | None:
    """What went wrong, without the URL."""
    import requests  # slow to import, and most sites do without

    try:
        with requests.post(
            webhook.target(),
            json=message,
            timeout=webhook.timeout_seconds,
            allow_redirects=False,
            stream=True,
        ) as answer:
            return None if 200 <= answer.status_code < 300 else f"answers {answer.status_code}"
    except (requests.RequestException, UsageError) as error:
        return f"can't be reached ({type(error).__name__})"
