"""Parsing a file up to its pixels, within the limits.

The slices of a series differ in a handful of elements. Given the file before, only those go to
pydicom, which makes reading a series several times as fast.
"""

from __future__ import annotations

import mmap
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO, cast

from pydicom import DataElement, Dataset, uid
from pydicom.filereader import data_element_generator, read_partial
from pydicom.tag import BaseTag

from dicomnode.errors import Refusal
from dicomnode.imaging import limits
from dicomnode.imaging.tags import UNREADABLE, Element, Tags

ITEM = b"\xfe\xff\x00\xe0"
TOO_DEEP = f"nests sequences past the limit of {limits.SEQUENCE_DEPTH} levels"
_PIXEL_DATA = 0x7FE00010
_PIXEL_DATA_BYTES = b"\xe0\x7f\x10\x00"
_SMALL_BYTES = 8 * limits.SEQUENCE_ITEMS  # no file this small can pass the limit on items


@dataclass(frozen=True, eq=False)
class Header:
    """A file's elements, the file meta information among them, and where its pixels start."""

    tags: Tags
    syntax: uid.UID
    implicit: bool
    pixel_offset: int | None
    pixel_length: int
    pieces: Mapping[bytes, tuple[bytes, int, Element]] = field(default_factory=dict)
    """By the bytes of its tag, each element with all of its bytes."""

    @cached_property
    def dataset(self) -> Dataset:
        """For what `tags` does not give: sequences."""
        return Dataset({element.tag: element for element in self.tags.elements.values()})


def read_header(file: BinaryIO, data: mmap.mmap, like: Header | None) -> Header:
    """`data` maps `file`. `like` changes only how long this takes."""
    plain = data[128:132] == b"DICM" and len(data) <= _SMALL_BYTES
    if like and plain and (header := _parse_changes(data, like)):
        return header
    return _parse_whole(file, data)


def _parse_changes(data: mmap.mmap, like: Header) -> Header | None:
    """None unless the file is sound and encoded just as the other is."""
    if like.syntax in (uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian):
        return None
    at, pieces, elements = 132, {}, {}
    while (key := data[at : at + 4]) != _PIXEL_DATA_BYTES:
        piece = like.pieces.get(key)
        if piece is None or data[at : at + len(piece[0])] != piece[0]:
            implicit = like.implicit and key[:2] != b"\2\0"
            if not (implicit or data[at + 4 : at + 6].isupper()):
                return None
            try:
                data.seek(at)
                stream = cast(BinaryIO, data)
                element = next(
                    data_element_generator(
                        stream, implicit, True, encoding=list(like.tags.encodings)
                    )
                )
            except (StopIteration, *UNREADABLE):
                return None
            if _may_nest(element, 0):
                _check_nesting(Dataset({element.tag: element}), 0)
            piece = data[at : data.tell()], int(element.tag), element
        pieces[key], elements[piece[1]] = piece, piece[2]
        at += len(piece[0])
    tags, start = Tags(elements, like.tags.encodings, {}), at + (8 if like.implicit else 12)
    stated = tags.get("TransferSyntaxUID"), tags.get("SpecificCharacterSet")
    if stated != (like.syntax, like.tags.get("SpecificCharacterSet")):
        return None
    if start > len(data) or (data[at + 4 : at + 6] in (b"OB", b"OW")) == like.implicit:
        return None
    length = int.from_bytes(data[start - 4 : start], "little")
    return Header(tags, like.syntax, like.implicit, start, length, pieces)


def _parse_whole(file: BinaryIO, data: mmap.mmap) -> Header:
    length = None

    def at_pixels(tag: BaseTag, vr: str | None, size: int) -> bool:
        nonlocal length
        if int(tag) == _PIXEL_DATA:
            length = size
        return length is not None

    _check_packed_size(file, data)
    with mmap.mmap(
        file.fileno(), min(len(data), limits.HEADER_BYTES), access=mmap.ACCESS_READ
    ) as start:
        dataset = read_partial(cast(BinaryIO, start), at_pixels, force=True)
        position = start.tell()
    if length is None and len(data) > limits.HEADER_BYTES:
        raise Refusal(f"has a header past the limit of {limits.HEADER_BYTES >> 20} MB")
    _check_nesting(dataset, 0)
    implicit, little = dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
    found = dataset.original_character_set or "iso8859"
    elements = {
        int(tag): element for part in (dataset.file_meta, dataset) for tag, element in part.items()
    }
    tags = Tags(elements, (found,) if isinstance(found, str) else tuple(found), {})
    syntax = uid.UID(
        tags.text("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian if implicit else explicit)
    )
    offset = None if length is None else position + (8 if implicit else 12)
    return Header(tags, syntax, bool(implicit), offset, length or 0)


def _check_packed_size(file: BinaryIO, data: mmap.mmap) -> None:
    """Refuse what would swell in memory, before pydicom unpacks it."""
    items = 0
    if uid.DeflatedExplicitVRLittleEndian.encode() in data[:1024]:
        start = 132
        while data[start : start + 2] == b"\2\0":
            data.seek(start)
            next(data_element_generator(cast(BinaryIO, data), False, True))
            start = data.tell()
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        for at in range(start, len(data), 2**14):
            chunk = inflater.decompress(data[at : at + 2**14])
            size, items = size + len(chunk), items + chunk.count(ITEM)
            if size > limits.INFLATED_BYTES:
                raise Refusal(f"inflates past the limit of {limits.INFLATED_BYTES >> 30} GB")
    elif len(data) > _SMALL_BYTES:
        file.seek(0)  # read in pieces, as mapped pages would all count as this process's memory
        items = sum(file.read(2**20).count(ITEM) for _ in range(limits.HEADER_BYTES >> 20))
    if items > limits.SEQUENCE_ITEMS:
        raise Refusal(f"has more sequence items than the limit of {limits.SEQUENCE_ITEMS}")


def _may_nest(element: Element, depth: int) -> bool:
    """Unparsed bytes can't nest deeper than they have items, so most need no parsing."""
    if isinstance(element, DataElement):
        return element.VR == "SQ"
    items = (element.value or b"").count(ITEM) if element.VR in ("SQ", "UN", None) else 0
    return items + depth > limits.SEQUENCE_DEPTH


def _check_nesting(dataset: Dataset, depth: int) -> None:
    if depth > limits.SEQUENCE_DEPTH:
        raise Refusal(TOO_DEEP)
    for element in list(dataset.values()):
        if _may_nest(element, depth) and dataset[element.tag].VR == "SQ":
            for item in dataset[element.tag].value:
                _check_nesting(item, depth + 1)
