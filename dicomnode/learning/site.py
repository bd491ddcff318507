"""A site's own labelled cases, as training and validation see them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dicomnode.errors import Refusal
from dicomnode.sdk.volume import Mask, Volume

CASES = "cases.json"
"""In a tuned model's folder: the fingerprint of each case that it has learnt from."""
CHECKPOINT = "checkpoint.safetensors"
"""In a model's folder until its training has ended."""


@dataclass(frozen=True)
class Labelled:
    """One case, already checked. Each call reads it from disk anew."""

    name: str
    volumes: Callable[[], Mapping[str, Volume]]
    """By the pipeline's input names, as a job would get them. Labels lie on the first."""
    masks: Callable[[], Mapping[str, Mask]]
    """By structure. An empty mask says that there is none; an absent one, that nobody looked."""
    fingerprint: str = ""
    """A hash of the first volume's values, by which a model's training cases are known again."""

    def image(self) -> Volume:
        """The volume that the labels lie on."""
        return next(iter(self.volumes().values()))


@dataclass(frozen=True)
class Site:
    """The cases to learn from, and those set aside to watch the learning."""

    train: Sequence[Labelled]
    validation: Sequence[Labelled]


@contextmanager
def naming(case: str) -> Iterator[None]:
    """A refusal in the block says which case it is about."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"Case {case!r}: {refusal}") from None
