"""What a site may label for `lung_nodules`."""

from dicomnode.learning.structure import Structure
from dicomnode.sdk import Code, codes
from pipelines.lung_nodules.measurements import MASS, NODULE

STRUCTURES = (
    Structure("nodule", NODULE, (MASS.code, codes.LESION, "lung nodule", "tumour", "tumor")),
    Structure("right_lung", also=(Code("3341006", "SCT", "Right lung"), "lung right")),
    Structure("left_lung", also=(Code("44029006", "SCT", "Left lung"), "lung left")),
)
