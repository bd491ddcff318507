"""The two fixed messages that each received image needs. pydicom takes 1 ms to write them."""

import struct

from dicomnode.network.entity import IMPLEMENTATION_NAME, IMPLEMENTATION_UID

_C_STORE_RESPONSE, _NO_DATA_SET = 0x8001, 0x0101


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

    def element(number: int, value: bytes | int) -> bytes:
        value = struct.pack("<H", value) if isinstance(value, int) else value
        return struct.pack("<HHI", 0, number, len(value)) + value if value else b""

    values: dict[int, bytes | int] = {
        0x0002: _even(sop_class),
        0x0100: _C_STORE_RESPONSE,
        0x0120: message_id,
        0x0800: _NO_DATA_SET,
        0x0900: status,
        0x0902: _even(why, b" "),
        0x1000: _even(instance),
    }
    group = b"".join(element(number, value) for number, value in values.items())
    return element(0, struct.pack("<I", len(group))) + group


def _even(text: str, padding: bytes = b"\0") -> bytes:
    data = text[:64].encode("ascii", "replace")
    return data + padding * (len(data) % 2)
