"""What peers can find and retrieve: received objects, and results that have been let go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import FromClause, Select, case, distinct, exists, func, literal_column, or_, select

from dicomnode.errors import Refusal
from dicomnode.network.identifiers import LEVELS, UNIQUE_KEYS, Level, Query, Row
from dicomnode.network.query_provider import MOST_OBJECTS, Holding
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.matching import Condition, Text, is_universal, matches, uid_list
from dicomnode.workflow.outbox import entries_for
from dicomnode.workflow.states import audit
from dicomnode.workflow.tables import (
    IN_CONFLICT,
    LISTED,
    LISTINGS,
    NAME_GROUPS,
    RELEASED,
    AuditRow,
    InstanceRow,
    JobRow,
    StudyRow,
)

_OF_IMAGE = {
    "SOPInstanceUID": InstanceRow.uid.expression,
    "SOPClassUID": InstanceRow.sop_class.expression,
    "InstanceNumber": InstanceRow.number.expression,
}
_MODALITIES = "ModalitiesInStudy"
COUNTS: dict[str, tuple[Level, Level]] = {
    "NumberOfPatientRelatedStudies": ("PATIENT", "STUDY"),
    "NumberOfPatientRelatedSeries": ("PATIENT", "SERIES"),
    "NumberOfPatientRelatedInstances": ("PATIENT", "IMAGE"),
    "NumberOfStudyRelatedSeries": ("STUDY", "SERIES"),
    "NumberOfStudyRelatedInstances": ("STUDY", "IMAGE"),
    "NumberOfSeriesRelatedInstances": ("SERIES", "IMAGE"),
}
"""Keys that are only returned: the level that has them, and what they count."""
MATCHED = {**LISTED, "STUDY": (*LISTED["STUDY"], _MODALITIES), "IMAGE": tuple(_OF_IMAGE)}
UNKNOWN_MATCHES = ("StudyDate", "StudyTime", "Modality", "SeriesNumber", "InstanceNumber")
"""Required keys whose empty value meets any condition (PS3.4 C.2.2.1.2). Those that say whose
study it is are left out, or a query for one patient or order would return other patients'."""
# People who share an ID stay apart, and so do the parts of a study that names two of them.
_SAME = {
    "PATIENT": ("PatientID", "IssuerOfPatientID", "PatientName1", "PatientBirthDate"),
    "STUDY": ("StudyInstanceUID", "PatientID"),
    "SERIES": ("SeriesInstanceUID", "StudyInstanceUID", "PatientID"),
}
_RELEASED = (
    select(JobRow.id)
    .join(StudyRow)
    .where(JobRow.state.in_(RELEASED))
    .where(StudyRow.planned, ~IN_CONFLICT)
)


class LedgerCatalogue:
    """A `network.query_provider.Catalogue`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def find(self, query: Query) -> Iterator[Row]:
        """Keys of the levels above are matched and returned too."""
        levels = LEVELS[: LEVELS.index(query.level) + 1]
        known = [key for key in query.keys if any(key in MATCHED[level] for level in levels)]
        wanted = [key for key in known if not is_universal(query.keys[key])]
        found = _matches(query.level, [_condition(key, query.keys[key]) for key in wanted], known)
        columns = {key: _modalities(found) if key == _MODALITIES else found.c[key] for key in known}
        for key, (level, counted) in COUNTS.items():
            if key in query.keys and level in levels:
                columns[key] = _count(found, level, counted)
        with self._ledger.reading() as session:
            for _, *values in session.connection().execute(select(found.c.key, *columns.values())):
                yield dict(zip(columns, map(str, values), strict=True))

    def holdings(self, keys: Row, asker: str, receiver: str) -> Sequence[Holding]:
        """Of an object that came in several versions, the last."""
        conditions = [
            uid_list(_column(key), value) if key.endswith("UID") else _column(key) == value
            for key, value in keys.items()
        ]
        found = _matches("IMAGE", conditions, ["SOPInstanceUID"])
        with self._ledger.reading() as session:
            query = select(found).order_by(found.c.arrival).limit(MOST_OBJECTS + 1)
            rows = session.connection().execute(query).all()
        people = {(row.IssuerOfPatientID, row.PatientBirthDate) for row in rows}
        if keys.keys() <= {"PatientID", "IssuerOfPatientID"} and len(people) > 1:
            raise Refusal("Several patients have this ID; retrieve by study")
        with self._ledger.transaction() as session:
            for study_uid, count in Counter(row.StudyInstanceUID for row in rows).items():
                detail = f"{count} objects, for {receiver}"
                session.add(
                    AuditRow(event="asked for", actor=asker, study_uid=study_uid, detail=detail)
                )
        root = self._ledger.data_dir
        return [Holding(row.SOPInstanceUID, root / row.file, row.job_id) for row in rows]

    def hand_out(self, holding: Holding, receiver: str) -> bool:
        """Who has a result is noted, so that it can be taken back there too."""
        if holding.job_id is None:
            return True
        root = self._ledger.data_dir
        with self._ledger.transaction() as session:
            if not session.scalar(_RELEASED.where(JobRow.id == holding.job_id)):
                return False
            job = session.get_one(JobRow, holding.job_id)
            if not any((item.peer, item.uid) == (receiver, holding.uid) for item in job.sent):
                (item,) = entries_for(root, [holding.path.relative_to(root)], [receiver])
                item.state, item.offers = "pulled", 1
                job.outbox.append(item)
                audit(job, "pulled", f"{item.kind} {item.uid} to {receiver}")
        return True


def _in_view(listings: FromClause) -> Condition:
    is_released = _RELEASED.where(JobRow.id == listings.c.job_id).correlate(listings).exists()
    return or_(listings.c.job_id.is_(None), is_released)


def _has_objects(listings: FromClause) -> Condition:
    objects = InstanceRow.__table__.alias()
    return exists().where(objects.c.listing == listings.c.key).correlate(listings)


def _column(keyword: str) -> Text:
    return _OF_IMAGE[keyword] if keyword in _OF_IMAGE else LISTINGS.c[keyword]


def _condition(keyword: str, value: str) -> Condition:
    if keyword == _MODALITIES:
        others, query = _related(LISTINGS, "STUDY")
        return query.where(matches("Modality", value, [others.c.Modality])).exists()
    fits = matches(keyword, value, list(map(_column, NAME_GROUPS.get(keyword, [keyword]))))
    return or_(fits, _column(keyword) == "") if keyword in UNKNOWN_MATCHES else fits


def _matches(level: Level, conditions: list[Condition], keys: list[str]) -> FromClause:
    """One row for each match. SQLite takes its plain columns from the row that `max` picks."""
    names = dict.fromkeys(["key", "job_id", *_SAME["PATIENT"], *_SAME["SERIES"], *keys])
    columns = [_column(name).label(name) for name in names if name != _MODALITIES]
    query = select(*columns).where(*conditions, _in_view(LISTINGS))
    if level == "IMAGE":
        latest = func.max(InstanceRow.received_at)
        query = query.add_columns(InstanceRow.file, InstanceRow.id.label("arrival"), latest)
        query = query.select_from(LISTINGS).join(InstanceRow, InstanceRow.listing == LISTINGS.c.key)
        return query.group_by(InstanceRow.uid).subquery()
    latest_images = func.max(
        case((LISTINGS.c.job_id.is_(None), literal_column("listings.rowid")), else_=0)
    )
    query = query.add_columns(latest_images).where(_has_objects(LISTINGS))
    return query.group_by(*(LISTINGS.c[name] for name in _SAME[level])).subquery()


def _related(found: FromClause, level: Level) -> tuple[FromClause, Select[Any]]:
    """The listings in view that share a match's patient, study or series."""
    others = LISTINGS.alias()
    first, *rest = _SAME[level]
    # Joined to an empty text, a column is of no use to an index, so SQLite takes the first one's.
    same = [
        others.c[first] == found.c[first],
        *(others.c[n].concat("") == found.c[n] for n in rest),
    ]
    query = select(others.c.key).where(*same, _in_view(others), _has_objects(others))
    return others, query.correlate(found)


def _modalities(found: FromClause) -> Text:
    others, query = _related(found, "STUDY")
    joined = func.group_concat(distinct(func.nullif(others.c.Modality, "")))
    return query.with_only_columns(
        func.replace(func.coalesce(joined, ""), ",", "\\")
    ).scalar_subquery()


def _count(found: FromClause, level: Level, counted: Level) -> Text:
    others, query = _related(found, level)
    if counted != "IMAGE":
        count = func.count(distinct(others.c[UNIQUE_KEYS[counted]]))
        return query.with_only_columns(count).scalar_subquery()
    objects = InstanceRow.__table__.alias()
    query = query.with_only_columns(func.count(distinct(objects.c.uid)))
    return query.where(objects.c.listing == others.c.key).scalar_subquery()
