from datetime import date

import pytest

from dicomnode.errors import Refusal
from dicomnode.network.searching import Search
from dicomnode.sheets import MOST_BYTES
from dicomnode.workflow.fetch.study_list import read_list

CLEAN = (
    "Accession number,Patient ID,Study date,Name\n007,P1,2024-01-31,Müller\n,P2,2024-02-01,Doe\n"
)
EXPECTED = [
    Search({"AccessionNumber": "007", "PatientID": "P1"}, (date(2024, 1, 31),) * 2),
    Search({"PatientID": "P2"}, (date(2024, 2, 1),) * 2),
]


def read(tmp_path, text, encoding="utf-8", tell=print):
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    return read_list(tmp_path / "list.csv", tell)


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", ";").replace("Müller", "Müller, Jörg"), "cp1252"),
        (CLEAN.replace(",", "\t").replace("\n", "\r"), "utf-8"),
        ("sep=;\nLiver cohort;;;\n\n" + CLEAN.replace(",", ";") + ";;;\n\n", "utf-8"),
        (CLEAN.replace("Accession number,Patient ID", " ACCESSION_NO ,mrn"), "utf-8"),
        (CLEAN.replace("007", '"=""007"""').replace("P2", "'P2\u00a0"), "utf-8"),
        (CLEAN.replace("Müller", '"Müller,\nJörg"').replace("P1", ' "P1" '), "utf-8"),
        (dated("31/01/2024", "01/02/2024"), "utf-8"),
        (dated("1/31/2024", "2/1/2024 0:00"), "utf-8"),
        (dated("31-Jan-2024", "1 February 2024"), "utf-8"),
        (dated("20240131", "01.02.2024"), "utf-8"),
    ],
)
def test_a_list_as_a_spreadsheet_saves_it(tmp_path, text, encoding):
    assert [wish.search for wish in read(tmp_path, text, encoding)] == EXPECTED


def test_a_column_that_is_not_understood_is_named(tmp_path):
    told = []
    read(tmp_path, "Cohort\nMRN,CT done on,\nP1,2024-01-31,\n", tell=told.append)
    assert told == ["Columns used: 'MRN' as PatientID. Ignored: 'CT done on'."]


def test_rows_are_numbered_as_a_spreadsheet_does_and_a_date_alone_names_nothing(tmp_path):
    wishes = read(tmp_path, 'Cohort\nAccession,Date,Note\nA1,,"two\nlines"\n\n,2024-01-31,\n')
    assert [(wish.label, wish.search) for wish in wishes] == [
        ("Row 3 (A1)", Search({"AccessionNumber": "A1"})),
        ("Row 5 (2024-01-31)", None),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "why"),
    [
        (dated("01/03/2024", "01/02/2024"), "utf-8", "row 2: '01/03/2024' can be read in two ways"),
        (dated("31/01/2024", "01/13/2024") + ",P3,01/02/2024,", "utf-8", "row 4: .* two ways"),
        (dated("45322", "45323"), "utf-8", "row 2: '45322' is not a date"),
        (
            CLEAN.replace("007", "1,23E+11").replace("1,23E+11", '"1,23E+11"'),
            "utf-8",
            "lost digits",
        ),
        (CLEAN.replace("P2", "Pä"), "cp1252", "row 3: .* CSV UTF-8"),
        (CLEAN, "utf-16", "CSV UTF-8"),
        (CLEAN.replace("Müller", '"Müller'), "utf-8", "quote"),
        (CLEAN.replace("007", "0,07"), "utf-8", "Row 2 has more cells"),
        (CLEAN.replace("Name", "MRN"), "utf-8", "Two columns stand for PatientID"),
        ("007\n008\n", "utf-8", "No column is headed"),
        ("Study UID\n1.2.*\n", "utf-8", "row 2: .* not a UID"),
        ("Accession\n", "utf-8", "no rows"),
        pytest.param(
            "Accession\n" + "A1\n" * (MOST_BYTES // 2), "utf-8", "limit of 16 MB", id="long"
        ),
    ],
)
def test_a_list_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, encoding, why):
    with pytest.raises(Refusal, match=why):
        read(tmp_path, text, encoding)
