"""What a site may label for `perforators`."""

from dicomnode.learning.structure import Structure
from pipelines.perforators.terms import ARTERIES, PERFORATOR, SOURCES

STRUCTURES = (
    Structure("artery", ARTERIES, (PERFORATOR.code, *SOURCES.values(), "arteries", "perforator")),
)
