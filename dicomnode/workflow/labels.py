"""What people know a study by, kept so that it can still be found once its files are gone."""

import time
import unicodedata
from collections.abc import Callable
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import Session

from dicomnode.hashing import digest
from dicomnode.workflow.tables import LabelRow

_KEYWORDS = {
    "patient_name": "PatientName", "patient_id": "PatientID", "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate", "accession": "AccessionNumber", "study_date": "StudyDate",
    "description": "StudyDescription",
}  # fmt: skip
_FORGOTTEN = ("patient_name", "birth_date", "description")
_LONGEST = 256
ADD_LABEL = (_add := insert(LabelRow)).on_conflict_do_update(
    index_elements=["key"],
    set_={
        name: func.coalesce(func.nullif(_add.excluded[name], ""), getattr(LabelRow, name))
        for name in (*_FORGOTTEN, "study_date", "words")
    },
)


def folded(text: str) -> str:
    """Without letter case, accents, or the marks between the parts of a name."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(plain.translate(str.maketrans("^=,\0", "    ")).split())


def label_of(study_uid: str, text_of: Callable[[str], str]) -> dict[str, Any]:
    """A `LabelRow` from header values, or from a peer's record."""
    values = {name: text_of(keyword)[:_LONGEST] for name, keyword in _KEYWORDS.items()}
    values["study_date"] = values["study_date"].replace(".", "")
    exact = [values[name] for name in ("patient_id", "issuer", "birth_date", "accession")]
    return {
        **values,
        "key": digest([study_uid, values["patient_name"].rstrip("^= ").casefold(), exact])[:24],
        "study_uid": study_uid,
        "received_at": time.time(),
        "words": folded(" ".join(values[n] for n in ("patient_name", "patient_id", "accession"))),
    }


def label_for(session: Session, study_uid: str, text_of: Callable[[str], str]) -> LabelRow:
    """The row for these values, which is added if it is new."""
    label = label_of(study_uid, text_of)
    session.connection().execute(ADD_LABEL, label)
    return session.scalars(select(LabelRow).filter_by(key=label["key"])).one()


def forget_names(session: Session, study_uid: str) -> None:
    """With a study's files go all but its numbers and its date."""
    for label in session.scalars(select(LabelRow).filter_by(study_uid=study_uid)):
        for name in _FORGOTTEN:
            setattr(label, name, "")
        label.words = folded(f"{label.patient_id} {label.accession}")
