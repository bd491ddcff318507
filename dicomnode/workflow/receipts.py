"""What a received file says of itself, so that flushing it alone is enough to keep it.

The receipt lies in the file's preamble, which PS3.10 leaves to the application and which is never
part of what is sent.
"""

from __future__ import annotations

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path

_MARK = b"dicomnode receipt"
_LAYOUT = struct.Struct("<24s32sd32p32p")  # the preamble's 128 bytes


@dataclass(frozen=True)
class Receipt:
    """That an object came whole."""

    content: str
    """As `hash_of` gives it."""
    at: float
    calling: str
    called: str

    def preamble(self) -> bytes:
        """The first bytes of the file."""
        titles = self.calling.encode(), self.called.encode()
        return _LAYOUT.pack(_MARK, bytes.fromhex(self.content), self.at, *titles)


def receipt_of(path: Path) -> Receipt | None:
    """None unless the file has one, and all the bytes that it had when that was written."""
    with path.open("rb") as file:
        preamble = file.read(_LAYOUT.size)
    if len(preamble) < _LAYOUT.size or not preamble.startswith(_MARK):
        return None
    _, content, at, calling, called = _LAYOUT.unpack(preamble)
    if content.hex() != hash_of(path):
        return None
    return Receipt(content.hex(), at, calling.decode(), called.decode())


def hash_of(path: Path) -> str:
    """The SHA-256 of a file as it was before it had a receipt."""
    with path.open("rb") as file:
        preamble = file.read(_LAYOUT.size)
        start = bytes(_LAYOUT.size) if preamble.startswith(_MARK) else preamble
        return hashlib.file_digest(file, lambda: hashlib.sha256(start)).hexdigest()
