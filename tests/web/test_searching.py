"""Lists and searches, on a ledger of many jobs."""

from contextlib import closing
from datetime import date

import pytest
from sqlalchemy import select

from dicomnode.config import parse_config
from dicomnode.errors import UsageError
from dicomnode.workflow import accounts
from dicomnode.workflow.browsing import Wanted, find_jobs, find_studies
from dicomnode.workflow.labels import forget_names, label_for
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.tables import LabelRow, StudyRow
from tests.support.console import PASSWORD
from tests.support.ledgers import fill_jobs


@pytest.fixture
def ledger(tmp_path):
    fill_jobs(tmp_path, 120)
    with closing(Ledger(tmp_path)) as ledger:
        yield ledger


@pytest.mark.parametrize("find", [find_jobs, find_studies])
@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        ({"text": "test, BULK117"}, [117]),
        ({"text": "B0000042"}, [42]),
        ({"text": "%"}, []),
        ({"text": "' OR 1=1 --"}, []),
        ({"state": "failed"}, [100]),
        ({"state": "held", "text": "P000005"}, [50]),
        ({"since": "2020-01-03", "until": "2020-01-04", "by": "study"}, [3, 2]),
        ({"until": date(2020, 1, 4)}, []),
    ],
)
def test_what_is_found(ledger, find, wanted, ids):
    assert [one["id"] for one in find(ledger, Wanted(**wanted))["items"]] == ids


@pytest.mark.parametrize("find", [find_jobs, find_studies])
def test_pages_leave_nothing_out(ledger, find):
    pages = [find(ledger, Wanted())]
    while pages[-1]["next"]:
        pages.append(find(ledger, Wanted(before=pages[-1]["next"])))
    assert [one["id"] for page in pages for one in page["items"]] == list(range(120, 0, -1))


def test_retention_takes_the_name_and_leaves_the_numbers_to_search_by(ledger):
    header = {"PatientName": "Bulk7^Test", "PatientID": "P0000007", "AccessionNumber": "B0000007"}
    with ledger.transaction() as session:
        forget_names(session, "1.8.7")
        assert session.scalar(select(LabelRow.patient_name).filter_by(id=7)) == ""
    assert [
        len(find_jobs(ledger, Wanted(text=t))["items"]) for t in ("bulk7 B0000007", "B0000007")
    ] == [0, 1]
    with ledger.transaction() as session:
        label = label_for(session, "1.8.7", lambda keyword: header.get(keyword, ""))
    assert (label.id, label.patient_name, label.study_date) == (7, "Bulk7^Test", "20200108")


def test_retention_leaves_no_header_text_with_a_study(ledger, tmp_path):
    config = parse_config("[node]\ngather_seconds = 0\nquiet_seconds = 0", tmp_path / "a.toml")
    with ledger.transaction() as session:
        study = session.get_one(StudyRow, "1.8.7")
        study.touched_at, study.awaited = 1, {"row": {"PatientName": "Bulk7^Test"}}
        study.verdicts = [{"title": "Series 1", "routes": [{"reason": "PatientName is Bulk7"}]}]
    assert Janitor(config, ledger, Spool(ledger, "NODE")).sweep()
    with ledger.reading() as session:
        rows = [session.execute(select(t.__table__)).all() for t in (StudyRow, LabelRow)]
    assert ("bulk7^" in str(rows).lower(), "is Bulk7" in str(rows)) == (False, False)


def test_the_first_link_works_only_until_there_is_an_operator_who_then_stays(ledger):
    old, link = (accounts.first_link(ledger).removeprefix(accounts.WELCOME) for _ in range(2))
    with pytest.raises(UsageError, match="has been used"):
        accounts.accept(ledger, old, "first", PASSWORD)
    accounts.accept(ledger, link, "First", PASSWORD)
    assert accounts.first_link(ledger) is None
    for role in (None, "viewer"):
        with pytest.raises(UsageError, match="only operator"):
            accounts.set_role(ledger, "first", role, "first")
    assert accounts.list_users(ledger) == [
        {"name": "first", "role": "operator", "has_password": True}
    ]
