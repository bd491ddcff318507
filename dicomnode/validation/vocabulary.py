"""The structures of one pipeline, and how a label says which it means."""

from collections.abc import Sequence
from dataclasses import dataclass

from dicomnode.learning.lab import structures_of
from dicomnode.learning.structure import Structure
from dicomnode.results.files import label_values
from dicomnode.sdk import Code, Kind
from dicomnode.sheets import bare


@dataclass(frozen=True)
class Vocabulary:
    """`values` are those of the pipeline's `labels.nii.gz`."""

    structures: Sequence[Structure]
    values: dict[int, Structure]

    @classmethod
    def of(cls, pipeline: str, kinds: Sequence[Kind]) -> "Vocabulary":
        """A structure for each kind, unless the pipeline's lab says more of it."""
        listed = structures_of(pipeline)
        by_kind = {kind.name: Structure(kind.name, kind) for kind in kinds}
        by_kind |= {one.kind.name: one for one in listed if one.kind}
        values = {value: by_kind[name] for name, value in label_values(kinds).items()}
        return cls([*by_kind.values(), *(one for one in listed if not one.kind)], values)

    @property
    def names(self) -> str:
        """For a message."""
        return ", ".join(one.name for one in self.structures)

    @property
    def scored(self) -> list[Structure]:
        """Those whose labels are compared with findings."""
        return [one for one in self.structures if one.is_scored]

    def by_code(self, value: str, scheme: str) -> Structure | None:
        """The structure that a coded concept stands for."""
        for one in self.structures:
            known = [*([one.kind.code] if one.kind else []), *one.also]
            if any(isinstance(c, Code) and (c.value, c.scheme) == (value, scheme) for c in known):
                return one
        return None

    def by_name(self, text: str) -> Structure | None:
        """The structure called so, in any letter case. One of several may carry a number."""
        for name in (bare(text), bare(text).rstrip("0123456789")):
            for one in self.structures:
                known = [one.name, *([one.kind.code] if one.kind else []), *one.also]
                words = {bare(w.meaning if isinstance(w, Code) else w) for w in known}
                if name in words or name.removesuffix("s") in words:
                    return one
        return None
