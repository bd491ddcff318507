"""The data sets of queries and their answers, as text by keyword."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue

PATIENT_ROOT, STUDY_ROOT = "1.2.840.10008.5.1.4.1.2.1.", "1.2.840.10008.5.1.4.1.2.2."
"""With 1, 2 or 3, the classes of C-FIND, C-MOVE and C-GET."""
QUERY_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
Level = Literal["PATIENT", "STUDY", "SERIES", "IMAGE"]
LEVELS: tuple[Level, ...] = get_args(Level)
UNIQUE_KEYS = dict(
    zip(
        LEVELS,
        ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"),
        strict=True,
    )
)
Row = Mapping[str, str]
"""Several values are joined by backslashes. A key without a value is empty."""


@dataclass(frozen=True)
class Query:
    """What to match, and by its empty keys what else to return."""

    level: Level
    keys: Row

    def dataset(self) -> Dataset:
        """As the identifier of a request."""
        dataset = Dataset()
        dataset.QueryRetrieveLevel = self.level
        if not "".join(self.keys.values()).isascii():
            dataset.SpecificCharacterSet = "ISO_IR 192"
        for keyword, value in self.keys.items():
            vr = dictionary_VR(keyword)
            dataset.add(DataElement(keyword, vr, value or None, validation_mode=config.IGNORE))
        return dataset


def row_of(dataset: Dataset) -> dict[str, str]:
    """Sequences and binary values count as empty, and private elements go by their tags."""
    return {
        e.keyword or str(e.tag): _text(e.value) if e.VR != "SQ" else ""
        for e in dataset
        if e.tag.element
    }


def _text(value: object) -> str:
    if isinstance(value, MultiValue | list):
        return "\\".join(map(_text, value))
    return "" if value is None or isinstance(value, bytes) else str(value).strip("\0 ")
