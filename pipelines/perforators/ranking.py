"""Which perforator a surgeon would try first."""

import math

from dicomnode.sdk import Finding
from pipelines.perforators import terms

_FLAP_SOURCES = (terms.SOURCES["descending"], terms.SOURCES["oblique"])


def merit(perforator: Finding) -> tuple[bool, float]:
    """Those from the flap's usual pedicle come first, then the widest.

    A millimetre of diameter outweighs 100 mm of dissection through muscle, or 200 mm from the
    line's midpoint. The weights are a convention, and were not fitted to outcomes.
    """

    def value(key: str, unknown: float) -> float:
        found = perforator.value(key)
        return unknown if found is None else found

    away_mm = math.hypot(value("along_mm", 0), value("across_mm", 0))
    score = value("diameter_mm", 0.5) - value("intramuscular_length_mm", 50) / 100 - away_mm / 200
    return perforator.attribute("source") in _FLAP_SOURCES, score
