"""The kinds and codes of this pipeline's findings."""

from dicomnode.sdk import Code, Kind, codes
from pipelines.tevar.naming import Name

AORTA = Kind("aorta", Code("15825003", "SCT", "Aorta"), colour=(255, 60, 60))
ARTERIES = Kind("artery", codes.ARTERY, colour=(255, 150, 40))
BRANCH = Kind(
    "branch",
    codes.private("ARCHORIGIN", "Origin of an arch branch"),
    colour=(255, 230, 0),
    optional=True,
)
BONE = Kind("bone", Code("272673000", "SCT", "Bone"), colour=(225, 220, 200))
REGISTRATION = Kind(
    "registration", codes.private("REGISTRATION", "Registration of the CT"), optional=True
)

NAME = codes.private("ARCHBRANCH", "Artery, by its course")
NAMES: dict[Name, Code] = {
    "brachiocephalic": Code("12691009", "SCT", "Brachiocephalic trunk"),
    "common trunk": codes.private(
        "BOVINETRUNK", "Common trunk of brachiocephalic and left carotid"
    ),
    "right carotid": Code("65355003", "SCT", "Right common carotid artery"),
    "left carotid": Code("113263002", "SCT", "Left common carotid artery"),
    "left vertebral": codes.private("LEFTVERTEBRAL", "Left vertebral artery"),
    "left subclavian": Code("85235006", "SCT", "Left subclavian artery"),
    "aberrant right subclavian": codes.private("ARSA", "Aberrant right subclavian artery"),
}
SHORT: dict[Code | None, str] = {
    **dict(zip(NAMES.values(), ("BCT", "BCT+LCC", "RCC", "LCC", "LV", "LSA", "ARSA"), strict=True)),
    None: "?",
}
SIMILARITY = codes.private("SIMILARITY", "Similarity, from 0 to 1")
PRIMARY = codes.private("OPENPRIMARY", "Primary angle that opens the arch, LAO positive")
SECONDARY = codes.private("OPENSECONDARY", "Secondary angle that opens it, cranial positive")
