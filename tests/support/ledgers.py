"""A ledger that lists many objects, without their files."""

from contextlib import closing
from datetime import date, timedelta

from sqlalchemy import insert

from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.listing import name_groups
from dicomnode.workflow.tables import LISTINGS, NAME_GROUPS, InstanceRow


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
