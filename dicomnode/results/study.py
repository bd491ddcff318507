"""The patient and study that results are filed under, and what all result objects share."""

from __future__ import annotations

import datetime
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import highdicom as hd
from pydicom import Dataset, dcmread
from pydicom.charset import python_encoding
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DA, TM

from dicomnode import DISCLAIMER, PRODUCT, __version__
from dicomnode.imaging.instances import Frame
from dicomnode.results.result import Result
from dicomnode.sdk.codes import Code

UTF8 = "ISO_IR 192"
_REQUIRED = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyID",
    "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
_OPTIONAL = (
    "IssuerOfPatientID",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
)
_ISSUERS = {
    "IssuerOfAccessionNumberSequence": (
        "LocalNamespaceEntityID",
        "UniversalEntityID",
        "UniversalEntityIDType",
    ),
    "IssuerOfPatientIDQualifiersSequence": (
        "UniversalEntityID",
        "UniversalEntityIDType",
        "IdentifierTypeCode",
    ),
}


def concept(code: Code) -> hd.sr.CodedConcept:
    """A code as highdicom takes it."""
    return hd.sr.CodedConcept(code.value, code.scheme, code.meaning[:64])


def new_uid() -> str:
    """A UID from a random UUID."""
    return str(generate_uid(prefix=None))


def long_string(text: str) -> str:
    """Text as a DICOM LO may hold it: one value, of 64 bytes at most."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:64].decode(errors="ignore")


@dataclass(frozen=True)
class Study:
    """Patient and study attributes from a source, made valid without inventing any."""

    attributes: Dataset
    character_set: str
    notes: tuple[str, ...]
    """What had to be changed."""

    @classmethod
    def of(cls, source: Frame, character_set: str = UTF8) -> Study:
        """Identity is copied unchanged; only malformed dates, times and sex are touched."""
        attributes, notes = Dataset(), []
        for keyword in (*_REQUIRED, *_OPTIONAL):
            stated = source.instance.tags.text(keyword)  # never a functional group's
            value = _valid(keyword, stated)
            if value != stated:
                notes.append(
                    f"The source's {keyword} is not valid DICOM, "
                    f"and was {'reformatted' if value else 'left empty'}."
                )
            if value or keyword in _REQUIRED:
                setattr(attributes, keyword, value)
        if (
            attributes.get("PatientIdentityRemoved") == "YES"
            and "DeidentificationMethod" not in attributes
        ):
            attributes.DeidentificationMethod = "As in the source images"
        for sequence, keywords in _ISSUERS.items():
            for issuer in source.instance.header.dataset.get(sequence) or ():
                copy = item_of(**{k: str(issuer.get(k)) for k in keywords if issuer.get(k)})
                setattr(attributes, sequence, [copy])
        text = "".join(str(element.value) for element in attributes.iterall() if element.VR != "SQ")
        if not text.isascii() and source.tags.text("SpecificCharacterSet") in ("", "ISO_IR 6"):
            # It was read as Latin-1, so writing that gives the PACS the very bytes that it holds.
            notes.append(
                "The source states no character set, so its text was copied byte for byte."
            )
            character_set = "ISO_IR 100"
        elif "\ufffd" in text:
            notes.append("Text in the source is not in its stated character set. Check the name.")
        if not _can_write(text, character_set):
            notes.append(f"{character_set} can't hold the patient's details, so UTF-8 was written.")
            character_set = UTF8
        return cls(attributes, character_set, tuple(notes))

    def stand_in(self, source: Frame) -> Dataset:
        """A clean single-frame header for a source, since highdicom raises on many real ones.

        It passes for CT, so callers write their references to the source afterwards.
        """
        header = item_of(**dict.fromkeys(_REQUIRED, ""))
        header.StudyInstanceUID = self.attributes.StudyInstanceUID
        header.SeriesInstanceUID, header.SOPInstanceUID = (
            source.instance.series_uid,
            source.instance.uid,
        )
        header.SOPClassUID, header.Modality = CTImageStorage, "CT"
        return header

    def save(
        self, dataset: Dataset, result: Result, what: str, path: Path, rest: Iterable[bytes] = ()
    ) -> Dataset:
        """File an object under this study and write it; returns it as read back.

        `rest` is its last elements, already encoded.
        """
        dataset.update(self.attributes)
        replaces = "REPLACEMENT " if result.predecessor else ""
        name = long_string(f"{replaces}{what} {result.pipeline}")[: 62 - len(DISCLAIMER)]
        dataset.SeriesDescription = f"{name}; {DISCLAIMER.lower()}"
        now = datetime.datetime.now()
        dataset.SeriesDate, dataset.SeriesTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
        dataset.ContentDate, dataset.ContentTime = dataset.SeriesDate, dataset.SeriesTime
        fits = self.character_set == UTF8 or all(
            _can_write(str(e.value), self.character_set)
            for e in dataset.iterall()
            if e.VR in ("LO", "SH", "ST", "LT", "UT")
        )
        dataset.SpecificCharacterSet = self.character_set if fits else UTF8
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        with path.open("wb") as file:
            file.write(buffer.getbuffer())
            file.writelines(rest)
        written = dcmread(path)
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID"):
            if str(written.get(keyword, "")).rstrip("=") != str(
                self.attributes.get(keyword)
            ).rstrip("="):
                raise RuntimeError(f"{keyword} changed when {what} was written.")
        return written


def new_object(
    series_number: int, series_uid: str | None = None, instance_number: int = 1
) -> dict[str, Any]:
    """The constructor arguments that every result object has."""
    return {
        "series_instance_uid": series_uid or new_uid(),
        "series_number": series_number,
        "sop_instance_uid": new_uid(),
        "instance_number": instance_number,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
        "device_serial_number": "0",
        "transfer_syntax_uid": ExplicitVRLittleEndian,
        "specific_character_set": UTF8,
    }


def item_of(**values: object) -> Dataset:
    """A dataset from keywords."""
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def reference_to(sop_class_uid: str, instance_uid: str) -> Dataset:
    """An item that names another instance."""
    return item_of(ReferencedSOPClassUID=sop_class_uid, ReferencedSOPInstanceUID=instance_uid)


def _valid(keyword: str, value: str) -> str:
    try:
        if keyword.endswith("Date") and value:
            value = re.sub(r"^(\d{4})[-./](\d\d)[-./](\d\d)$", r"\1\2\3", value)
            DA(value)
        elif keyword.endswith("Time") and value:
            value = value.replace(":", "")
            TM(value)
    except ValueError:
        return ""
    if keyword == "PatientSex":
        return value.upper() if value.upper() in ("M", "F", "O") else ""
    return value


def _can_write(text: str, character_set: str) -> bool:
    encodings = [
        python_encoding[name] if name not in ("", "ISO_IR 6", "ISO 2022 IR 6") else "ascii"
        for name in character_set.split("\\")
    ]
    return text.isascii() or all(
        any(c.encode(e, errors="ignore") for e in encodings) for c in set(text)
    )
