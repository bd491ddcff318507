"""Which stack a pipeline's `Input` takes, and why not the others."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dicomnode.imaging.stacks import NO_VOLUME, PROJECTION_MODALITIES, Stack
from dicomnode.rules import Rule
from dicomnode.sdk.grid import Grid, is_at_most
from dicomnode.sdk.pipeline import Input, Match

_NOT_HU = re.compile("mg|ug|%|z_?eff|^ed", re.IGNORECASE)
_THIN_ENOUGH_MM = 1.0
_LENGTH_STEP_MM = 25


def takes_projections(wanted: Input) -> bool:
    """Whether an input is an X-ray image or run, and no volume."""
    return set(wanted.modalities) <= set(PROJECTION_MODALITIES)


def has_modality(wanted: Input, stack: Stack) -> bool:
    """Whether a stack is of one of the input's modalities."""
    return str(stack.get("Modality")).upper() in wanted.modalities


def is_meant_for(wanted: Input, stack: Stack) -> bool:
    """Whether a stack is the sort of series that the input asks for, be it sound or not."""
    has_form = stack.is_projection if takes_projections(wanted) else not stack.aside
    return has_form and _wrong_sort(wanted, stack) is None


def objection(wanted: Input, stack: Stack, named: bool = False) -> str | None:
    """Why an input can't take a stack. One that was `named` for it is of the right sort."""
    if takes_projections(wanted):
        return _wrong_sort(wanted, stack) or _projection_objection(stack)
    if stack.aside:
        return stack.problem
    if not named and (wrong := _wrong_sort(wanted, stack)):
        return wrong
    if stack.grid is None:
        return stack.problem
    return grid_objection(wanted, stack.grid, _thickness_mm(stack))


def grid_objection(wanted: Input, grid: Grid, thickness_mm: float = 0.0) -> str | None:
    """Why an input can't take a volume of this shape."""
    slice_mm = max(grid.coarsest_mm, thickness_mm)
    if wanted.max_slice_mm is not None and not is_at_most(slice_mm, wanted.max_slice_mm):
        return (
            f"The slices are {slice_mm:.3g} mm thick or apart. "
            f"Send a reconstruction of {wanted.max_slice_mm:g} mm or thinner."
        )
    if grid.shape[0] < wanted.min_slices:
        return f"The series has {grid.shape[0]} slices. Send one with at least {wanted.min_slices}."
    return None


def choose(wanted: Input, stacks: Sequence[Stack]) -> tuple[Stack, str | None]:
    """The best of some stacks, in the order of `stacks_of`, and the objection to it if any."""
    ranks = {stack: _rank(wanted, stack) for stack in stacks}
    top = max(ranks.values())
    equal = [stack for stack in stacks if ranks[stack] == top]
    # The last series is the repeat of a failed one, or the latest contrast phase.
    twins = [stack for stack in equal if stack.series_uid == equal[-1].series_uid]
    best = twins[0] if wanted.repeats == "first" else twins[-1]
    if (problem := objection(wanted, best)) or len(twins) == 1 or wanted.repeats != "refuse":
        return best, problem
    return best, (
        f"The series holds {len(twins)} volumes (phases, echoes or time points), and the pipeline "
        "does not say which it needs. Send one of them as its own series."
    )


def better_if_whole(wanted: Input, stacks: Sequence[Stack], taken: Stack) -> Stack | None:
    """A stack with holes that would have been taken, had it none."""
    for stack in stacks:
        whole = replace(stack, grid=stack.ragged_grid)
        if stack.ragged_grid and _rank(wanted, whole)[:-1] >= _rank(wanted, taken)[:-1]:
            return stack
    return None


def _projection_objection(stack: Stack) -> str | None:
    if not stack.is_projection:
        return "These are slices with a position in the patient. Send an X-ray image or run."
    return None if stack.problem == NO_VOLUME else stack.problem


def _wrong_sort(wanted: Input, stack: Stack) -> str | None:
    modality = stack.get("Modality") or "of no stated modality"
    if not has_modality(wanted, stack):
        return f"The series is {modality}, and {' or '.join(wanted.modalities)} is needed."
    if modality == "CT" and _NOT_HU.search(units := str(stack.get("RescaleType"))):
        return (
            f"The values are in {units}, as on an iodine map, not HU. Send the conventional series."
        )
    if failure := Rule.parse(wanted.match).failure(stack.get):
        return f"{failure}."
    return next((reason for reason, kinds in wanted.refuse.items() if _any(kinds, stack)), None)


def _any(matches: Sequence[Match], stack: Stack) -> bool:
    return any(Rule.parse(match).holds(stack.get) for match in matches)


def _thickness_mm(stack: Stack) -> float:
    return max(frame.tags.number("SliceThickness") or 0.0 for frame in stack.frames)


def _rank(wanted: Input, stack: Stack) -> tuple[Any, ...]:
    """Higher is better."""
    if objection(wanted, stack) or stack.grid is None:
        is_sound = not objection(wanted, stack)
        return (is_sound, is_meant_for(wanted, stack), not stack.aside, len(stack.frames))
    length_mm = min(float(stack.grid.slab_mm.sum()), wanted.enough_mm)
    return (
        True,
        round(length_mm / _LENGTH_STEP_MM),
        *(_any(wish, stack) for wish in wanted.prefer),
        bool(abs(stack.grid.normal[2]) > 0.85),
        not stack.is_lossy,
        -round(max(_thickness_mm(stack), float(np.median(stack.grid.slab_mm)), _THIN_ENOUGH_MM), 1),
        "ORIGINAL" in stack.frames[0].tags.values("ImageType"),
        len(stack.frames) // 4,
    )
