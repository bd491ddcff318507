"""What is written once for each image or match. pydicom takes up to 1 ms for each of these."""

import functools
import struct
from collections.abc import Mapping

from pydicom.datadict import dictionary_VR, keyword_dict

from dicomnode.network.entity import IMPLEMENTATION_NAME, IMPLEMENTATION_UID

_C_STORE_RESPONSE, _NO_DATA_SET, _COMMENT = 0x8001, 0x0101, 0x0902
_LONGEST_VALUE = 2**16 - 2
_UTF_8 = ("utf-8", "ISO_IR 192")


def file_start(sop_class: str, instance: str, syntax: str) -> bytes:
    """The preamble and file meta information (PS3.10 section 7.1)."""

    def element(number: int, vr: bytes, value: bytes) -> bytes:
        return struct.pack("<HH2sH", 2, number, vr, len(value)) + value

    uids = {0x02: sop_class, 0x03: instance, 0x10: syntax, 0x12: IMPLEMENTATION_UID}
    group = b"".join(
        [
            struct.pack("<HH2sHI2s", 2, 1, b"OB", 0, 2, b"\0\1"),
            *(element(number, b"UI", _even(uid)) for number, uid in uids.items()),
            element(0x13, b"SH", _even(IMPLEMENTATION_NAME, b" ")),
        ]
    )
    return bytes(128) + b"DICM" + element(0, b"UL", struct.pack("<I", len(group))) + group


def store_response(sop_class: str, instance: str, message_id: int, status: int, why: str) -> bytes:
    """The command set of a C-STORE-RSP (PS3.7 table 9.3-2), with `why` as its error comment."""
    return response(_C_STORE_RESPONSE, sop_class, message_id, status, why, {0x1000: instance})


def response(
    command: int,
    sop_class: str,
    message_id: int,
    status: int,
    why: str = "",
    more: Mapping[int, str | int] = {},
    has_data: bool = False,
) -> bytes:
    """The command set of any response. `more` has further UIDs and numbers, by element number."""

    def element(number: int, value: str | int) -> bytes:
        padding = b" " if number == _COMMENT else b"\0"
        data = struct.pack("<H", value) if isinstance(value, int) else _even(value, padding)
        return struct.pack("<HHI", 0, number, len(data)) + data if data else b""

    values: dict[int, str | int] = {
        0x0002: sop_class,
        0x0100: command,
        0x0120: message_id,
        0x0800: 0 if has_data else _NO_DATA_SET,
        0x0900: status,
        _COMMENT: why,
        **more,
    }
    group = b"".join(element(number, value) for number, value in values.items())
    return struct.pack("<HHII", 0, 0, 4, len(group)) + group


def identifier(values: Mapping[str, str], implicit: bool, latin_1: bool = False) -> bytes:
    """Text values by keyword, in little endian. They are UTF-8 unless Latin-1 is asked and fits."""
    highest = max("".join(values.values()), default="")
    encoding, name = ("latin-1", "ISO_IR 100") if latin_1 and highest <= "\xff" else _UTF_8
    if not highest.isascii():
        values = {**values, "SpecificCharacterSet": name}
    parts = []
    for tag, vr, keyword in sorted(map(_entry, values)):
        data = values[keyword].encode(encoding, "replace")[:_LONGEST_VALUE]
        data += (b"\0" if vr == b"UI" else b" ") * (len(data) % 2)
        length = struct.pack("<I", len(data)) if implicit else struct.pack("<2sH", vr, len(data))
        parts += [struct.pack("<HH", tag >> 16, tag & 0xFFFF), length, data]
    return b"".join(parts)


@functools.cache
def _entry(keyword: str) -> tuple[int, bytes, str]:
    return keyword_dict[keyword], dictionary_VR(keyword).encode(), keyword


def _even(text: str, padding: bytes = b"\0") -> bytes:
    data = text[:64].encode("ascii", "replace")
    return data + padding * (len(data) % 2)
