"""A ledger that lists many objects or jobs, without their files."""

import time
from contextlib import closing
from datetime import date, timedelta

from sqlalchemy import insert

from dicomnode.workflow.labels import label_of
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.listing import name_groups
from dicomnode.workflow.tables import (
    LISTINGS,
    NAME_GROUPS,
    AuditRow,
    InstanceRow,
    JobRow,
    LabelRow,
    OutboxRow,
    StudyRow,
)

_EVENTS = ("received", "routed", "queued", "running", "analysed", "complete", "sending", "sent")


def fill(data_dir, studies, instances_each):
    """Study N is `1.9.N`, with the one series `1.9.N.1`. Each patient has two, on days of 2020."""
    data_dir.mkdir(exist_ok=True)
    listings, instances = [], []
    for n in range(studies):
        study, series = f"1.9.{n}", f"1.9.{n}.1"
        row = {column.name: "" for column in LISTINGS.c} | {
            "key": series, "job_id": None, "StudyInstanceUID": study, "SeriesInstanceUID": series,
            "PatientID": f"BULK{n // 2}", "PatientName": f"Bulk{n // 2}^Test", "Modality": "US",
            "StudyDate": f"{date(2020, 1, 1) + timedelta(n % 366):%Y%m%d}",
            "AccessionNumber": f"B{n}",
        }  # fmt: skip
        row.update(zip(NAME_GROUPS["PatientName"], name_groups(row["PatientName"]), strict=True))
        listings.append(row)
        instances += [
            {
                "file": f"{series}.{i}", "uid": f"{series}.{i}", "series_uid": series,
                "calling": "", "study_uid": study, "called": "", "received_at": 0, "number": str(i),
                "sop_class": "1.2.840.10008.5.1.4.1.1.6.1", "listing": series,
            }
            for i in range(instances_each)
        ]  # fmt: skip
    with closing(Ledger(data_dir)) as ledger:
        ledger.migrate()
        with ledger.writing() as connection:
            connection.execute(insert(LISTINGS), listings)
            connection.execute(insert(InstanceRow), instances)


def fill_jobs(data_dir, count):
    """Job N is of study N, ten minutes after the last. Of each 100, one is held and one failed."""
    data_dir.mkdir(exist_ok=True)
    now = time.time()
    with closing(Ledger(data_dir)) as ledger:
        ledger.migrate()
        for start in range(1, count + 1, 5000):
            numbers = range(start, min(start + 5000, count + 1))
            jobs = [_rows_of_job(n, now - 600 * (count - n)) for n in numbers]
            with ledger.writing() as connection:
                for table in jobs[0]:
                    connection.execute(insert(table), [row for job in jobs for row in job[table]])


def _rows_of_job(n, at):
    uid, state = f"1.8.{n}", {0: "failed", 50: "held"}.get(n % 100, "delivered")
    header = {
        "PatientName": f"Bulk{n}^Test", "PatientID": f"P{n:07}", "AccessionNumber": f"B{n:07}",
        "StudyDate": f"{date(2020, 1, 1) + timedelta(n % 1000):%Y%m%d}",
        "StudyDescription": "CT abdomen and pelvis with contrast",
    }  # fmt: skip
    finding = {"id": 1, "kind": "liver", "label": "Liver", "attributes": {}}
    job = {
        "id": n, "study_uid": uid, "label_id": n, "pipeline": "liver_lesions", "state": state,
        "outcome": "ok", "identity": f"{n:064}", "content": f"{n:064}", "created_at": at,
        "series_uids": [f"{uid}.1"], "lineage": [f"{n:064}"] * 2, "send_to": ["pacs"],
        "findings": [{**finding, "measurements": {f"size_{k}_mm": 1.5 for k in range(12)}}] * 3,
    }  # fmt: skip
    sent = {"job_id": n, "peer": "pacs", "file": "", "uid": uid, "series_uid": uid, "offers": 1}
    entry = {"at": at, "actor": "node", "study_uid": uid, "job_id": n}
    label = label_of(uid, lambda keyword: header.get(keyword, ""))
    return {
        StudyRow: [{"uid": uid, "last_image_at": at, "last_heard_at": at, "planned": True}],
        LabelRow: [{**label, "id": n, "received_at": at}],
        JobRow: [job],
        OutboxRow: [
            {**sent, "kind": k, "state": "stored"} for k in ("seg", "sr", "pictures", "pdf")
        ],
        AuditRow: [{**entry, "event": event} for event in (*_EVENTS, state)],
    }
