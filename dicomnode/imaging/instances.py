"""One DICOM file: its header, its frames, and whether its pixel data is all there."""

from __future__ import annotations

import mmap
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from pydicom import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from dicomnode import PRODUCT
from dicomnode.errors import Refusal
from dicomnode.imaging import limits
from dicomnode.imaging.tags import UNREADABLE, Tags

NOT_DICOM = "is not a DICOM file"
_PIXEL_DATA, _UNDEFINED_LENGTH = 0x7FE00010, 0xFFFFFFFF
_ITEM, _END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_TOO_DEEP = f"nests sequences past the limit of {limits.SEQUENCE_DEPTH} levels"


@dataclass(frozen=True, eq=False)
class Instance:
    """A file's header. Pixels stay on disk."""

    path: Path
    name: str
    """What to call the file in a message."""
    header: Dataset
    tags: Tags
    syntax: UID
    pixel_offset: int | None
    damage: str | None
    """Why its pixels can't be read, as the end of a sentence about the file."""
    received: dict[str, str] = field(default_factory=dict)
    """`CallingAETitle` and `CalledAETitle`, if it came over the network."""

    @cached_property
    def uid(self) -> str:
        """SOP Instance UID."""
        return self.tags.text("SOPInstanceUID")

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
        keywords = ("PatientID", "IssuerOfPatientID", "PatientBirthDate", "StudyInstanceUID")
        return (
            *map(self.tags.text, keywords),
            self.tags.text("PatientName").rstrip("^= ").casefold(),
        )

    @property
    def is_own_output(self) -> bool:
        """Whether a dicomnode made it, so that analysing it could loop for ever."""
        return PRODUCT in (self.tags.get("Manufacturer"), self.tags.get("ManufacturerModelName"))

    @property
    def is_image(self) -> bool:
        """Whether it holds pictures of the patient, or should have."""
        if self.tags.get("Modality") in ("SEG", "RTDOSE"):
            return False
        return self.pixel_offset is not None or _is_image_class(self.tags)

    @cached_property
    def frames(self) -> tuple[Frame, ...]:
        """Each frame with its own view of the header."""
        if self.damage or not self.tags.has("PerFrameFunctionalGroupsSequence"):
            count = 1 if self.damage else max(self.tags.whole("NumberOfFrames", 1), 1)
            return tuple(Frame(self, number + 1, self.tags) for number in range(count))
        shared = self.tags
        for item in self.header.get("SharedFunctionalGroupsSequence") or ():
            shared = shared.with_groups(item)
        items = enumerate(self.header.PerFrameFunctionalGroupsSequence, start=1)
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


def read_instance(path: Path, name: str | None = None) -> Instance:
    """Read a header. A `Refusal` says why not, as the end of a sentence about the file."""
    try:
        with path.open("rb") as file:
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
                instance = _parse(path, name or path.name, file, data)
        instance.frames  # noqa: B018 - malformed functional groups are found here, not later
    except RecursionError:
        raise Refusal(_TOO_DEEP) from None
    except (FileNotFoundError, PermissionError) as error:
        raise Refusal(f"can't be opened: {error.strerror}") from None
    except (*UNREADABLE, InvalidDicomError, zlib.error):
        raise Refusal("has a DICOM header that is damaged or cut short") from None
    return instance


def _parse(path: Path, name: str, file: IO[bytes], data: mmap.mmap) -> Instance:
    length = None

    def at_pixels(tag: BaseTag, vr: str | None, size: int) -> bool:
        nonlocal length
        if int(tag) == _PIXEL_DATA:
            length = size
        return length is not None

    _check_packed_size(data)
    with mmap.mmap(
        file.fileno(), min(len(data), limits.HEADER_BYTES), access=mmap.ACCESS_READ
    ) as start:
        header = read_partial(cast(BinaryIO, start), at_pixels, force=True)
        position = start.tell()
    header.buffer = None
    if length is None and len(data) > limits.HEADER_BYTES:
        raise Refusal(f"has a header past the limit of {limits.HEADER_BYTES >> 20} MB")
    _check_nesting(header, 0)
    implicit, little = header.original_encoding
    guessed = (
        ImplicitVRLittleEndian
        if implicit
        else ExplicitVRLittleEndian
        if little
        else ExplicitVRBigEndian
    )
    syntax, tags = UID(header.file_meta.get("TransferSyntaxUID") or guessed), Tags.of(header)
    if length is None:
        damage = "is cut short: it has no pixel data" if _is_image_class(tags) else None
        return Instance(path, name, header, tags, syntax, None, damage)
    offset = position + (8 if implicit else 12)
    return Instance(
        path,
        name,
        header,
        tags,
        syntax,
        offset,
        _damage(header, tags, syntax, data, offset, length),
    )


def _is_image_class(tags: Tags) -> bool:
    return "Image Storage" in UID(tags.text("SOPClassUID")).name


def _damage(
    header: Dataset, tags: Tags, syntax: UID, data: mmap.mmap, offset: int, length: int
) -> str | None:
    frames, rows, columns = (
        max(tags.whole("NumberOfFrames", 1), 1),
        tags.whole("Rows"),
        tags.whole("Columns"),
    )
    if too_large := limits.size_problem(frames, rows, columns):
        return too_large
    if not (rows and columns and tags.whole("BitsAllocated")):
        return "does not state its matrix and bit depth"
    if len(header.get("PerFrameFunctionalGroupsSequence", range(frames))) != frames:
        return "describes another number of frames than it holds"
    if length == _UNDEFINED_LENGTH:
        for _ in range(limits.SEQUENCE_ITEMS):
            if data[offset : offset + 4] != _ITEM:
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


def _check_packed_size(data: mmap.mmap) -> None:
    """Refuse what would swell in memory, before pydicom unpacks it."""
    items = 0
    if DeflatedExplicitVRLittleEndian.encode() in data[:1024] and data[132:136] == b"\2\0\0\0":
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        for start in range(144 + int.from_bytes(data[140:144], "little"), len(data), 2**14):
            chunk = inflater.decompress(data[start : start + 2**14])
            size, items = size + len(chunk), items + chunk.count(_ITEM)
            if size > limits.INFLATED_BYTES:
                raise Refusal(f"inflates past the limit of {limits.INFLATED_BYTES >> 30} GB")
    elif len(data) > 8 * limits.SEQUENCE_ITEMS:
        items = data[: limits.HEADER_BYTES].count(_ITEM)
    if items > limits.SEQUENCE_ITEMS:
        raise Refusal(f"has more sequence items than the limit of {limits.SEQUENCE_ITEMS}")


def _check_nesting(dataset: Dataset, depth: int) -> None:
    if depth > limits.SEQUENCE_DEPTH:
        raise Refusal(_TOO_DEEP)
    for element in list(dataset.values()):
        if element.VR not in ("SQ", None):
            continue
        # Unparsed bytes can't nest deeper than they have items, so most need no parsing.
        if element.is_raw and (element.value or b"").count(_ITEM) + depth <= limits.SEQUENCE_DEPTH:
            continue
        if dataset[element.tag].VR == "SQ":
            for item in dataset[element.tag].value:
                _check_nesting(item, depth + 1)
