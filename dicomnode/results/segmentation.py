"""DICOM SEG: binary, uncompressed, on the source frames, and checked before it leaves.

highdicom builds the object around one frame. The frames are then laid in here, straight from the
cropped masks, because highdicom needs a full array for every overlapping segment and takes neither
several enhanced files nor most real ones.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard

from dicomnode import DISCLAIMER
from dicomnode.errors import Refusal
from dicomnode.imaging.stacks import Stack
from dicomnode.results.frames import lay_over, plane_items, small_source
from dicomnode.results.result import Result
from dicomnode.results.study import Study, concept, item_of, long_string, new_object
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
    seg.SegmentsOverlap = (
        "YES" if any(a & b for n, a in enumerate(masks) for b in masks[:n]) else "NO"
    )
    seg.NumberOfFrames = len(frames)
    planes = {n: plane_items(stack.frames[n], _SEGMENTATION) for n in {n for _, n in frames}}
    seg.PerFrameFunctionalGroupsSequence = [
        _frame_item(n, index, planes[index]) for n, index in frames
    ]
    seg.PixelData = b"".join(_packed(masks, frames))
    written = study.save(seg, result, "SEG", path)
    verify(written, masks, stack)
    return written


def verify(seg: Dataset, masks: Sequence[Mask], stack: Stack) -> None:
    """Raise unless the object, read by its own references and positions, is exactly the masks."""
    slices = {(frame.instance.uid, frame.number): n for n, frame in enumerate(stack.frames)}
    grid, pixels = masks[0].grid, seg.Rows * seg.Columns
    shared = seg.SharedFunctionalGroupsSequence[0]
    along, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = (
        np.array([down, along]) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    )
    sound = np.allclose(steps, grid.steps_lps[1:], rtol=0, atol=1e-3 * min(grid.spacing_mm[1:]))
    data, counts = np.frombuffer(seg.PixelData, np.uint8), [0] * len(masks)
    for n, item in enumerate(seg.PerFrameFunctionalGroupsSequence):
        start, skip = divmod(n * pixels, 8)
        plane = np.unpackbits(data[start : start + pixels // 8 + 2], bitorder="little")[
            skip : skip + pixels
        ]
        source = item.DerivationImageSequence[0].SourceImageSequence[0]
        index = slices[source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)]
        segment = item.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1
        at = grid.to_index(item.PlanePositionSequence[0].ImagePositionPatient) - (index, 0, 0)
        placed = abs(at[0]) < 0.01 and np.abs(at[1:] * grid.spacing_mm[1:]).max() <= max(
            0.15, *grid.spacing_mm[1:]
        )
        sound = (
            sound
            and placed
            and np.array_equal(plane.view(bool), masks[segment].plane(index).ravel())
        )
        counts[segment] += int(np.count_nonzero(plane))
    if not sound or counts != [np.count_nonzero(mask.array) for mask in masks]:
        raise RuntimeError("The SEG, read back, differs from the masks it was made from.")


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


def _frame_item(segment: int, index: int, plane: dict[str, list[Dataset]]) -> Dataset:
    return item_of(
        FrameContentSequence=[item_of(DimensionIndexValues=[segment, index + 1])],
        SegmentIdentificationSequence=[item_of(ReferencedSegmentNumber=segment)],
        **plane,
    )


def _packed(masks: Sequence[Mask], frames: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    size = 0
    for start in range(0, len(frames), _FRAMES_A_CHUNK):
        planes = [
            masks[number - 1].plane(index)
            for number, index in frames[start : start + _FRAMES_A_CHUNK]
        ]
        chunk = np.packbits(planes, bitorder="little").tobytes()
        size += len(chunk)
        yield chunk
    yield b"\0" * (size % 2)
