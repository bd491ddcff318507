"""For a pipeline whose inputs are the image sets of one acquisition: which sets make which job."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from dicomnode.imaging.acquisitions import acquisitions, lies_within
from dicomnode.imaging.selection import is_meant_for, objection
from dicomnode.imaging.series import SEVERAL_STACKS
from dicomnode.imaging.stacks import RESEND, Stack
from dicomnode.rules import Rule
from dicomnode.sdk.pipeline import Input, Match, Together


@dataclass(frozen=True)
class Acquisition:
    """The sets of one acquisition, each with the name of its input."""

    roles: Mapping[Stack, str]
    problems: Mapping[Stack, str]
    """For each set that can't be used, why."""
    inputs: Mapping[str, Input]

    def usable(self, name: str) -> list[Stack]:
        """The sound sets of one input."""
        return [s for s, role in self.roles.items() if role == name and s not in self.problems]

    def has(self, counts: Mapping[str, int]) -> bool:
        """Whether it has so many different sets of each of some inputs."""
        return all(
            len({stack.get(self.inputs[name].each) for stack in self.usable(name)}) >= count
            for name, count in counts.items()
        )

    @property
    def taken(self) -> dict[str, Stack]:
        """The job's inputs. Those of an `Input` with `each` are numbered: `echoes/1`."""
        return {
            f"{name}/{number}" if wanted.each else name: stack
            for name, wanted in self.inputs.items()
            if not (wanted.unless and self.usable(wanted.unless))
            for number, stack in enumerate(self.usable(name), start=1)
        }

    @property
    def warnings(self) -> list[str]:
        """What a reader should know about the sets."""
        notes = [note for stack in self.taken.values() for note in stack.notes]
        return [
            *dict.fromkeys(note for note in notes if not note.startswith(SEVERAL_STACKS)),
            *(f"{stack.title} could not be used: {why}" for stack, why in self.problems.items()),
        ]

    def awaits(self, names: Sequence[Sequence[str]]) -> bool:
        """Whether any of some sets, each of which may come in several forms, is yet to come."""
        return not all(any(map(self.usable, forms)) for forms in names)


def roles_of(
    stacks: Sequence[Stack], inputs: Mapping[str, Input], site_names: Mapping[str, Match]
) -> dict[Stack, str]:
    """Each stack that is one of the sets, with the input that has the surest name for it."""
    own = [(-1, name, match) for name, match in site_names.items()]
    usual = [(n, name, match) for name in inputs for n, match in enumerate(inputs[name].names)]
    rules = [
        (sureness < 0, name, Rule.parse(match), "SeriesDescription" in match)
        for sureness, name, match in sorted(own + usual, key=lambda entry: entry[0])
        if match
    ]
    volumes = [stack for stack in stacks if not stack.aside]
    kinds: dict[Hashable, set[Hashable]] = defaultdict(set)
    for stack in volumes:
        kinds[_protocol_run(stack)].add((stack.get("EchoTime"), stack.get("ImageType")))
    roles = {}
    for stack in volumes:
        for is_own, name, rule, by_description in rules:
            # A description that several kinds of image share names none of them.
            applies = not (by_description and len(kinds[_protocol_run(stack)]) > 1)
            if rule.holds(stack.get) and (
                is_own or (applies and is_meant_for(inputs[name], stack))
            ):
                roles[stack] = name
                break
    return roles


def _protocol_run(stack: Stack) -> Hashable:
    """Its description, and its time to the minute."""
    clock = stack.frames[0].tags.text("AcquisitionTime").partition(".")[0]
    return stack.get("SeriesDescription"), clock[:-2]


def gather(roles: Mapping[Stack, str], inputs: Mapping[str, Input]) -> list[Acquisition]:
    """The acquisitions among some sets."""

    def content(stack: Stack) -> Hashable:
        each = inputs[roles[stack]].each
        keywords = (each, "ImageType", "ComplexImageComponent") if each else ()
        return roles[stack], *map(stack.get, keywords)

    def is_alone(stack: Stack) -> bool:
        """A single echo is no train of echoes, but some other image that has an echo time."""
        each = inputs[roles[stack]].each
        others = (s for s in roles if roles[s] == roles[stack] and s.get(each) != stack.get(each))
        return bool(each) and not any(
            lies_within(stack, s) or lies_within(s, stack) for s in others
        )

    found = []
    for sets in acquisitions({stack: content(stack) for stack in roles if not is_alone(stack)}):
        most = max(
            len(stack.frames) for stack in sets if stack.grid or not any(s.grid for s in sets)
        )
        short = f"It has fewer slices than the other sets of its acquisition. {RESEND}"
        problems = {
            stack: problem
            for stack in sets
            if (problem := objection(inputs[roles[stack]], stack, named=True))
            or (problem := short if len(stack.frames) < most else None)
        }
        found.append(Acquisition({stack: roles[stack] for stack in sets}, problems, inputs))
    return found


def best_of(found: Sequence[Acquisition], together: Together) -> list[Acquisition]:
    """Every acquisition that is good enough for a job of its own; failing that, the best one."""
    if good := [one for one in found if any(map(one.has, together.each_with))]:
        return good
    ranks: dict[int, list[Acquisition]] = defaultdict(list)
    for one in found:
        met = [n for n, counts in enumerate(together.else_first_with) if one.has(counts)]
        ranks[min(met, default=len(together.else_first_with))].append(one)
    return ranks[min(ranks)][:1] if ranks else []
