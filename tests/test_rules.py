import pytest

from dicomnode.errors import UsageError
from dicomnode.rules import Rule

HEADER = {
    "Modality": "CT",
    "SeriesDescription": "Leber [pv] 3.0 Ä",
    "ImageType": ("ORIGINAL", "PRIMARY", "AXIAL"),
    "SliceThickness": 2.5,
    "SeriesNumber": 3,
    "CallingAETitle": "CT_ROOM1",
}


@pytest.mark.parametrize(
    ("match", "holds"),
    [
        ({"modality": "ct"}, True),
        ({"Modality": "C"}, False),
        ({"series description": "*LEBER*ä"}, True),
        ({"SeriesDescription": "*[pv]*"}, True),
        ({"SeriesDescription": "*[vp]*"}, False),
        ({"SeriesDescription": {"regex": r"^leber.*\d\.\d"}}, True),
        ({"Modality": ["MR", "ct"]}, True),
        ({"ImageType": "axial"}, True),
        ({"ImageType": "ORIGINAL\\PRIMARY\\*"}, True),
        ({"ImageType": {"not": ["LOCALIZER", "AXIAL"]}}, False),
        ({"SliceThickness": {"min": 1, "max": 2.5}}, True),
        ({"SliceThickness": {"MAX": 2}}, False),
        ({"SliceThickness": "2.50", "SeriesNumber": 3}, True),
        ({"callingaetitle": "ct_room?"}, True),
        ({"ProtocolName": "*"}, False),
        ({"ProtocolName": {"max": 5}}, False),
        ({"ProtocolName": {"not": "*head*"}}, True),
    ],
)
def test_conditions(match, holds):
    assert Rule.parse(match).holds(HEADER.get) is holds


def test_a_failure_names_the_condition_and_the_value():
    rule = Rule.parse({"Modality": "CT", "SliceThickness": {"max": 2}})
    assert rule.failure(HEADER.get) == 'SliceThickness is "2.5", and must be at most 2'


@pytest.mark.parametrize(
    ("match", "fix"),
    [
        ({"SeriesDescripton": "x"}, "Did you mean SeriesDescription"),
        ({"Modality": {"regex": "("}}, "not a regular expression"),
        ({"Modality": {"like": "x"}}, "regex, min, max or not"),
        ({"KVP": {"min": 5, "max": 1}}, "min must not be above max"),
        ({"Modality": []}, "not a condition"),
    ],
)
def test_a_wrong_rule_says_how_to_fix_it(match, fix):
    with pytest.raises(UsageError, match=fix):
        Rule.parse(match)
