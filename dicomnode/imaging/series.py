"""Instances to stacks. Every frame ends in one, which is a sound volume or says why it is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.imaging.instances import Frame, Instance
from dicomnode.imaging.splitting import split
from dicomnode.imaging.stacks import (
    NO_VOLUME,
    RESEND,
    Stack,
    is_projection,
    listed,
    placed,
    position_of,
    stack_of,
)

SEVERAL_STACKS = "The series holds"
"""How the note begins that a stack is one of several in its series."""
_TWO_PATIENTS = "The images of this series name different patients. Correct them and send it again."


def stacks_of(instances: Iterable[Instance]) -> list[Stack]:
    """The stacks in some images, by series number. The order of the files makes no difference."""
    series: dict[tuple[str, str, str], list[Instance]] = defaultdict(list)
    for instance in sorted(instances, key=lambda i: (i.tags.whole("InstanceNumber"), i.uid)):
        alone = instance.uid if is_projection(instance.frames[0]) else ""
        series[instance.study_uid, instance.series_uid, alone].append(instance)
    order = sorted(
        series, key=lambda key: (key[0], series[key][0].tags.whole("SeriesNumber"), key[1])
    )
    return [stack for key in order for stack in _series_stacks(series[key])]


def _series_stacks(instances: list[Instance]) -> list[Stack]:
    frames = [frame for instance in instances for frame in instance.frames]
    if problem := _series_problem(instances):
        aside, unfinished = all(map(_aside, frames)), problem == _TWO_PATIENTS
        return [Stack(tuple(frames), problem=problem, unfinished=unfinished, aside=aside)]
    asides: dict[tuple[str, Any], list[Frame]] = defaultdict(list)
    alike: list[tuple[tuple[Any, ...], list[Frame]]] = []
    for frame in frames:
        if reason := _aside(frame):
            asides[reason, (frame.get("Rows"), frame.get("Columns"))].append(frame)
            continue
        layout = _layout(frame)
        for other, group in alike:
            if _same_layout(layout, other):
                group.append(frame)
                break
        else:
            alike.append((layout, [frame]))
    stacks = [
        stack_of([s.frame for s in part]) for _, group in alike for part in split(placed(group))
    ]
    strays = [str(stack.frames[0]) for stack in stacks if stack.aside]
    strays += [str(frame) for group in asides.values() for frame in group]
    volumes = [stack for stack in stacks if not stack.aside]
    noted = []
    for number, stack in enumerate(volumes, start=1):
        notes = [f"Left out, as not part of the volume: {listed(strays)}."] if strays else []
        if len(volumes) > 1:
            notes.append(
                f"{SEVERAL_STACKS} {len(volumes)} stacks (phases, echoes or ranges). This is "
                f"number {number}, with {len(stack.frames)} of its {len(frames)} images."
            )
        noted.append(replace(stack, notes=(*stack.notes, *notes)))
    others = [Stack(tuple(group), problem=why, aside=True) for (why, _), group in asides.items()]
    return [*noted, *(stack for stack in stacks if stack.aside), *others]


def _series_problem(instances: list[Instance]) -> str | None:
    if damaged := [f"{i.name} {i.damage}" for i in instances if i.damage]:
        advice = "" if "limit" in damaged[0] else f" {RESEND}"
        return f"The file {listed(damaged)}.{advice}"
    if len({instance.identity for instance in instances}) > 1:
        return _TWO_PATIENTS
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
    if is_projection(frame):
        return NO_VOLUME
    if position_of(frame) is None or frame.tags.numbers("ImageOrientationPatient", 6) is None:
        return (
            "The header gives no position and orientation in the patient. Send the original series."
        )
    if min(frame.tags.numbers("PixelSpacing", 2) or (0,)) <= 0:
        return "The header gives no pixel spacing. Send the original series."
    if len(frame.instance.frames) > 1 and not frame.tags.groups:
        return "This image gives no position for each frame. Export it as single slices."
    return None


def _layout(frame: Frame) -> tuple[Any, ...]:
    keywords = (
        "Rows",
        "Columns",
        "Modality",
        "ImageOrientationPatient",
        "PixelSpacing",
    )
    return tuple(map(frame.get, keywords))


def _same_layout(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return a == b or (
        a[:3] == b[:3]
        and all(abs(x - y) < 1e-3 for x, y in zip(a[3], b[3], strict=True))
        and all(abs(x / y - 1) < 1e-3 for x, y in zip(a[4], b[4], strict=True))
    )
