"""A nodule's numbers and coded properties."""

from dataclasses import replace

import numpy as np

from dicomnode.sdk import (
    Attribute,
    Code,
    Finding,
    Kind,
    Mask,
    Measurement,
    Volume,
    attenuation_of,
    codes,
)
from dicomnode.sdk.grid import is_at_most
from dicomnode.sdk.measures import key_point_of
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lobes import lobe_of
from pipelines.anatomy.lungs import Lungs
from pipelines.lung_nodules import signs
from pipelines.lung_nodules.density import density_of
from pipelines.lung_nodules.surroundings import Surroundings

NODULE = Kind(
    "nodule", Code("27925004", "SCT", "Nodule"), codes.ABNORMALITY, (255, 70, 70), codes.LUNG
)
MASS = replace(NODULE, code=Code("4147007", "SCT", "Mass"), colour=(255, 160, 40))
MASS_OVER_MM = 30.0
THIN_MM = 3.0
"""Through thicker slices, margins and small solid parts can't be judged."""
SIGNS_FROM_MM = 6.0

_SIDES = {"right": codes.RIGHT, "left": codes.LEFT}
_ZONE, _LOBE = codes.private("LUNGZONE", "Zone"), codes.private("LUNGLOBE", "Lobe, by position")
_ZONES = {
    "upper": Code("281392002", "SCT", "Upper zone of lung"),
    "middle": Code("281393007", "SCT", "Middle zone of lung"),
    "lower": Code("281394001", "SCT", "Lower zone of lung"),
}
_LOBES = {
    "upper": Code("45653009", "SCT", "Upper lobe of lung"),
    "lower": Code("90572001", "SCT", "Lower lobe of lung"),
}
_TEXTURE = codes.private("TEXTURE", "Texture")
_TEXTURES = {
    "solid": codes.private("SOLID", "Solid"),
    "part-solid": codes.private("PARTSOLID", "Part-solid"),
    "indeterminate": codes.private("INDETERMINATE", "Indeterminate"),
    "ground-glass": Code("112120", "DCM", "Ground glass opacity"),
}
_SOLID_PART = codes.private("SOLIDPART", "Long axis of the solid part")
_CALCIFICATION = codes.private("CALCIFICATION", "Calcification")
_INDENTATION = codes.private("INDENTATION", "Pleural indentation (unvalidated)")
_SEEN = {True: Code("52101004", "SCT", "Present"), False: codes.private("NOTSEEN", "Not detected")}
_RATINGS = {
    "lobulation": codes.private("LOBULATION", "Lobulation score (1 to 5)"),
    "spiculation": codes.private("SPICULATION", "Spiculation score (1 to 5)"),
}
_CONFIDENCE = codes.private("CONFIDENCE", "Detection confidence")
_IMAGE = codes.private("IMAGENUMBER", "Image number")


def place_of(lungs: Lungs, mask: Mask, is_mass: bool) -> list[Attribute]:
    """The side and zone, and the lobe where there is no doubt. A mass may cross fissures."""
    point = np.array(mask.centroid_lps)
    lobe = None if is_mass else lobe_of(lungs, point)
    return [
        Attribute("side", codes.LATERALITY, _SIDES[lungs.side_of(point)]),
        Attribute("zone", _ZONE, _ZONES[lungs.zone_of(point)]),
        *([Attribute("lobe", _LOBE, _LOBES[lobe])] if lobe else []),
    ]


def confidence_of(share: float) -> Measurement:
    """`confidence_percent`."""
    return Measurement("confidence_percent", round(100 * share), _CONFIDENCE, codes.PERCENT)


def image_number_of(scan: Volume, nodule: Finding) -> list[Measurement]:
    """The image that holds the key point, if the source numbers its images."""
    at = scan.grid.to_index(key_point_of(nodule))[0]
    index = int(np.clip(round(at), 0, scan.grid.shape[0] - 1))
    number = scan.frames[index].image_number if scan.frames else None
    if number is None or abs(number) > 99_999:  # a measurement keeps five digits
        return []
    return [Measurement("image_number", number, _IMAGE, codes.COUNT)]


def is_thin(chest: Chest) -> bool:
    """Whether the slices are `THIN_MM` or less."""
    return is_at_most(chest.slice_mm, THIN_MM)


def appearance_of(
    chest: Chest, mask: Mask, long_axis_mm: float
) -> tuple[list[Measurement], list[Attribute]]:
    """On CT: attenuation and, through thin slices, texture, calcium and signs."""
    numbers = attenuation_of(chest.volume, mask)
    if not is_thin(chest):
        return numbers, []
    around = Surroundings.of(chest.volume, mask)
    density = density_of(around, chest.slice_mm)
    properties = [
        Attribute("texture", _TEXTURE, _TEXTURES[density.texture]),
        Attribute("calcification", _CALCIFICATION, _SEEN[density.has_calcium]),
    ]
    if density.solid_mm:
        solid_mm = min(density.solid_mm, long_axis_mm)
        numbers.append(Measurement("solid_part_mm", solid_mm, _SOLID_PART, codes.MILLIMETRE))
    if long_axis_mm >= SIGNS_FROM_MM:
        numbers += [
            Measurement(f"{sign}_score", round(score, 1), _RATINGS[sign], codes.SCORE)
            for sign, score in signs.ratings_of(signs.features_of(around)).items()
        ]
        if (indents := signs.indents_pleura(around)) is not None:
            key = "pleural_indentation_unvalidated"
            properties.append(Attribute(key, _INDENTATION, _SEEN[indents]))
    return numbers, properties
