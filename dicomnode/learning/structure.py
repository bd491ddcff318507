"""What a site may label for a pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass

from dicomnode.sdk import Code, Kind, codes


@dataclass(frozen=True)
class Structure:
    """`name` is its key in `Labelled.masks`, and its file in a case's `labels/`."""

    name: str
    kind: Kind | None = None
    """The findings that outline it. It includes the structures whose kind has it as their site."""
    also: Sequence[Code | str] = ()
    """Other codes and names by which a segment or a file may be known."""
    is_compared: bool = True
    """False where findings are not meant to match a label, such as ROIs that may lie anywhere."""

    @property
    def is_scored(self) -> bool:
        """Whether findings are compared with its label."""
        return self.kind is not None and self.is_compared

    @property
    def is_counted(self) -> bool:
        """Whether a scan may have any number of it, or none."""
        return self.kind is not None and self.kind.category == codes.ABNORMALITY

    def holds(self, other: "Structure") -> bool:
        """Whether the other lies within it, as a lesion does in the liver."""
        return bool(self.kind and other.kind and other.kind.site == self.kind.code)
