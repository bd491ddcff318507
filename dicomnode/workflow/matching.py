"""The kinds of matching of PS3.4 section C.2.2.2, as conditions on the ledger."""

import re
from datetime import date
from typing import Any

from pydicom.datadict import dictionary_VR
from sqlalchemy import ColumnElement, Integer, and_, cast, func, or_, true

from dicomnode.errors import Refusal
from dicomnode.workflow.listing import LONGEST_VALUE, comparable, name_groups

MOST_UIDS = 10_000
KINDS = {"UI": "UID list", "DA": "range", "TM": "range", "IS": "single value", "PN": "name"}
"""By value representation. Any other is matched with wildcards."""
Condition = ColumnElement[bool]
Text = ColumnElement[Any]


def is_universal(value: str) -> bool:
    """Whether a key only asks for its value."""
    return not value.strip("*")


def uid_list(column: Text, value: str) -> Condition:
    """Any of the UIDs that a key lists."""
    uids = [uid.strip("\0 ") for uid in value.split("\\")]
    if len(uids) > MOST_UIDS:
        raise Refusal(f"A list has more than {MOST_UIDS} UIDs")
    return column.in_(uids)


def matches(keyword: str, value: str, columns: list[Text]) -> Condition:
    """`columns` are the groups of a name, or else one. An empty stored value meets no condition."""
    vr, column = dictionary_VR(keyword), columns[0]
    if vr == "UI":
        return uid_list(column, value)
    if len(value) > LONGEST_VALUE:
        raise Refusal(f"{keyword} is longer than {LONGEST_VALUE} characters")
    if vr == "PN":
        return _name(columns, value)
    value = comparable(keyword, value)
    if vr in ("DA", "TM"):
        return and_(column != "", _range(keyword, column, value, vr))
    if vr == "IS":
        if not re.fullmatch(r"[+-]?[0-9]{1,11}", value):
            raise Refusal(f"{keyword} is not a number")
        return and_(column != "", cast(column, Integer) == int(value))
    return or_(*(_wildcard(column, one) for one in (value.split("\\") if vr == "CS" else [value])))


def _wildcard(column: Text, pattern: str) -> Condition:
    if not re.search(r"[*?]", pattern):
        return column == pattern
    return column.bool_op("GLOB")(pattern.replace("[", "[[]"))


def _name(columns: list[Text], value: str) -> Condition:
    """A name of one group may be in any script, so it is tried on each."""

    def fits(column: Text, pattern: str) -> Condition:  # "DOE^*^*" is met by "DOE", too
        pattern = re.sub(r"(\^\*)+$", "^*", pattern)
        return or_(_wildcard(column, pattern), _wildcard(column.concat("^"), pattern))

    groups = name_groups(value)
    if "=" not in value:
        return or_(*(and_(column != "", fits(column, groups[0])) for column in columns))
    return and_(true(), *(fits(c, g) for c, g in zip(columns, groups, strict=True) if g))


def _range(keyword: str, column: Text, value: str, vr: str) -> Condition:
    low, dash, high = (part.strip() for part in value.partition("-"))
    high = high if dash else low
    if not ((low or high) and all(_is_sound(end, vr) for end in (low, high) if end)):
        raise Refusal(f"{keyword} is not a {'date' if vr == 'DA' else 'time'} or a range")
    if vr == "DA":
        return column.between(low, high or "9")
    # A time stands for all that it does not tell apart: 10 is the whole of that hour.
    seconds = func.substr(column.concat("000000"), 1, 6)
    return seconds.between(low[:6].ljust(6, "0"), high[:6].ljust(6, "9"))


def _is_sound(end: str, vr: str) -> bool:
    if vr == "TM":
        return bool(re.fullmatch(r"[0-2][0-9]([0-5][0-9]([0-6][0-9](\.[0-9]{1,6})?)?)?", end))
    try:
        return end.isdigit() and len(end) == 8 and bool(date.fromisoformat(end))
    except ValueError:
        return False
