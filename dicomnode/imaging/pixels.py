"""Frames to values: decoding, padding, polarity and rescale, each in this one place."""

import functools
import mmap
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import dcmread
from pydicom.encaps import encapsulate, generate_frames, get_frame
from pydicom.uid import DeflatedExplicitVRLittleEndian

from dicomnode.errors import Refusal
from dicomnode.imaging.codecs import decoder_for
from dicomnode.imaging.instances import Frame, Instance
from dicomnode.imaging.tags import UNREADABLE, Tags
from dicomnode.sdk.grid import Array

AIR_HU = -1024
_PADDING_BELOW_HU = -1400  # noise never reaches this; markers (-1500, -2000, -3024) all do
_BATCH = 16


@dataclass(frozen=True)
class Pixels:
    """Decoded frames. `ranges` has each one's lowest and highest value, padding left out."""

    array: Array
    ranges: Array


def read_pixels(frames: Sequence[Frame]) -> Pixels:
    """Frames of one matrix after rescale: int16 where that is exact, else float32."""
    rescales = (rescale_of(frame.tags) for frame in frames)
    if all(slope == 1 and intercept % 1 == 0 for slope, intercept in rescales):
        try:
            return _read_as(frames, np.int16)
        except OverflowError:
            pass
    return _read_as(frames, np.float32)


def _read_as(frames: Sequence[Frame], dtype: type[np.generic]) -> Pixels:
    first = frames[0].tags
    array = np.empty((len(frames), first.whole("Rows"), first.whole("Columns")), dtype)
    ranges = np.empty((len(frames), 2))
    places: dict[Instance, dict[int, int]] = defaultdict(dict)
    for index, frame in enumerate(frames):
        places[frame.instance][frame.number] = index
    reads = [
        (index, read)
        for instance, wanted in places.items()
        for index, read in _readers(instance, wanted)
    ]

    def fill(start: int) -> None:
        for index, read in reads[start : start + _BATCH]:
            try:
                stored = read()
            except (*UNREADABLE, RuntimeError):
                raise Refusal(
                    f"The pixels of {frames[index]} are damaged or cut short. Send it again."
                ) from None
            ranges[index] = _store(frames[index].tags, stored, array[index])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, len(reads), _BATCH)))
    return Pixels(array, ranges)


def _readers(instance: Instance, wanted: dict[int, int]) -> list[tuple[int, Callable[[], Array]]]:
    """For each wanted frame, its place and a function that gives its stored values."""
    tags, offset = instance.tags, instance.header.pixel_offset or 0
    rows, columns, bits = tags.whole("Rows"), tags.whole("Columns"), tags.whole("BitsAllocated")
    signed = tags.whole("PixelRepresentation")
    options: dict[str, Any] = {
        "rows": rows,
        "columns": columns,
        "samples_per_pixel": 1,
        "number_of_frames": 1,
        "bits_allocated": bits,
        "bits_stored": tags.whole("BitsStored", bits),
        "pixel_representation": signed,
        "photometric_interpretation": "MONOCHROME2",
        "view_only": True,
        "pixel_keyword": "PixelData",
        "pixel_vr": "OW" if bits > 8 else "OB",
    }
    decoder, plugin = decoder_for(instance.syntax)
    size = rows * columns * bits // 8

    def decode(data: bytes | Array) -> Array:
        source = memoryview(data) if isinstance(data, np.ndarray) else data  # type: ignore[arg-type]
        return decoder.as_array(source, decoding_plugin=plugin, **options)[0]

    def native(number: int) -> Array:
        data = np.empty(size, np.uint8)
        with instance.path.open("rb", buffering=0) as file:
            file.seek(offset + (number - 1) * size)
            return decode(data[: file.readinto(data.data)])

    def packed() -> list[bytes]:
        if instance.syntax == DeflatedExplicitVRLittleEndian:
            data = dcmread(instance.path).PixelData
            return [data[n * size : (n + 1) * size] for n in range(len(instance.frames))]
        with (
            instance.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            found = generate_frames(data[offset:], number_of_frames=len(instance.frames))
            return [encapsulate([frame]) for frame in found]

    # A single frame is unpacked only when its turn comes; several are unpacked once for all.
    unpack = packed if len(instance.frames) == 1 else functools.cache(packed)

    def compressed(number: int) -> Array:
        if len(wanted) == 1 < len(instance.frames) and instance.syntax.is_encapsulated:
            with instance.path.open("rb") as file:  # a viewer asks for one frame of many
                file.seek(offset)
                frame = get_frame(file, number - 1, number_of_frames=len(instance.frames))
            return decode(encapsulate([frame]))
        return decode(unpack()[number - 1])

    read = compressed if instance.syntax.is_encapsulated or instance.syntax.is_deflated else native
    return [(index, functools.partial(read, number)) for number, index in wanted.items()]


def rescale_of(tags: Tags) -> tuple[float, float]:
    """Slope and intercept. MONOCHROME1 is turned over by the bit depth; HU have no polarity."""
    slope, intercept = tags.number("RescaleSlope") or 1, tags.number("RescaleIntercept") or 0
    if tags.get("PhotometricInterpretation") == "MONOCHROME1" and tags.get("Modality") != "CT":
        top = -1 if tags.whole("PixelRepresentation") else 2 ** tags.whole("BitsStored") - 1
        return -slope, intercept + slope * top
    return slope, intercept


def _store(tags: Tags, stored: Array, out: Array) -> tuple[float, float]:
    """Rescale one frame into `out`, and return its range."""
    slope, intercept = rescale_of(tags)
    is_ct = tags.get("Modality") == "CT"
    low, high = int(stored.min()), int(stored.max())
    spans = _padding_spans(tags, stored, slope, intercept, is_ct)
    padding = None
    for first, last in spans:
        if first <= high and low <= last:
            hit = stored <= last if first <= low else (stored >= first) & (stored <= last)
            padding = hit if padding is None else padding | hit
    if padding is not None:
        # Overwritten with a real value first, so that plain min and max leave it out.
        np.copyto(stored, stored.flat[padding.argmin()], where=padding)
        low, high = int(stored.min()), int(stored.max())
    ends = sorted((low * slope + intercept, high * slope + intercept))
    if out.dtype == np.int16:
        if not -(2**15) <= ends[0] <= ends[1] < 2**15:
            raise OverflowError
        # Sums wrap around, so they are right whenever the result fits.
        np.add(
            stored,
            np.array(int(intercept)).astype(np.int16),
            out=out,
            dtype=np.int16,
            casting="unsafe",
        )
    else:
        out[...] = stored * float(slope) + float(intercept)
    if padding is not None:
        np.copyto(out, AIR_HU if is_ct else 0, where=padding)
        if padding.all():
            return np.nan, np.nan
    return ends[0], ends[1]


def _padding_spans(
    tags: Tags, stored: Array, slope: float, intercept: float, is_ct: bool
) -> list[tuple[int, int]]:
    """The ranges of stored values that mark "outside the image"."""
    spans, dtype = [], stored.dtype
    if is_ct and slope > 0:
        spans.append((int(np.iinfo(dtype).min), int((_PADDING_BELOW_HU - intercept) // slope)))
    marks = []
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        mark = tags.get(keyword)
        mark = int.from_bytes(mark[:2], "little") if isinstance(mark, bytes) else mark
        if isinstance(mark, int):
            # Writers often give the tag the wrong sign, so only its bits are trusted.
            marks.append(int(np.array(mark).astype(dtype)))
    # A tag that names a value of tissue or metal would turn that into air. Real padding is below
    # air, or else fills the corners.
    as_air = is_ct and marks and max(mark * slope + intercept for mark in marks) <= -1000
    if marks and (as_air or min(marks) <= stored[0, 0] <= max(marks)):
        spans.append((min(marks), max(marks)))
    return [
        (a, b)
        for a, b in spans
        if not any(c <= a and b <= d and (a, b) != (c, d) for c, d in spans)
    ]
