"""Finds studies and lists their instances, without taking a capped answer for a whole one."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from dicomnode.imaging.instances import is_uid
from dicomnode.network.archive import Answers, Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import UNIQUE_KEYS, Query, Row

PAUSES_SECONDS = (0, 1, 2)
"""Before each try of a query or a retrieve."""
STUDY_ROW = (
    "StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "PatientID",
    "IssuerOfPatientID", "PatientBirthDate", "ModalitiesInStudy", "NumberOfStudyRelatedSeries",
    "NumberOfStudyRelatedInstances",
)  # fmt: skip
SERIES_ROW = (
    "SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription",
    "NumberOfSeriesRelatedInstances",
)  # fmt: skip
IMAGE_ROW = ("SOPInstanceUID", "SOPClassUID")
NOT_IMAGES = ("SR", "SEG", "KO", "PR", "DOC", "RTSTRUCT", "RTPLAN", "RTDOSE", "REG")
"""No pipeline takes a series of these modalities, so none is retrieved or waited for."""
EVERY_DAY = (date(1900, 1, 1), date(2099, 12, 31))
_WHOLE_DAY = (0, 86_399)
_OVERSHOOT = (0, 1)  # Orthanc's QIDO-RS gives one match more than its limit
# There is no way to escape a wildcard, so each stands for one character and is compared here.
_AS_TEXT = str.maketrans("*\\", "??")


@dataclass(frozen=True)
class Search:
    """Studies that have exactly these values, and a date within `days`, both ends included."""

    exact: Row = field(default_factory=dict)
    days: tuple[date, date] | None = None
    seconds: tuple[int, int] = _WHOLE_DAY

    def keys(self) -> Row:
        """As matching keys."""
        keys = {key: value.translate(_AS_TEXT) for key, value in self.exact.items()}
        if self.days:
            keys["StudyDate"] = "-".join(dict.fromkeys(f"{day:%Y%m%d}" for day in self.days))
        if self.seconds != _WHOLE_DAY:
            first, last = (time.strftime("%H%M%S", time.gmtime(s)) for s in self.seconds)
            # Some peers compare times as text, where "1200" comes before "120000".
            first = first.removesuffix("00").removesuffix("00")
            keys["StudyTime"] = f"{first}-{last}.999999"
        return keys

    def is_met_by(self, row: Row) -> bool:
        """A peer may ignore a key, fold case, or let an empty value match anything."""
        first, last = (f"{day:%Y%m%d}" for day in self.days or EVERY_DAY)
        is_in_time = not self.days or first <= row.get("StudyDate", "").replace(".", "") <= last
        return is_in_time and all(row.get(key) == value for key, value in self.exact.items())

    def halves(self) -> "tuple[Search, ...]":
        """By date and then by time of day; none for a single second."""
        (first, last), (start, end) = self.days or EVERY_DAY, self.seconds
        if first < last:
            middle = (first.toordinal() + last.toordinal()) // 2
            parts = (first, date.fromordinal(middle)), (date.fromordinal(middle + 1), last)
            return tuple(replace(self, days=part) for part in parts)
        middle = (start + end) // 2
        times = ((start, middle), (middle + 1, end)) if start < end else ()
        return tuple(replace(self, seconds=part) for part in times)


@dataclass(frozen=True)
class Series:
    """A series as a peer lists it."""

    study_uid: str
    row: Row
    classes: Mapping[str, str]
    """By SOP Instance UID, as far as the peer lists them. A class may be empty."""
    is_listed: bool
    """`classes` names every instance."""

    @property
    def uid(self) -> str:
        """Series Instance UID."""
        return self.row["SeriesInstanceUID"]

    @property
    def count(self) -> int | None:
        """How many instances it has, if that is known."""
        stated = count_in(self.row, "NumberOfSeriesRelatedInstances")
        return max(stated or 0, len(self.classes)) if stated or self.is_listed else None

    def lacks(self, held: Collection[str]) -> int:
        """How many of its instances are known not to be among these."""
        return max(len(self.classes.keys() - held), (self.count or 0) - len(held))


def count_in(row: Row, keyword: str) -> int | None:
    """An empty count, or a zero, means that the peer does not count."""
    return int(row[keyword]) or None if row.get(keyword, "").isdecimal() else None


def find_studies(archive: Archive, search: Search, more_keys: Collection[str] = ()) -> Answers:
    """An answer that is capped, or could be, is asked for again in halves."""
    returned = dict.fromkeys((*STUDY_ROW, *more_keys), "")
    found: dict[str, Row] = {}
    silent_caps, times_seen = set[int](), Counter[str]()

    def ask(part: Search) -> Answers:
        answers = _ask(archive, Query("STUDY", {**returned, **part.keys()}))
        found.update((row["StudyInstanceUID"], row) for row in answers.rows)
        times_seen.update(_uids(answers))
        return answers

    def why_not_whole(part: Search, whole: Answers, longest_whole: int) -> str | None:
        """An answer of `longest_whole` rows is known to be below any cap."""
        count, uids, halves = len(whole.rows), _uids(whole), part.halves()
        # Few patients have enough studies to meet a cap, and a list may name thousands.
        is_likely = _is_round(count) or count in silent_caps or not search.exact
        is_doubtful = count > longest_whole and is_likely
        if not (whole.cut or is_doubtful):
            return None
        if not (halves or uids):
            raise Unreachable(whole.cut)
        before = {uid: times_seen[uid] for uid in uids}
        answers = [ask(half) for half in halves]
        if any(_uids(one) - uids for one in answers):
            silent_caps.add(count)
        cut = whole.cut or (
            f"caps its answers at {count} matches" if count in silent_caps else None
        )
        if not halves or (uids and all(_uids(one) == uids for one in answers)):
            return cut  # nothing narrower can be asked, or the peer ignores the key
        longest_whole = max(longest_whole, count - 1)
        cuts = [why_not_whole(*pair, longest_whole) for pair in zip(halves, answers, strict=True)]
        # A study without a date or time is in no half, and there may be more like it.
        is_leaky = any(times_seen[uid] == before[uid] for uid in uids)
        return next(filter(None, cuts), cut if is_leaky else None)

    cut = why_not_whole(search, ask(search), 1)
    rows = [row for row in found.values() if search.is_met_by(row)]
    return Answers(sorted(rows, key=lambda row: row.get("StudyDate", "")), cut)


def series_rows(archive: Archive, study: Row) -> Sequence[Row]:
    """A study's series of images. Raises `Unreachable` if some may be left out."""
    keys = {"StudyInstanceUID": study["StudyInstanceUID"], **dict.fromkeys(SERIES_ROW, "")}
    answers = _ask(archive, Query("SERIES", keys))
    rows = {row["SeriesInstanceUID"]: row for row in answers.rows}
    stated = count_in(study, "NumberOfStudyRelatedSeries")
    if stated and len(rows) < stated:
        raise Unreachable(f"lists {len(rows)} of the study's {stated} series")
    if answers.cut and not stated:
        raise Unreachable(f"{answers.cut}, so some series may be missing")
    return [row for row in rows.values() if row.get("Modality") not in NOT_IMAGES]


def list_series(archive: Archive, study_uid: str, row: Row) -> Series:
    """The instances of one of `series_rows`."""
    parents = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": row["SeriesInstanceUID"]}
    answers = _ask(archive, Query("IMAGE", {**parents, **dict.fromkeys(IMAGE_ROW, "")}))
    classes = {one["SOPInstanceUID"]: one.get("SOPClassUID", "") for one in answers.rows}
    stated = count_in(row, "NumberOfSeriesRelatedInstances")
    is_listed = len(classes) >= stated if stated else not (answers.cut or _is_round(len(classes)))
    return Series(study_uid, row, classes, is_listed and bool(classes))


def sizes_of(archive: Archive, study_uid: str, rows: Sequence[Row]) -> dict[str, int]:
    """How many instances each of `series_rows` has, by its UID."""
    return {
        row["SeriesInstanceUID"]: count_in(row, "NumberOfSeriesRelatedInstances")
        or len(list_series(archive, study_uid, row).classes)
        for row in rows
    }


def _ask(archive: Archive, query: Query) -> Answers:
    """Rows whose UID is sound, since it will name a file."""
    for pause in PAUSES_SECONDS:
        time.sleep(pause)
        try:
            answers = archive.find(query)
            break
        except Unreachable:
            if pause == PAUSES_SECONDS[-1] or archive.entity.is_closed:
                raise
    rows = [row for row in answers.rows if is_uid(row.get(UNIQUE_KEYS[query.level], ""))]
    cut = answers.cut
    if len(rows) < len(answers.rows):
        cut = cut or "gave a match without a sound UID"
    if (limit := archive.peer.find_limit) and len(answers.rows) - limit in _OVERSHOOT:
        cut = cut or f"gave {len(rows)} matches, which is its find_limit"
    return Answers(rows, cut)


def _is_round(count: int) -> bool:
    """Whether someone might have chosen it as a cap."""
    caps = [count - extra for extra in _OVERSHOOT]
    return any(
        cap >= 10 and (cap % 10 == 0 or cap % 25 == 0 or cap.bit_count() == 1) for cap in caps
    )


def _uids(answers: Answers) -> set[str]:
    return {row["StudyInstanceUID"] for row in answers.rows}
