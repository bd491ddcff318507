"""What a site may label for `liver_lesions`."""

from dicomnode.learning.structure import Structure
from dicomnode.sdk import Code
from pipelines.anatomy.couinaud import NUMERALS, SEGMENT_CODES
from pipelines.liver_lesions.measurements import LESION, LIVER

_TUMOUR = (
    Code("4147007", "SCT", "Mass"),
    Code("108369006", "SCT", "Neoplasm"),
    *("tumour", "tumor", "liver lesion", "liver tumour", "liver tumor", "metastasis"),
)
STRUCTURES = (
    Structure("liver", LIVER),
    Structure("lesion", LESION, _TUMOUR),
    *(
        Structure(f"segment_{n}", also=(SEGMENT_CODES[numeral], f"couinaud {n}"))
        for n, numeral in enumerate(NUMERALS, start=1)
    ),
)
