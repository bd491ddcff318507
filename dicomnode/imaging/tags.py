"""Header values as plain Python, looked up the same way in classic and enhanced images."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

Element = DataElement | RawDataElement
UNREADABLE = (
    ValueError, TypeError, LookupError, OSError, EOFError, OverflowError, AttributeError,
    NotImplementedError, BytesLengthException, struct.error,
)  # fmt: skip
"""What pydicom raises on malformed bytes."""
_PLAIN_UID = re.compile(rb"[0-9.]+\0?")
_PHILIPS_FRAME_GROUP, _PHILIPS_SCALE = 0x2005140F, 0x2005100E
_GE_COMPONENT, _GE_COMPONENTS = 0x0043102F, ("MAGNITUDE", "PHASE", "REAL", "IMAGINARY")
# An enhanced image keeps these values under other names.
_ENHANCED_NAMES = {
    "ImageType": "FrameType",
    "EchoTime": "EffectiveEchoTime",
    "TemporalPositionIdentifier": "TemporalPositionIndex",
    "ImagingFrequency": "TransmitterFrequency",
    "TriggerTime": "NominalCardiacTriggerDelayTime",
    "AcquisitionNumber": "FrameAcquisitionNumber",
    "AcquisitionTime": "FrameAcquisitionDateTime",
}


@dataclass(frozen=True, slots=True)
class Tags:
    """A header's elements, with one frame's functional groups laid over them."""

    elements: Mapping[int, Element]
    encodings: tuple[str, ...]
    groups: Mapping[int, Element]

    def with_groups(self, item: Dataset) -> Tags:
        """These tags under one item of the shared or per-frame functional groups."""
        return Tags(self.elements, self.encodings, {**self.groups, **dict(_flattened(item))})

    def get(self, keyword: str) -> Any:
        """A string, a number or a tuple of them; None if absent, empty or unreadable."""
        tag, element = keyword_dict.get(keyword, -1), None
        if self.groups:
            other = keyword_dict.get(_ENHANCED_NAMES.get(keyword, ""), -1)
            element = self.groups.get(other) or self.groups.get(tag)
        element = element or self.elements.get(tag)
        if element is None:
            return self._ge_component() if keyword == "ComplexImageComponent" else None
        if isinstance(element, DataElement):
            return _plain(element.value)
        return _decoded(tag, element.VR, element.value, element.is_little_endian, self.encodings)

    def text(self, keyword: str) -> str:
        """A value as text; empty if there is none."""
        value = self.get(keyword)
        if isinstance(value, tuple):
            return "\\".join(map(str, value))
        return "" if value is None else str(value)

    def values(self, keyword: str) -> tuple[Any, ...]:
        """Every value of a tag."""
        value = self.get(keyword)
        return value if isinstance(value, tuple) else () if value is None else (value,)

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Exactly `count` finite numbers, or None."""
        values = self.values(keyword)
        sound = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
        return values if sound and len(values) == count else None

    def number(self, keyword: str) -> float | None:
        """One finite number, or None."""
        value = self.get(keyword)
        return value if isinstance(value, int | float) and math.isfinite(value) else None

    def whole(self, keyword: str, default: int = 0) -> int:
        """One whole number."""
        value = self.number(keyword)
        return default if value is None else int(value)

    def philips_scale(self) -> float | None:
        """Philips' private scale slope, by which stored values become comparable across series."""
        layer = self.groups if _PHILIPS_SCALE in self.groups else self.elements
        if _PHILIPS_SCALE not in layer or "philips" not in self.text("Manufacturer").lower():
            return None
        value = layer[_PHILIPS_SCALE].value
        if isinstance(value, bytes):
            value = struct.unpack("<f", value)[0] if len(value) == 4 else None
        return value if isinstance(value, float) and 0 < value < math.inf else None

    def _ge_component(self) -> str | None:
        """GE's classic images say only in a private tag which part of the signal they show."""
        if _GE_COMPONENT not in self.elements or not self.text("Manufacturer").startswith("GE"):
            return None
        value = self.elements[_GE_COMPONENT].value
        number = int.from_bytes(value, "little") if isinstance(value, bytes) else value
        return _GE_COMPONENTS[number] if isinstance(number, int) and 0 <= number < 4 else None

    def has(self, keyword: str) -> bool:
        """Whether the element is there at all, even if it is a sequence or unreadable."""
        return keyword_dict[keyword] in self.elements or keyword_dict[keyword] in self.groups


def _flattened(item: Dataset) -> Iterator[tuple[int, Element]]:
    for tag in item.keys():  # noqa: SIM118 - iterating over a Dataset would convert every value
        if tag.is_private and tag != _PHILIPS_FRAME_GROUP:
            continue
        for inner in item[tag].value[:1] if item[tag].VR == "SQ" else ():
            for key, element in inner.items():
                if not tag.is_private or key == _PHILIPS_SCALE:
                    yield int(key), element


# The slices of a series repeat most values, and converting them is most of the cost of a header.
@functools.lru_cache(maxsize=4096)
def _decoded(
    tag: int, vr: str | None, data: bytes | None, little: bool, encodings: tuple[str, ...]
) -> Any:
    if not data or vr == "SQ":
        return None
    if _PLAIN_UID.fullmatch(data) and (vr or dictionary_VR(tag)) == "UI":  # each slice has its own
        return data.rstrip(b"\0").decode()
    raw = RawDataElement(BaseTag(tag), vr, len(data), data, 0, vr is None, little)
    try:
        return _plain(convert_raw_data_element(raw, encoding=list(encodings)).value)
    except UNREADABLE:
        return None


def forget_values() -> None:
    """Empty the cache of header values, which holds names."""
    _decoded.cache_clear()


def _plain(value: Any) -> Any:
    if isinstance(value, MultiValue | list):
        return tuple("" if (one := _plain(item)) is None else one for item in value) or None
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if value is None or isinstance(value, bytes):
        return value or None
    return (
        None
        if isinstance(value, Dataset) or hasattr(value, "append")
        else str(value).strip() or None
    )
