"""Elements as bytes, in explicit VR little endian, for what an object repeats for every frame.

pydicom takes a millisecond to build and write one frame's functional groups, and another to read
them back. An object may have thousands.
"""

import functools
import struct
from collections.abc import Iterator, Mapping
from io import BytesIO

from pydicom.datadict import dictionary_VR, keyword_dict, keyword_for_tag
from pydicom.filereader import data_element_generator

from dicomnode.imaging.headers import ITEM

Value = str | int | tuple[int, ...] | list[bytes]
"""ASCII text, whole numbers, or a sequence's encoded items."""
_NUMBERS = {b"US": "H", b"UL": "I"}


def encoded(**values: Value) -> bytes:
    """Elements by keyword, in the order of their tags."""
    in_order = sorted(values, key=keyword_dict.__getitem__)
    return b"".join(_element(keyword, values[keyword]) for keyword in in_order)


def start_of(keyword: str, vr: bytes, length: int) -> bytes:
    """What comes before the value of a sequence or of pixel data."""
    return struct.pack("<HH2sHI", *divmod(keyword_dict[keyword], 2**16), vr, 0, length)


def items_of(sequence: bytes) -> Iterator[Mapping[str, bytes]]:
    """The undecoded values, by keyword, of each item of a sequence of defined lengths."""
    at = 0
    while at < len(sequence):
        start = at + 8
        at = start + int.from_bytes(sequence[at + 4 : start], "little")
        elements = data_element_generator(BytesIO(sequence[start:at]), False, True)
        yield {_keyword(int(element.tag)): element.value or b"" for element in elements}


def _element(keyword: str, value: Value) -> bytes:
    vr = _vr(keyword)
    if isinstance(value, list):
        data = b"".join(ITEM + len(item).to_bytes(4, "little") + item for item in value)
        return start_of(keyword, vr, len(data)) + data
    if vr in _NUMBERS:
        numbers = value if isinstance(value, tuple) else (value,)
        data = struct.pack(f"<{len(numbers)}{_NUMBERS[vr]}", *numbers)
    else:
        data = str(value).encode("latin-1")  # as pydicom reads a UID, whatever its bytes
        data += (b"\0" if vr == b"UI" else b" ") * (len(data) % 2)
    return struct.pack("<HH2sH", *divmod(keyword_dict[keyword], 2**16), vr, len(data)) + data


@functools.cache
def _vr(keyword: str) -> bytes:
    return dictionary_VR(keyword).encode()


_keyword = functools.cache(keyword_for_tag)
