"""The kinds, codes and keys of this pipeline's findings."""

from collections.abc import Sequence

from dicomnode.sdk import Attribute, Code, Finding, Kind, Measurement, codes
from pipelines.anatomy.legs import LEFT, RIGHT
from pipelines.perforators.branches import Source

_THIGH = Code("68367000", "SCT", "Thigh")
ARTERIES = Kind("artery", codes.ARTERY, colour=(235, 60, 50), site=_THIGH)
PERFORATOR = Kind(
    "perforator",
    codes.private("PERFORATOR", "Perforating artery"),
    colour=(255, 220, 0),
    site=_THIGH,
    optional=True,
)
SPINE = Kind(
    "landmark",
    codes.private("ASIS", "Anterior superior iliac spine"),
    colour=(0, 220, 255),
    optional=True,
)
PATELLA = Kind(
    "landmark",
    codes.private("PATELLABORDER", "Lateral border of the patella"),
    colour=(0, 220, 255),
    optional=True,
)
SIDES = {RIGHT: codes.RIGHT, LEFT: codes.LEFT}

SOURCES: dict[Source, Code] = {
    "descending": codes.private("LCFADESCENDING", "Descending branch"),
    "oblique": codes.private("LCFAOBLIQUE", "Oblique branch"),
    "transverse": codes.private("LCFATRANSVERSE", "Transverse branch"),
    "ascending": codes.private("LCFAASCENDING", "Ascending branch"),
    "femoral": Code("7657000", "SCT", "Femoral artery"),
    "deep femoral": Code("31677005", "SCT", "Deep femoral artery"),
}
MUSCULOCUTANEOUS = codes.private("MUSCULOCUTANEOUS", "Musculocutaneous")
SEPTOCUTANEOUS = codes.private("SEPTOCUTANEOUS", "Septocutaneous")
BELOW_RESOLUTION = codes.private("BELOWRESOLUTION", "Below resolution")
SIZEABLE = codes.private("SIZEABLE", "Sizeable")
NONE_SIZEABLE = codes.private("NONESIZEABLE", "None sizeable")

_PROPERTIES = {
    "side": codes.LATERALITY,
    "source": codes.private("SOURCEBRANCH", "Source branch"),
    "type": codes.private("PERFORATORTYPE", "Type"),
    "diameter": codes.private("CALIBRE", "Diameter"),
    "descending_branch": SOURCES["descending"],
}
_LENGTHS = {
    "diameter_mm": codes.private("FASCIADIAMETER", "Diameter at the fascia"),
    "pedicle_length_mm": codes.private("PEDICLELENGTH", "Pedicle length"),
    "intramuscular_length_mm": codes.private("INTRAMUSCULAR", "Intramuscular length"),
    "fat_thickness_mm": codes.private("FATTHICKNESS", "Fat thickness, fascia to skin"),
    "along_mm": codes.private("ALONGLINE", "Along the line from its midpoint, distal positive"),
    "across_mm": codes.private("ACROSSLINE", "Across the line, lateral positive"),
    "line_length_mm": codes.private("LINELENGTH", "Line from iliac spine to patella"),
    "descending_diameter_mm": codes.private("LCFADIAMETER", "Diameter of the descending branch"),
}
NEED_THE_LINE = ("along_mm", "across_mm", "line_length_mm")
RANK = codes.private("RANK", "Rank in this thigh")
BLOOD = codes.private("ARTERYHU", "Attenuation in the main artery")


def lengths(**values_mm: float | None) -> list[Measurement]:
    """The lengths that could be measured, by key."""
    return [
        Measurement(key, value, _LENGTHS[key], codes.MILLIMETRE, decimals=int("diameter" in key))
        for key, value in values_mm.items()
        if value is not None
    ]


def properties(**values: Code | None) -> list[Attribute]:
    """The properties that are known, by key."""
    return [Attribute(key, _PROPERTIES[key], value) for key, value in values.items() if value]


def of_kind(findings: Sequence[Finding], kind: Kind) -> list[Finding]:
    """Those of one kind."""
    return [finding for finding in findings if finding.kind == kind]


def tag(finding: Finding) -> str:
    """A short name for pictures, such as R2."""
    short = {SPINE: "ASIS", PATELLA: "Patella"}
    return short.get(finding.kind) or finding.label[0] + finding.label.split()[-1]
