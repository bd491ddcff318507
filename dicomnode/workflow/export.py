"""The measurements of many results, as one CSV file."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import insert, select
from sqlalchemy.orm import joinedload, undefer

from dicomnode import DISCLAIMER
from dicomnode.logs import timestamp
from dicomnode.results.files import as_cell
from dicomnode.workflow.browsing import Wanted, describe_label
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import IN_CONFLICT, RELEASED, AuditRow, JobRow

_OF_STUDY = ("patient_id", "issuer", "accession", "study_date", "study_uid", "received")
COLUMNS = (
    *_OF_STUDY, "origin", "job", "pipeline", "created", "finding", "kind", "label", "name", "value",
    "use",
)  # fmt: skip
_BATCH = 200


def measurements_csv(ledger: Ledger, wanted: Wanted, actor: str) -> Iterator[bytes]:
    """A row for each value of each result that stands: none that is held, or was taken back."""
    detail = f"{wanted.since or 'the start'} to {wanted.until or 'now'}, by {wanted.by} date"
    ledger.write_once(insert(AuditRow).values(event="exported", actor=actor, detail=detail))
    stands = JobRow.state.in_(RELEASED), JobRow.outcome == "ok", ~IN_CONFLICT, *wanted.of_jobs()
    with ledger.reading() as session:
        ids = session.scalars(select(JobRow.id).where(*stands).order_by(JobRow.id)).all()
    yield "\ufeff".encode() + _lines([COLUMNS])  # the mark tells a spreadsheet that it is UTF-8
    parts = undefer(JobRow.findings), joinedload(JobRow.label), joinedload(JobRow.study)
    for start in range(0, len(ids), _BATCH):
        jobs = select(JobRow).where(JobRow.id.in_(ids[start : start + _BATCH])).order_by(JobRow.id)
        with ledger.reading() as session:
            rows = [row for job in session.scalars(jobs.options(*parts)) for row in _rows(job)]
        yield _lines(rows)


def _rows(job: JobRow) -> Iterator[list[object]]:
    """A result without findings has a row too, so that it can be told from one that is absent."""
    assert job.label
    study = describe_label(job.label)
    whose = [*map(study.get, _OF_STUDY), job.study.origin or "received"]
    start = [*whose, job.id, job.pipeline, timestamp(job.created_at)]
    for finding in job.findings:
        values = {**finding["attributes"], **finding["measurements"]} or {"": ""}
        for name, value in values.items():
            yield [
                *start,
                finding["id"],
                finding["kind"],
                finding["label"],
                name,
                value,
                DISCLAIMER,
            ]
    if not job.findings:
        yield [*start, "", "", "None detected", "", "", DISCLAIMER]


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([as_cell(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue().encode()
