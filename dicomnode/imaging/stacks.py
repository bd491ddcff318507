"""A stack of frames, and the checks that make it a sound volume."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dicomnode.imaging import limits
from dicomnode.imaging.codecs import LOSSY
from dicomnode.imaging.instances import Frame
from dicomnode.imaging.spacing import SAME_POSITION_MM, holes
from dicomnode.imaging.splitting import Placed, is_seam
from dicomnode.sdk.grid import Array, Grid

PROJECTION_MODALITIES = ("XA", "RF", "DX", "CR", "MG")
NO_VOLUME = "This is an X-ray projection, not a volume."
"""The `problem` of a stack that is a sound X-ray."""
RESEND = "Send the whole series again."


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames of one series that belong together, in order along the slice normal."""

    frames: tuple[Frame, ...]
    grid: Grid | None = None
    problem: str | None = None
    """Why this is no sound volume."""
    unfinished: bool = False
    """The problem is one that more images may mend."""
    ragged_grid: Grid | None = None
    """Where the slices of a stack with holes lie."""
    aside: bool = False
    """It was never meant as a volume: a scout, a screen capture, an X-ray."""
    notes: tuple[str, ...] = ()

    def get(self, keyword: str) -> Any:
        """A header value of the middle frame."""
        return self.frames[len(self.frames) // 2].get(keyword)

    @property
    def series_uid(self) -> str:
        """Series Instance UID."""
        return self.frames[0].instance.series_uid

    @property
    def is_projection(self) -> bool:
        """Whether its frames are moments, not slices."""
        return is_projection(self.frames[0])

    @property
    def is_lossy(self) -> bool:
        """By the syntax as well as the tag, which is often missing."""
        return any(
            f.instance.syntax in LOSSY or f.get("LossyImageCompression") == "01"
            for f in self.frames
        )

    @property
    def title(self) -> str:
        """What to call it in a message."""
        number, description = self.get("SeriesNumber"), self.get("SeriesDescription")
        name = "Series" if number is None else f"Series {number}"
        count = f"{len(self.frames)} image{'s' if len(self.frames) > 1 else ''}"
        return f'{name} "{description}" ({count})' if description else f"{name} ({count})"


def position_of(frame: Frame) -> tuple[float, ...] | None:
    """The centre of a frame's first pixel, if the header gives it."""
    return frame.tags.numbers("ImagePositionPatient", 3)


def is_projection(frame: Frame) -> bool:
    """Whether a frame is an X-ray, whose instance is whole by itself."""
    return frame.get("Modality") in PROJECTION_MODALITIES and position_of(frame) is None


def _axes(frame: Frame) -> tuple[Array, Array, Array]:
    """Unit vectors along a row, down a column and across slices."""
    along, down = np.reshape(np.array(frame.get("ImageOrientationPatient"), float), (2, 3))
    axes = np.array([along, down, np.cross(along, down)])
    along, down, normal = axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-9)
    return along, down, normal


def placed(frames: Sequence[Frame]) -> list[Placed]:
    """Frames of one orientation with their distances along its normal."""
    offsets = np.array([position_of(frame) for frame in frames]) @ _axes(frames[0])[2]
    return [Placed(frame, offset) for frame, offset in zip(frames, offsets.tolist(), strict=True)]


def stack_of(frames: Sequence[Frame]) -> Stack:
    """Frames of one layout and acquisition as a stack, with its grid if it is sound."""
    cosines = np.reshape(frames[0].get("ImageOrientationPatient"), (2, 3))
    if not np.allclose(cosines @ cosines.T, np.eye(2), atol=0.02):
        problem = "The orientation is not two perpendicular unit vectors. Export the series again."
        return Stack(tuple(frames), problem=problem)
    slices = placed(frames)
    if len(slices) == 1:
        return Stack(tuple(frames), problem="This is a single image, not a volume.", aside=True)
    kept: list[Placed] = []
    dropped = []
    for one in sorted(slices, key=lambda s: s.offset_mm):
        if kept and one.offset_mm - kept[-1].offset_mm < SAME_POSITION_MM:
            dropped.append(str(one.frame))
        else:
            kept.append(one)
    if len(kept) == 1:
        return Stack(
            tuple(frames),
            problem="Every image is at one position, so this is no volume.",
            aside=True,
        )
    if not is_seam(slices):
        problem = (
            "Slice positions repeat, and the headers don't tell the repeats apart. "
            "Send each phase as its own series."
        )
        return Stack(tuple(frames), problem=problem)
    frames = tuple(s.frame for s in kept)
    offsets = np.array([s.offset_mm for s in kept])
    grid = _grid(frames, offsets)
    if missing := holes(offsets, [frame.tags.number("InstanceNumber") for frame in frames]):
        places = [
            f"about {count} between {_where(frames[n])} and {_where(frames[n + 1])}"
            for n, count in missing
        ]
        return Stack(
            frames,
            problem=f"Slices are missing: {listed(places)}. {RESEND}",
            unfinished=True,
            ragged_grid=grid,
        )
    if unsound := _geometry_problem(frames, grid) or _value_problem(frames):
        return Stack(frames, problem=unsound)
    seam = (
        [f"Left out, as another slice has the same position: {listed(dropped)}."] if dropped else []
    )
    return Stack(frames, grid, notes=(*seam, *_doubts(frames[0], np.diff(offsets))))


def _doubts(first: Frame, gaps_mm: Array) -> Iterator[str]:
    """What is read as stated, though a reader should know."""
    is_ct, thickness_mm = first.get("Modality") == "CT", first.tags.number("SliceThickness")
    if gaps_mm.max() > 1.4 * gaps_mm.min():
        yield f"The slices are unevenly spaced, from {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm."
    elif is_ct and thickness_mm and gaps_mm.min() > 1.5 * thickness_mm:
        yield f"{thickness_mm:g} mm slices lie {gaps_mm.min():.3g} mm apart, with gaps unseen."
    if is_ct and not re.match("HU|HOU", first.tags.text("RescaleType").upper() or "HU"):
        yield "The header does not state that the values are HU. They were taken to be."


def _grid(frames: Sequence[Frame], offsets_mm: Array) -> Grid:
    first, count = frames[0], len(frames)
    along, down, _ = _axes(first)
    between_rows, between_columns = first.get("PixelSpacing")
    origin = np.array(position_of(first), float)
    across = (np.array(position_of(frames[-1])) - origin) / (count - 1)
    offsets = (offsets_mm - offsets_mm[0]) / (offsets_mm[-1] - offsets_mm[0]) * (count - 1)
    shape = (count, first.tags.whole("Rows"), first.tags.whole("Columns"))
    return Grid(
        shape, origin, np.array([across, down * between_rows, along * between_columns]), offsets
    )


def _geometry_problem(frames: Sequence[Frame], grid: Grid) -> str | None:
    if len({frame.get("FrameOfReferenceUID") for frame in frames}) > 1:
        return "The images differ in FrameOfReferenceUID. Export them again, keeping that UID."
    if too_large := limits.size_problem(*grid.shape):
        return f"The series {too_large}."
    if np.linalg.norm(grid.bounds_lps[1] - grid.bounds_lps[0]) > limits.EXTENT_MM:
        return f"By its header the series spans more than the limit of {limits.EXTENT_MM} mm."
    expected = grid.origin_lps + grid.slice_offsets[:, None] * grid.steps_lps[0]
    strays = np.linalg.norm(np.array([position_of(frame) for frame in frames]) - expected, axis=1)
    if strays.max() > max(0.5 * min(grid.spacing_mm[1:]), 0.15):
        return (
            f"The slices are not in line: {frames[int(strays.argmax())]} is shifted sideways by "
            f"{strays.max():.1f} mm. Reconstruct the series with one centre."
        )
    return None


def _value_problem(frames: Sequence[Frame]) -> str | None:
    for frame in frames:
        tags = frame.tags
        stated = [tags.number(keyword) for keyword in ("RescaleSlope", "RescaleIntercept")]
        if tags.has("ModalityLUTSequence"):
            return f"{frame} maps its values through a table. Export the original series."
        if tags.get("Modality") == "CT" and (not stated[0] or stated[1] is None):
            return f"{frame} has no rescale, so its HU are unknown. Export the original series."
    return None


def _where(frame: Frame) -> str:
    number = frame.get("InstanceNumber")
    return (
        str(frame)
        if number is None or len(frame.instance.frames) > 1
        else f"image {number} ({frame})"
    )


def listed(items: Sequence[str]) -> str:
    """The first few of some things, for a sentence."""
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")
