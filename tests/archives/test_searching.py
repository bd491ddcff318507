"""Queries whose answers are capped or thin, against an Orthanc that gives at most ten matches."""

from contextlib import closing
from datetime import date

import pytest
from pydicom import Dataset
from pynetdicom import build_context, evt

from dicomnode.network.calling import Unreachable, associated
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.network.searching import Search, find_studies, list_series, series_rows
from dicomnode.workflow.fetch.study_list import Wish
from dicomnode.workflow.fetch.wishes import look_up
from tests.support.archives import FIND, dimse_peer, finding_in, odd_pacs, running_pacs
from tests.support.programs import free_port
from tests.support.scans import lopsided, series, upright

MARCH, APRIL = ((date(2024, month, 1), date(2024, month, 30)) for month in (3, 4))
pytestmark = pytest.mark.usefixtures("no_pauses")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capped")
    moments = [
        *((f"202403{day:02}", "0800") for day in range(1, 7)),
        *(("20240315", f"{hour:02}5959.5") for hour in range(12)),
        *[("20240410", "1200")] * 12,
    ]
    with running_pacs(folder / "orthanc", LimitFindResults=10, LimitFindInstances=10) as pacs:
        pacs.knows_node_at(free_port())
        for n, (day, time) in enumerate(moments):
            tags = {"StudyDate": day, "StudyTime": time, "StudyInstanceUID": f"1.7.{n}"}
            tags["IssuerOfPatientID"] = "SOUTH" if n else "NORTH"
            pacs.add(series(folder / str(n), lopsided(upright(2)), PatientID=f"P{n}", **tags)[:1])
        pacs.add(series(folder / "long", StudyInstanceUID="1.8", PatientID="P1*"))
        pacs.add(series(folder / "like", lopsided(upright(2)), PatientID="山田2"))
        for issuer in ("EAST", "WEST"):
            tags = {"IssuerOfPatientID": issuer, "AccessionNumber": issuer, "PatientID": "TWIN"}
            pacs.add(series(folder / issuer, lopsided(upright(2)), **tags))
        yield pacs


@pytest.fixture(params=["get", "wado"])
def archive(request, capped):
    with closing(archive_of(Entity("DICOMNODE"), capped.peer(request.param))) as archive:
        yield archive


def test_a_capped_answer_is_asked_for_again_by_day_and_hour_until_it_is_whole(archive):
    answers = find_studies(archive, Search(days=MARCH))
    assert {row["StudyInstanceUID"] for row in answers.rows} == {f"1.7.{n}" for n in range(18)}
    assert answers.cut is None


def test_a_cap_that_no_narrower_query_avoids_is_reported(capped):
    for by, keys, why in [
        ("get", {}, "0xFE00 after 10"),
        ("wado", {"find_limit": 10}, "find_limit"),
    ]:
        with closing(archive_of(Entity("DICOMNODE"), capped.peer(by, **keys))) as archive:
            found = look_up("pacs", archive, [Wish("April", Search())], APRIL)
        (problem,) = found.problems
        assert (len(found.studies) < 12, "may be missing" in problem, why in problem) == (True,) * 3


def test_a_capped_list_of_instances_is_not_taken_for_the_series(archive):
    (study,) = find_studies(archive, Search({"StudyInstanceUID": "1.8"})).rows
    listed = list_series(archive, "1.8", *series_rows(archive, study))
    assert (listed.count, listed.is_listed) == (12, False)
    assert listed.lacks(listed.classes) == 12 - len(listed.classes) > 0


@pytest.mark.parametrize("archive", ["get"], indirect=True)  # Debian's Orthanc decodes no URL
def test_a_typed_value_is_no_wildcard(archive):
    def found(patient):
        return [
            row["PatientID"] for row in find_studies(archive, Search({"PatientID": patient})).rows
        ]

    assert (found("P1*"), found("*"), found("P?"), found("p1")) == (["P1*"], [], [], [])
    assert found("山田2") == ["山田2"]


def test_one_id_from_two_issuers_is_not_one_patient(archive):
    east = {"PatientID": "TWIN", "IssuerOfPatientID": "EAST"}
    wishes = [Wish("Both", Search({"PatientID": "TWIN"})), Wish("East", Search(east))]
    found = look_up("pacs", archive, wishes, None)
    assert [row["AccessionNumber"] for row in found.studies.values()] == ["EAST"]
    assert found.problems[0].startswith("Both fits several patients, who differ in IssuerOf")


@pytest.mark.parametrize("archive", ["get"], indirect=True)
def test_an_issuer_alone_may_have_many_patients(archive):
    wish = Wish("South", Search({"IssuerOfPatientID": "SOUTH"}))
    found = look_up("pacs", archive, [wish], (date(2024, 3, 1), date(2024, 3, 3)))
    assert (list(found.studies), found.problems) == (["1.7.1", "1.7.2"], [])


def test_keys_that_a_peer_ignores_are_matched_here_and_absent_counts_are_unknown(tmp_path):
    paths = series(tmp_path, AccessionNumber="A1")
    with (
        odd_pacs(finding_in(paths, NumberOfSeriesRelatedInstances=0)) as port,
        closing(archive_of(Entity("DICOMNODE"), dimse_peer(port))) as archive,
    ):
        assert find_studies(archive, Search({"AccessionNumber": "A2"})).rows == []
        (study,) = find_studies(archive, Search({"AccessionNumber": "A1"})).rows
        listed = list_series(archive, study["StudyInstanceUID"], *series_rows(archive, study))
    assert (listed.count, listed.is_listed) == (12, True)


@pytest.mark.parametrize(("status", "why"), [(0xC000, "0xC000"), (None, "broke off a query")])
def test_a_query_that_always_fails_is_not_an_empty_answer(status, why):
    tries = []

    def find(event):
        tries.append(event.identifier.StudyDate)
        if status is None:
            event.assoc.abort()
        yield status, None

    with (
        odd_pacs({evt.EVT_C_FIND: find}) as port,
        closing(archive_of(Entity("DICOMNODE"), dimse_peer(port))) as archive,
        pytest.raises(Unreachable, match=f"{why}.*, at Row 2"),
    ):
        look_up("pacs", archive, [Wish("Row 2", Search())], MARCH)
    assert 3 <= len(tries) < 50


def test_nobody_waits_for_an_answer_once_the_peer_has_aborted():
    def find(event):
        event.assoc.abort()
        yield None, None

    with (
        odd_pacs({evt.EVT_C_FIND: find}) as port,
        associated(Entity("DICOMNODE"), dimse_peer(port), [build_context(FIND)]) as association,
    ):
        query = Dataset()
        query.QueryRetrieveLevel = "STUDY"
        assert list(association.send_c_find(query, FIND)) == [(Dataset(), None)]
        assert association.dimse.msg_queue.get_nowait() == (None, None)
