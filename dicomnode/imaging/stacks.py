"""Frames to stacks. Every frame ends in a stack, which is a sound volume or says why it is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dicomnode.imaging import limits
from dicomnode.imaging.codecs import LOSSY, SYNTAXES
from dicomnode.imaging.instances import Frame, Instance
from dicomnode.imaging.spacing import SAME_POSITION_MM, holes
from dicomnode.imaging.splitting import Placed, is_seam, split
from dicomnode.sdk.grid import Array, Grid

PROJECTION_MODALITIES = ("XA", "RF", "DX", "CR", "MG")
_RESEND = "Send the whole series again."


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames of one series that belong together, in order along the slice normal."""

    frames: tuple[Frame, ...]
    grid: Grid | None = None
    problem: str | None = None
    """Why this is no sound volume."""
    has_holes: bool = False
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
        return self.get("Modality") in PROJECTION_MODALITIES and _position(self.frames[0]) is None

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


def stacks_of(instances: Iterable[Instance]) -> list[Stack]:
    """The stacks in some images, by series number. The order of the files makes no difference."""
    series: dict[tuple[str, str], list[Instance]] = defaultdict(list)
    for instance in sorted(instances, key=lambda i: (i.tags.whole("InstanceNumber"), i.uid)):
        series[instance.study_uid, instance.series_uid].append(instance)
    order = sorted(
        series, key=lambda key: (key[0], series[key][0].tags.whole("SeriesNumber"), key[1])
    )
    return [stack for key in order for stack in _series_stacks(series[key])]


def _series_stacks(instances: list[Instance]) -> list[Stack]:
    frames = [frame for instance in instances for frame in instance.frames]
    if problem := _series_problem(instances):
        return [Stack(tuple(frames), problem=problem, aside=all(map(_aside, frames)))]
    asides: dict[tuple[str, Any], list[Frame]] = defaultdict(list)
    alike: list[tuple[tuple[Any, ...], list[Frame]]] = []
    for frame in frames:
        if reason := _aside(frame):
            own = frame.instance.uid if frame.get("Modality") in PROJECTION_MODALITIES else None
            asides[reason, (own, frame.get("Rows"), frame.get("Columns"))].append(frame)
            continue
        layout = _layout(frame)
        for other, group in alike:
            if _same_layout(layout, other):
                group.append(frame)
                break
        else:
            alike.append((layout, [frame]))
    stacks = [
        stack_of([s.frame for s in part]) for _, group in alike for part in split(_placed(group))
    ]
    stacks += [
        Stack(tuple(group), problem=reason, aside=True) for (reason, _), group in asides.items()
    ]
    strays = [str(f) for stack in stacks if stack.aside for f in stack.frames]
    if strays:
        note = f"Left out, as not part of the volume: {_listed(strays)}."
        stacks = [s if s.aside else replace(s, notes=(*s.notes, note)) for s in stacks]
    return stacks


def _series_problem(instances: list[Instance]) -> str | None:
    if damaged := [f"{i.name} {i.damage}" for i in instances if i.damage]:
        advice = "" if "limit" in damaged[0] else f" {_RESEND}"
        return f"The file {_listed(damaged)}.{advice}"
    if len({instance.identity for instance in instances}) > 1:
        return "The images of this series name different patients. Correct them and send it again."
    first: dict[str, Instance] = {}
    for instance in instances:
        if first.setdefault(instance.uid, instance) is not instance:
            return (
                f"{first[instance.uid].name} and {instance.name} are different images with the "
                "same SOP Instance UID. Export the series again."
            )
        if instance.syntax not in SYNTAXES:
            return f"{instance.name} is stored as {instance.syntax.name}. Send it uncompressed."
    return None


def _aside(frame: Frame) -> str | None:
    """Why a frame is no slice of any volume."""
    kind = frame.tags.text("ImageType").upper().split("\\")
    if "LOCALIZER" in kind:
        return "This is a scout (localiser), not a volume. Send the cross-sectional series."
    if "MOSAIC" in kind:
        return "This is a mosaic, which tiles a volume into one image. Export it as single slices."
    if (
        frame.tags.whole("SamplesPerPixel", 1) > 1
        or frame.get("PhotometricInterpretation") == "PALETTE COLOR"
    ):
        return "This is a colour picture, not a scan. Send the original series."
    if _position(frame) is None and frame.get("Modality") in PROJECTION_MODALITIES:
        return "This is an X-ray projection, not a volume."
    if _position(frame) is None or frame.tags.numbers("ImageOrientationPatient", 6) is None:
        return (
            "The header gives no position and orientation in the patient. Send the original series."
        )
    if min(frame.tags.numbers("PixelSpacing", 2) or (0,)) <= 0:
        return "The header gives no pixel spacing. Send the original series."
    if len(frame.instance.frames) > 1 and not frame.tags.groups:
        return "This image gives no position for each frame. Export it as single slices."
    return None


def _position(frame: Frame) -> tuple[float, ...] | None:
    return frame.tags.numbers("ImagePositionPatient", 3)


def _layout(frame: Frame) -> tuple[Any, ...]:
    keywords = (
        "Rows",
        "Columns",
        "FrameOfReferenceUID",
        "Modality",
        "ImageOrientationPatient",
        "PixelSpacing",
    )
    return tuple(map(frame.get, keywords))


def _same_layout(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return a == b or (
        a[:4] == b[:4]
        and all(abs(x - y) < 1e-3 for x, y in zip(a[4], b[4], strict=True))
        and all(abs(x / y - 1) < 1e-3 for x, y in zip(a[5], b[5], strict=True))
    )


def _axes(frame: Frame) -> tuple[Array, Array, Array]:
    """Unit vectors along a row, down a column and across slices."""
    along, down = np.reshape(np.array(frame.get("ImageOrientationPatient"), float), (2, 3))
    axes = np.array([along, down, np.cross(along, down)])
    along, down, normal = axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-9)
    return along, down, normal


def _placed(frames: Sequence[Frame]) -> list[Placed]:
    offsets = np.array([_position(frame) for frame in frames]) @ _axes(frames[0])[2]
    return [Placed(frame, offset) for frame, offset in zip(frames, offsets.tolist(), strict=True)]


def stack_of(frames: Sequence[Frame]) -> Stack:
    """Frames of one layout and acquisition as a stack, with its grid if it is sound."""
    cosines = np.reshape(frames[0].get("ImageOrientationPatient"), (2, 3))
    if not np.allclose(cosines @ cosines.T, np.eye(2), atol=0.02):
        problem = "The orientation is not two perpendicular unit vectors. Export the series again."
        return Stack(tuple(frames), problem=problem)
    slices = _placed(frames)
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
    if missing := holes(offsets, [frame.tags.number("InstanceNumber") for frame in frames]):
        places = [
            f"about {count} between {_where(frames[n])} and {_where(frames[n + 1])}"
            for n, count in missing
        ]
        return Stack(
            frames, problem=f"Slices are missing: {_listed(places)}. {_RESEND}", has_holes=True
        )
    grid = _grid(frames, offsets)
    if unsound := _geometry_problem(frames, grid) or _value_problem(frames):
        return Stack(frames, problem=unsound)
    notes = (
        (f"Left out, as another slice has the same position: {_listed(dropped)}.",)
        if dropped
        else ()
    )
    return Stack(frames, grid, notes=notes)


def _grid(frames: Sequence[Frame], offsets_mm: Array) -> Grid:
    first, count = frames[0], len(frames)
    along, down, _ = _axes(first)
    between_rows, between_columns = first.get("PixelSpacing")
    origin = np.array(_position(first), float)
    across = (np.array(_position(frames[-1])) - origin) / (count - 1)
    offsets = (offsets_mm - offsets_mm[0]) / (offsets_mm[-1] - offsets_mm[0]) * (count - 1)
    shape = (count, first.tags.whole("Rows"), first.tags.whole("Columns"))
    return Grid(
        shape, origin, np.array([across, down * between_rows, along * between_columns]), offsets
    )


def _geometry_problem(frames: Sequence[Frame], grid: Grid) -> str | None:
    if too_large := limits.size_problem(*grid.shape):
        return f"The series {too_large}."
    if np.linalg.norm(grid.bounds_lps[1] - grid.bounds_lps[0]) > limits.EXTENT_MM:
        return f"By its header the series spans more than the limit of {limits.EXTENT_MM} mm."
    expected = grid.origin_lps + grid.slice_offsets[:, None] * grid.steps_lps[0]
    strays = np.linalg.norm(np.array([_position(frame) for frame in frames]) - expected, axis=1)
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


def _listed(items: Sequence[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")
