"""Which image sets came from one MR acquisition, however they were spread over series."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from dicomnode.imaging.stacks import Stack, position_of

_SAME_PLACE_MM = 0.3
_SAME_BREATH_HOLD_S = 10
Sets = list[Stack]


def acquisitions(contents: Mapping[Stack, Hashable]) -> list[Sets]:
    """Groups of stacks, in their order, in none of which the same content occurs twice.

    A second copy of a set within one breath-hold is left out.
    """
    places: list[Sets] = []
    for stack in sorted(contents, key=lambda stack: -len(stack.frames)):
        if place := next((sets for sets in places if lies_within(stack, sets[0])), None):
            place.append(stack)
        else:
            places.append([stack])
    order = {stack: number for number, stack in enumerate(contents)}
    groups = [g for place in places for g in _apart(sorted(place, key=order.__getitem__), contents)]
    return sorted(groups, key=lambda sets: order[sets[0]])


def lies_within(stack: Stack, longer: Stack) -> bool:
    """Whether each of its slices is one of the other's."""
    if any(stack.get(k) != longer.get(k) for k in ("Rows", "Columns", "FrameOfReferenceUID")):
        return False
    for keyword, count in (("ImageOrientationPatient", 6), ("PixelSpacing", 2)):
        own, other = (s.frames[0].tags.numbers(keyword, count) for s in (stack, longer))
        if not (own and other and np.allclose(own, other, atol=1e-3)):
            return False
    some, every = (
        np.array([position_of(f) or (np.nan,) * 3 for f in s.frames]) for s in (stack, longer)
    )
    return all(np.linalg.norm(every - one, axis=1).min() < _SAME_PLACE_MM for one in some)


def _apart(sets: Sets, contents: Mapping[Stack, Hashable]) -> list[Sets]:
    def repeats(some: Sets) -> int:
        return len(some) - len({contents[stack] for stack in some})

    splits = [_by_value(sets, keyword) for keyword in ("FlipAngle", "RepetitionTime")]
    moments = _by_time(sets)
    # Where three or more sets each have a time of their own, it is that of their reconstruction.
    splits += [moments] if moments and len(moments) < max(len(sets), 3) else []
    keywords = (
        "TemporalPositionIdentifier", "AcquisitionNumber", "SeriesInstanceUID", "AcquisitionTime",
        "ProtocolName",
    )  # fmt: skip
    for parts in (_by_value(sets, keyword) for keyword in keywords):
        splits += (
            [parts] if len(parts) < len(sets) and sum(map(repeats, parts)) < repeats(sets) else []
        )
    if parts := next((parts for parts in splits if len(parts) > 1), []):
        return [group for part in parts for group in _apart(part, contents)]
    runs: list[Sets] = [[]]
    for stack in sets:
        runs += [[]] if repeats([*runs[-1], stack]) else []
        runs[-1].append(stack)
    # Series numbers tell acquisitions apart only where each repeats the order of the first.
    orders = [[contents[stack] for stack in run] for run in runs]
    in_turn = all(order == orders[0][: len(order)] for order in orders)
    if in_turn and len(runs[0]) > 1:
        return runs
    if len(moments) == 1:  # one breath-hold, of which some sets were made twice
        return [list({contents[stack]: stack for stack in sets[::-1]}.values())[::-1]]
    return [[stack] for stack in sets]


def _grouped(sets: Sets, key: Callable[[Stack], Hashable]) -> list[Sets]:
    parts: dict[Hashable, Sets] = defaultdict(list)
    for stack in sets:
        parts[key(stack)].append(stack)
    return list(parts.values())


def _by_value(sets: Sets, keyword: str) -> list[Sets]:
    """Derived maps often leave a value out or set it to 0, and then it parts nothing."""

    def value(stack: Stack) -> Hashable:
        stated: Hashable = stack.get(keyword)
        return round(stated, 1) if isinstance(stated, float) else stated

    return _grouped(sets, value) if all(map(value, sets)) else [sets]


def _by_time(sets: Sets) -> list[Sets]:
    """The sets of each breath-hold; nothing, unless all state their time."""
    starts = {stack: start for stack in sets if (start := _start_s(stack)) is not None}
    if len(starts) < len(sets):
        return []
    cuts = [b for a, b in pairwise(sorted(starts.values())) if b - a > _SAME_BREATH_HOLD_S]
    return _grouped(sets, lambda stack: sum(cut <= starts[stack] for cut in cuts))


def _start_s(stack: Stack) -> int | None:
    """The second of the day at which its first slice was acquired."""
    clocks: Sequence[re.Match[str] | None] = [
        re.match(
            r"(?:\d{8})?(\d\d):?(\d\d):?(\d\d)(?!\d)",
            frame.tags.text("AcquisitionTime") or frame.tags.text("AcquisitionDateTime"),
        )
        for frame in stack.frames
    ]
    return min((3600 * int(c[1]) + 60 * int(c[2]) + int(c[3]) for c in clocks if c), default=None)
