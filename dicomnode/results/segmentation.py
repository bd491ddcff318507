"""DICOM SEG: binary, uncompressed, on the source frames, and checked before it leaves.

highdicom builds the object around one frame. The frames are then laid in here, straight from the
cropped masks, because highdicom needs a full array for every overlapping segment and takes neither
several enhanced files nor most real ones.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard

from dicomnode import DISCLAIMER
from dicomnode.errors import Refusal
from dicomnode.imaging.stacks import Stack
from dicomnode.results.elements import encoded, items_of
from dicomnode.results.frames import (
    frame_item,
    frames_and_pixels,
    lay_over,
    plane_items,
    small_source,
)
from dicomnode.results.result import Result
from dicomnode.results.study import Study, concept, long_string, new_object
from dicomnode.sdk.codes import Code
from dicomnode.sdk.findings import Finding
from dicomnode.sdk.grid import Grid
from dicomnode.sdk.volume import Mask

_SEGMENTATION = Code("113076", "DCM", "Segmentation")
_MOST_BYTES = 2**30
_FRAMES_A_CHUNK = 8  # whatever the matrix, eight one-bit frames end on a whole byte


def why_no_seg(stack: Stack) -> str | None:
    """Why masks on this stack can't be written as SEG."""
    if stack.get("FrameOfReferenceUID"):
        return None
    return (
        "No SEG was written: the series has no FrameOfReferenceUID, so a viewer could not place it."
    )


def write_segmentation(
    path: Path,
    result: Result,
    study: Study,
    stack: Stack,
    tracking_uids: Sequence[str],
    omit_empty_frames: bool,
) -> Dataset:
    """Write one segment for each finding with a mask; returns the object as read back."""
    masks = [finding.mask for finding in result.findings if finding.mask]
    grid = masks[0].grid
    frames = [
        (number, int(index))
        for number, mask in enumerate(masks, start=1)
        for index in (
            np.flatnonzero(mask.areas_mm2) + mask.box[0].start
            if omit_empty_frames
            else range(grid.shape[0])
        )
    ]
    if len(frames) * grid.shape[1] * grid.shape[2] > 8 * _MOST_BYTES:
        raise Refusal("The SEG would be larger than 1 GB. Set omit_empty_frames on the route.")
    descriptions = [
        _description(number, result.findings[n - 1], result, tracking_uids[n - 1])
        for n, number in result.segments.items()
    ]
    seg = _skeleton(descriptions, study, stack, grid)
    seg.SegmentsOverlap = "YES" if _overlap(masks) else "NO"
    seg.NumberOfFrames = len(frames)
    planes = {n: plane_items(stack.frames[n], _SEGMENTATION) for n in {n for _, n in frames}}
    items = [
        frame_item(
            (number, index + 1),
            SegmentIdentificationSequence=[encoded(ReferencedSegmentNumber=number)],
            **planes[index],
        )
        for number, index in frames
    ]
    rest = frames_and_pixels(seg, items, _packed(masks, frames))
    written = study.save(seg, result, "SEG", path, rest)
    verify(written, masks, stack)
    return written


def verify(seg: Dataset, masks: Sequence[Mask], stack: Stack) -> None:
    """Raise unless a file just read, by its own references and positions, is exactly the masks."""
    grid = masks[0].grid
    segments, indices, positions = zip(*_frames_in(seg, stack), strict=True)
    counts, sound = [0] * len(masks), _lies_on(seg, grid, indices, positions)
    data, pixels = np.frombuffer(seg.PixelData, np.uint8), seg.Rows * seg.Columns
    for n, (segment, index) in enumerate(zip(segments, indices, strict=True)):
        start, skip = divmod(n * pixels, 8)
        bits = np.unpackbits(data[start : start + pixels // 8 + 2], bitorder="little")
        plane = bits[skip : skip + pixels].view(bool)
        sound = sound and np.array_equal(plane, masks[segment - 1].plane(index).ravel())
        counts[segment - 1] += int(np.count_nonzero(plane))
    if not sound or counts != [np.count_nonzero(mask.array) for mask in masks]:
        raise RuntimeError("The SEG, read back, differs from the masks it was made from.")


def _frames_in(seg: Dataset, stack: Stack) -> Iterator[tuple[int, int, list[float]]]:
    """Each frame's segment, the slice that it cites, and its position."""
    slices = {(frame.instance.uid, frame.number): n for n, frame in enumerate(stack.frames)}
    only_item = functools.cache(lambda sequence: next(items_of(sequence)))
    for item in items_of(seg.get_item("PerFrameFunctionalGroupsSequence").value):
        segment = only_item(item["SegmentIdentificationSequence"])["ReferencedSegmentNumber"]
        source = only_item(only_item(item["DerivationImageSequence"])["SourceImageSequence"])
        uid = source["ReferencedSOPInstanceUID"].rstrip(b"\0").decode("latin-1")
        position = only_item(item["PlanePositionSequence"])["ImagePositionPatient"]
        yield (
            int.from_bytes(segment, "little"),
            slices[uid, int(source.get("ReferencedFrameNumber", 1))],
            [float(number) for number in position.split(b"\\")],
        )


def _lies_on(
    seg: Dataset, grid: Grid, indices: Sequence[int], positions: Sequence[list[float]]
) -> bool:
    """Whether its pixels are the grid's, and each frame starts where its slice does."""
    shared, pixel_mm = seg.SharedFunctionalGroupsSequence[0], grid.spacing_mm[1:]
    along, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    spacing_mm = np.array(shared.PixelMeasuresSequence[0].PixelSpacing)
    steps, at = np.array([down, along]) * spacing_mm[:, None], grid.to_index(positions)
    return bool(
        np.allclose(steps, grid.steps_lps[1:], rtol=0, atol=1e-3 * min(pixel_mm))
        and np.abs(at[:, 0] - indices).max() < 0.01
        and np.abs(at[:, 1:] * pixel_mm).max() <= max(0.15, *pixel_mm)
    )


def _overlap(masks: Sequence[Mask]) -> bool:
    """Each pair is compared within the smaller one's box."""
    by_size = sorted(masks, key=lambda mask: mask.array.size)
    return any(small & large for n, large in enumerate(by_size) for small in by_size[:n])


def _description(
    number: int, finding: Finding, result: Result, tracking_uid: str
) -> hd.seg.SegmentDescription:
    kind = finding.kind
    return hd.seg.SegmentDescription(
        number,
        long_string(finding.label),
        concept(kind.category),
        concept(kind.code),
        "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(
            long_string(result.pipeline), standard.DCM.ArtificialIntelligence, result.version
        ),
        tracking_uid=tracking_uid,
        tracking_id=finding.label,
        anatomic_regions=[concept(kind.site)] if kind.site else None,
        display_color=hd.color.CIELabColor.from_rgb(*kind.colour),
    )


def _skeleton(
    descriptions: list[hd.seg.SegmentDescription], study: Study, stack: Stack, grid: Grid
) -> Dataset:
    source = small_source(study, stack, grid)
    seg: Dataset = hd.seg.Segmentation(
        [source], np.ones((1, 8, 8), np.uint8), "BINARY", descriptions,
        content_label="RESULT", content_description=DISCLAIMER, **new_object(9001),
    )  # fmt: skip
    seg.ContentCreatorName = ""  # dcmtk still expects it
    seg.SharedFunctionalGroupsSequence[0].pop("SegmentIdentificationSequence", None)
    lay_over(seg, stack, grid)
    return seg


def _packed(masks: Sequence[Mask], frames: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    for start in range(0, len(frames), _FRAMES_A_CHUNK):
        planes = [
            masks[number - 1].plane(index)
            for number, index in frames[start : start + _FRAMES_A_CHUNK]
        ]
        yield np.packbits(planes, bitorder="little").tobytes()
