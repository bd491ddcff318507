"""Chooses the stack for one input, with all that a reader should know of the choice."""

from collections.abc import Sequence
from dataclasses import dataclass

from dicomnode.imaging.selection import better_if_whole, choose, is_meant_for, objection
from dicomnode.imaging.stacks import NO_VOLUME, Stack
from dicomnode.sdk import Input


@dataclass(frozen=True)
class Pick:
    """With a `refusal`, the stack is the one that came closest."""

    stack: Stack | None
    refusal: str | None = None
    warnings: tuple[str, ...] = ()
    incomplete: bool = False


def offered_for(wanted: Input, study: Sequence[Stack], taken: Sequence[Stack]) -> list[Stack]:
    """Inputs are overlaid by their coordinates, so stacks that share the first's come first."""
    free = [stack for stack in study if stack not in taken and is_meant_for(wanted, stack)]
    space = taken[0].get("FrameOfReferenceUID")
    return [stack for stack in free if stack.get("FrameOfReferenceUID") == space] or free


def pick_for(
    name: str, wanted: Input, stacks: Sequence[Stack], verdicts: dict[Stack, str], required: bool
) -> Pick:
    """Choose one input, and add the reasons to `verdicts`."""
    if not stacks:
        missing = f"The study has no series for the input {name!r}. Send it too."
        return Pick(None, missing, incomplete=True) if required else Pick(None)
    best, problem = choose(wanted, stacks)
    verdicts.update({s: objection(wanted, s) or f"{best.title} ranks higher." for s in stacks})
    verdicts[best] = problem or f"Taken as {name!r}."
    if problem:
        sentence = f"{best.title}: {problem}"
        unfinished = best.unfinished and problem == best.problem
        if required:
            return Pick(best, refusal=sentence, incomplete=unfinished)
        return Pick(None, warnings=(sentence,), incomplete=unfinished)
    if better := better_if_whole(wanted, stacks, best):
        warning = f"{best.title} was used, because slices of {better.title} are missing."
        return Pick(best, None, (*best.notes, warning), incomplete=True)
    unsound = [s for s in stacks if s.problem not in (None, NO_VOLUME) and not s.ragged_grid]
    broken = [stack for stack in unsound if is_meant_for(wanted, stack)]
    warnings = (*best.notes, *(f"{s.title} could not be used: {s.problem}" for s in broken))
    return Pick(best, None, warnings, any(stack.unfinished for stack in broken))
