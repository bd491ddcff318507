"""Coded concepts. What the standard lacks goes in one private scheme."""

from dataclasses import dataclass

PRIVATE_SCHEME = "99DICOMNODE"


@dataclass(frozen=True)
class Code:
    """A coded concept, as DICOM writes it."""

    value: str
    scheme: str
    meaning: str


def private(value: str, meaning: str) -> Code:
    """A concept of the private scheme; `value` has at most 16 characters."""
    return Code(value, PRIVATE_SCHEME, meaning)


ORGAN = Code("91723000", "SCT", "Anatomical Structure")
ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
LIVER = Code("10200004", "SCT", "Liver")
LUNG = Code("39607008", "SCT", "Lung")
ARTERY = Code("51114001", "SCT", "Artery")
LESION = Code("52988006", "SCT", "Lesion")
SKIN = Code("39937001", "SCT", "Skin")
LATERALITY = Code("272741003", "SCT", "Laterality")
RIGHT, LEFT = Code("24028007", "SCT", "Right"), Code("7771000", "SCT", "Left")

VOLUME = Code("118565006", "SCT", "Volume")
LONG_AXIS = Code("103339001", "SCT", "Long axis")
SHORT_AXIS = Code("103340004", "SCT", "Short axis")
DIAMETER = Code("81827009", "SCT", "Diameter")
MAXIMUM_3D_DIAMETER = private("MAX3D", "Maximum 3D diameter")
PROJECTION_MATRIX = private(
    "PROJECTION", "Matrix from the prior's LPS mm to (column, row), by rows"
)
ATTENUATION = Code("112031", "DCM", "Attenuation Coefficient")
MEAN = Code("373098007", "SCT", "Mean")
STANDARD_DEVIATION = Code("386136009", "SCT", "Standard Deviation")

MILLIMETRE = Code("mm", "UCUM", "millimeter")
MILLILITRE = Code("cm3", "UCUM", "cubic centimeter")
HOUNSFIELD = Code("[hnsf'U]", "UCUM", "Hounsfield unit")
PERCENT = Code("%", "UCUM", "percent")
PER_SECOND = Code("/s", "UCUM", "per second")
DEGREE = Code("deg", "UCUM", "degree")
TESLA = Code("T", "UCUM", "tesla")
SCORE = Code("{1:5}", "UCUM", "range: 1:5")
FRACTION = Code("{0:1}", "UCUM", "range: 0:1")
COUNT = Code("1", "UCUM", "no units")
