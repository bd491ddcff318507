"""One DICOM file: its header, its frames, and whether its pixel data is all there."""

from __future__ import annotations

import mmap
import re
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from dicomnode import PRODUCT
from dicomnode.errors import Refusal
from dicomnode.imaging import limits
from dicomnode.imaging.headers import ITEM, TOO_DEEP, Header, read_header
from dicomnode.imaging.tags import UNREADABLE, Tags

NOT_DICOM = "is not a DICOM file"
PATIENT_KEYS = ("PatientID", "IssuerOfPatientID", "PatientBirthDate")
_UNDEFINED_LENGTH, _END_OF_ITEMS = 0xFFFFFFFF, b"\xfe\xff\xdd\xe0"
_PER_FRAME = "PerFrameFunctionalGroupsSequence"


@dataclass(frozen=True, eq=False)
class Instance:
    """A file's header. Pixels stay on disk."""

    IDENTITY: ClassVar = (*PATIENT_KEYS, "StudyInstanceUID", "PatientName")

    path: Path
    name: str
    """What to call the file in a message."""
    header: Header
    damage: str | None
    """Why its pixels can't be read, as the end of a sentence about the file."""
    received: dict[str, str] = field(default_factory=dict)
    """`CallingAETitle` and `CalledAETitle`, if it came over the network."""

    @property
    def tags(self) -> Tags:
        """Its header values."""
        return self.header.tags

    @property
    def syntax(self) -> UID:
        """Its transfer syntax."""
        return self.header.syntax

    @cached_property
    def uid(self) -> str:
        """SOP Instance UID."""
        return self.tags.text("SOPInstanceUID")

    @property
    def sop_class_uid(self) -> str:
        """SOP Class UID."""
        return self.tags.text("SOPClassUID") or self.tags.text("MediaStorageSOPClassUID")

    @cached_property
    def series_uid(self) -> str:
        """Series Instance UID."""
        return self.tags.text("SeriesInstanceUID")

    @cached_property
    def study_uid(self) -> str:
        """Study Instance UID."""
        return self.tags.text("StudyInstanceUID")

    @cached_property
    def identity(self) -> tuple[str, ...]:
        """What must be equal in all sources of one result."""
        return (*map(self.tags.text, self.IDENTITY[:-1]), self.patient_name)

    @property
    def patient_name(self) -> str:
        """In the form in which names are compared."""
        return self.tags.text("PatientName").rstrip("^= ").casefold()

    @property
    def is_own_output(self) -> bool:
        """Whether a dicomnode made it, so that analysing it could loop for ever."""
        return PRODUCT in (self.tags.get("Manufacturer"), self.tags.get("ManufacturerModelName"))

    @property
    def is_image(self) -> bool:
        """Whether it holds pictures of the patient, or should have."""
        if self.tags.get("Modality") in ("SEG", "RTDOSE"):
            return False
        return self.header.pixel_offset is not None or _is_image_class(self.tags)

    @cached_property
    def frames(self) -> tuple[Frame, ...]:
        """Each frame with its own view of the header."""
        if self.damage or not self.tags.has(_PER_FRAME):
            count = 1 if self.damage else max(self.tags.whole("NumberOfFrames", 1), 1)
            return tuple(Frame(self, number + 1, self.tags) for number in range(count))
        shared = self.tags
        for item in self.header.dataset.get("SharedFunctionalGroupsSequence") or ():
            shared = shared.with_groups(item)
        items = enumerate(self.header.dataset[_PER_FRAME].value, start=1)
        return tuple(Frame(self, number, shared.with_groups(item)) for number, item in items)


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """One image of an instance. `number` counts from 1."""

    instance: Instance
    number: int
    tags: Tags

    def get(self, keyword: str) -> Any:
        """A header value, or an AE title of the association that brought the file."""
        return self.instance.received.get(keyword) or self.tags.get(keyword)

    def __str__(self) -> str:
        several = len(self.instance.frames) > 1
        return f"frame {self.number} of {self.instance.name}" if several else self.instance.name


def is_uid(text: str) -> bool:
    """Digits and dots. Leading zeros break the standard too, but real scanners write them."""
    return len(text) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", text) is not None


def read_instance(path: Path, name: str | None = None, like: Instance | None = None) -> Instance:
    """Read a header. A `Refusal` says why not, as the end of a sentence about the file.

    `like`, the file read before, makes this faster and changes nothing else.
    """
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(132)
            # Old exports have no preamble, and start with an element of group 2 or 8.
            if start[128:] != b"DICM" and (
                len(start) < 132 or start[:2] not in (b"\2\0", b"\x08\0")
            ):
                cut = (
                    len(start) < 132 and path.suffix.lower() == ".dcm" and not start.strip(b"\0DIC")
                )
                raise Refusal("is cut short" if cut else NOT_DICOM)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                header = read_header(file, data, like.header if like else None)
                instance = Instance(path, name or path.name, header, _damage(header, data))
        instance.frames  # noqa: B018 - malformed functional groups are found here, not later
    except RecursionError:
        raise Refusal(TOO_DEEP) from None
    except (FileNotFoundError, PermissionError) as error:
        raise Refusal(f"can't be opened: {error.strerror}") from None
    except (*UNREADABLE, InvalidDicomError, StopIteration, zlib.error):
        raise Refusal("has a DICOM header that is damaged or cut short") from None
    return instance


def _is_image_class(tags: Tags) -> bool:
    return "Image Storage" in UID(tags.text("SOPClassUID")).name


def _damage(header: Header, data: mmap.mmap) -> str | None:
    tags, syntax, offset, length = (
        header.tags,
        header.syntax,
        header.pixel_offset,
        header.pixel_length,
    )
    if offset is None:
        return "is cut short: it has no pixel data" if _is_image_class(tags) else None
    frames, rows, columns = (
        max(tags.whole("NumberOfFrames", 1), 1),
        tags.whole("Rows"),
        tags.whole("Columns"),
    )
    if too_large := limits.size_problem(frames, rows, columns):
        return too_large
    if not (rows and columns and tags.whole("BitsAllocated")):
        return "does not state its matrix and bit depth"
    if tags.has(_PER_FRAME) and len(header.dataset[_PER_FRAME].value) != frames:
        return "describes another number of frames than it holds"
    if length == _UNDEFINED_LENGTH:
        for _ in range(limits.SEQUENCE_ITEMS):
            if data[offset : offset + 4] != ITEM:
                break
            offset += 8 + int.from_bytes(data[offset + 4 : offset + 8], "little")
        return None if data[offset : offset + 4] == _END_OF_ITEMS else "is cut short"
    if tags.whole("SamplesPerPixel", 1) > 1:
        return None
    needed = -(-frames * rows * columns * tags.whole("BitsAllocated") // 8)
    if length < needed or (
        syntax != DeflatedExplicitVRLittleEndian and offset + needed > len(data)
    ):
        return "is cut short"
    # Read with too small a matrix, every row would start in the wrong place.
    return "holds more pixels than its header states" if length >= needed + max(rows, 2) else None
