"""What a site may label for `liver_pdff`."""

from dicomnode.learning.structure import Structure
from pipelines.liver_pdff.measurements import ROI, SEGMENT_ROI

STRUCTURES = tuple(Structure(kind.name, kind, is_compared=False) for kind in (ROI, SEGMENT_ROI))
