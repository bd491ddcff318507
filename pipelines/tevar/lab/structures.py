"""What a site may label for `tevar`."""

from dicomnode.learning.structure import Structure
from pipelines.tevar.terms import ARTERIES, BONE, NAMES

STRUCTURES = (
    Structure("branch", ARTERIES, (*NAMES.values(), "branches", "branches of the arch")),
    Structure("bone", BONE, is_compared=False),
)
