import pytest

from dicomnode.errors import Refusal
from dicomnode.sdk import Kind, codes
from dicomnode.validation.pairing import targets_of
from dicomnode.validation.reference import Known, Reference
from dicomnode.validation.vocabulary import Vocabulary

KINDS = [Kind("liver", codes.LIVER), Kind("lesion", codes.LESION, codes.ABNORMALITY)]
CLEAN = (
    "case,kind,volume_ml,long_axis_mm,note\n"
    "007,liver,1512.4,,Müller\n"
    "007,lesion,1.234,12.5,\n"
    "b2,lesion,,8,\n"
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
POINTS = "case,kind,reader,point_l_mm,point_p_mm,point_s_mm\n"
EXPECTED = [
    ("007", "liver", {"volume_ml": 1512.4}),
    ("007", "lesion", {"volume_ml": 1.234, "long_axis_mm": 12.5}),
    ("b2", "lesion", {"long_axis_mm": 8}),
]


def read(tmp_path, text, encoding="utf-8", cases=("007", "b2")):
    (path := tmp_path / "reference.csv").write_bytes(text.encode(encoding))
    rows = Reference(path, cases, Vocabulary.of("organs", KINDS)).rows(Known())
    targets_of(rows)
    return [(row.case, row.kind, row.values) for row in rows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (GERMAN, "cp1252"),
        ("sep=;\r\nPathology, 2024;;\r\n\r\n" + GERMAN.replace("\n", "\r\n;;;;\r\n"), "utf-8-sig"),
        (GERMAN.replace("1512,4", "1.512,4").replace(";", "\t"), "utf-8"),
        (GERMAN.replace("1512,4", "1\u00a0512,4 mL").replace(";8;", ";8 mm;"), "utf-8"),
        (CLEAN.replace("1512.4", '"1,512.4"').replace("1.234", "1.234E+00"), "utf-8"),
        (CLEAN.replace("007", "7").replace("b2", "B2").replace(",,", ",n/a,"), "utf-8"),
        (CLEAN.replace("007", '"=""007"""').replace("lesion", "Lesions"), "utf-8"),
        (CLEAN.replace("case,kind,volume_ml", "Case ID, KIND ,Volume (cm³)"), "utf-8"),
        (CLEAN.replace("_mm", " [cm]").replace("12.5", "1.25").replace(",8,", ",.8,"), "utf-8"),
    ],
)
def test_a_reference_as_a_spreadsheet_saves_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding", "why"),
    [
        (CLEAN, "utf-16", "Save it as CSV UTF-8"),
        ("case;kind;volume_ml\n7;liver;1.512\n", "utf-8", "row 2: .*'1.512' can be read in two"),
        ('case,kind,volume_ml\n7,liver,"1,512"\n', "utf-8", "'1,512' can be read in two ways"),
        (GERMAN.replace("12,5", "12.5"), "utf-8", "row 3: .*'1,234' can be read in two ways"),
        (GERMAN.replace(";", ","), "utf-8", "more cells than"),
        (GERMAN.replace("12,5", "12.05.2024"), "utf-8", "row 3: .*long_axis_mm.* not a number"),
        (CLEAN.replace("12.5", "<5"), "utf-8", "'<5' is not a number"),
        (CLEAN.replace("12.5", "23²"), "utf-8", "'23²' is not a number"),
        (CLEAN.replace("12.5", "23①"), "utf-8", "'23①' is not a number"),
        (CLEAN.replace("12.5", "12 x 9"), "utf-8", "'12 x 9' is not a number"),
        (CLEAN.replace("12.5", "1.2 cm"), "utf-8", "column's unit"),
        (CLEAN.replace("12.5", "-999"), "utf-8", "-999 is no size"),
        (CLEAN.replace("b2", "Mean"), "utf-8", "row 4: There is no case 'Mean'"),
        (CLEAN.replace("b2", "1.2E+11"), "utf-8", "lost digits"),
        (CLEAN.replace("007,lesion", ",lesion"), "utf-8", "row 3: It has no case"),
        (CLEAN.replace("note", "long_axis_cm"), "utf-8", "Two columns stand for long_axis_mm"),
        (CLEAN.replace("note", "point_l_mm"), "utf-8", "A point needs all"),
        (CLEAN.replace("case", "patient"), "utf-8", "No column is headed Case"),
        ("case,volume_ml\n7,12\n", "utf-8", "headed kind.* liver, lesion"),
        ("case,kind,finding,volume_ml\n7,lesion,a,1\n7,lesion,A,2\n", "utf-8", "Rows 2, 3"),
        (f"{POINTS}7,lesion,AB,0,0,0\n7,lesion,CD,80,0,0\n", "utf-8", "Rows 2, 3"),
    ],
)
def test_a_reference_that_could_be_misread_is_refused(tmp_path, text, encoding, why):
    with pytest.raises(Refusal, match=why):
        read(tmp_path, text, encoding)


def test_a_folder_s_accents_may_be_stored_apart_as_on_a_mac(tmp_path):
    rows = read(tmp_path, CLEAN.replace("b2", "\u00e92"), cases=("007", "e\u03012"))
    assert rows[-1][0] == "e\u03012"


def test_a_name_without_its_zeros_is_not_taken_for_another_case(tmp_path):
    with pytest.raises(Refusal, match="could be the case '007' or '7'"):
        read(tmp_path, CLEAN.replace("007", "7"), cases=("007", "7", "b2"))
