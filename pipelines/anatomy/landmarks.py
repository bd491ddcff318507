"""The bony points that a surgeon feels for. Each is None unless the scan surely shows it."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask, Volume, union
from pipelines.anatomy import planar
from pipelines.anatomy.femur import Shaft
from pipelines.anatomy.legs import Leg
from pipelines.anatomy.tissues import BONE_FROM_HU, PIXEL_MM, SLICE_MM, Tissues

_PELVIS_MM, _NECK_MM = (-70.0, 240.0), 15.0
"""Above the top of the femur's shaft: where the spine is sought, and where the femur ends."""
_MOST_COVER_MM = 14.0
_MEDIAL_MM = 47.0
"""The wing of the ilium lies no farther than this medial to the shaft's top."""
_FROM_MIDDLE_MM = 65.0
_RECEDES_MM = 8.0
_KNEE_MM = (-170.0, 110.0)
"""Around the bottom of the shaft."""
_PATELLA_ML = (3.0, 45.0)


def iliac_spine(tissues: Tissues, side: int, shaft: Shaft | None = None) -> Array | None:
    """The anterior superior iliac spine: where the ilium's front edge is farthest forward.

    The edge must be seen to recede above it, or the inferior spine could pass for it. Without
    that side's femoral shaft, the scan must be of the whole pelvis and little else.
    """
    points = _wing(tissues, side, shaft).points_lps
    if not len(points):
        return None
    levels, level_of = np.unique(points[:, 2].round(2), return_inverse=True)
    edge = np.asarray(ndimage.minimum(points[:, 1], level_of, np.arange(len(levels))))
    peak = int(ndimage.gaussian_filter1d(edge, 0.8, mode="nearest").argmin())
    above, below = edge[peak : peak + round(40 / SLICE_MM)], edge[: peak + 1]
    ends_in_view = levels[-1] - levels[peak] < 40 and tissues.levels_mm[-1] > levels[-1] + 6
    if np.ptp(below) < 4 or (np.ptp(above) < _RECEDES_MM and not ends_in_view):
        return None
    near = points[np.abs(points[:, 2] - levels[peak]) < 12]
    spine = _extreme(near, np.array([0.0, -1.0, 0.0]))
    return spine if _muscle_over_mm(tissues, spine) <= _MOST_COVER_MM else None


def _wing(tissues: Tissues, side: int, shaft: Shaft | None) -> Mask:
    """The large bones to one side of the pelvic inlet, above the femur's shaft."""
    grid, bone = tissues.ct.grid, tissues.bone
    if shaft:
        top = shaft.centres_lps[-1]
        bone = _between(tissues, bone, top[2] + np.array(_PELVIS_MM))
        lower = _between(tissues, bone, np.array([-np.inf, top[2] + _NECK_MM]))
        bone -= union(
            (p for p in lower.components(least_ml=1.0) if p.box[0].start == bone.box[0].start), grid
        )
        # With the leg spread, the shaft's top lies farther out than the hip.
        spread_mm = max(side * (shaft.at(top[2] - 60)[0] - top[0]), 0)
        inner_mm = side * top[0] - spread_mm - _MEDIAL_MM
    else:
        inner_mm = side * Mask.from_array(tissues.body, grid).centroid_lps[0] + _FROM_MIDDLE_MM
    outer = side * tissues.columns_mm > inner_mm
    parts = Mask.from_array(bone.full() & outer, grid).components(least_ml=1.0)
    bones = [p for p in parts if p.volume_ml > parts[0].volume_ml / 5 and p.areas_mm2.max() > 120]
    # A hand may lie on the hip, but in far less muscle.
    masses = Volume(planar.each_slice(planar.sizes, tissues.flesh), grid)
    around = [np.median(masses.values(part)) for part in bones]
    return union((p for p, n in zip(bones, around, strict=True) if n >= 0.4 * max(around)), grid)


def _muscle_over_mm(tissues: Tissues, point_lps: Array) -> float:
    """The spine can be felt, unlike the hip joint and the inferior spine."""
    index, row, column = np.round(tissues.ct.grid.to_index(point_lps)).astype(int)
    return float(planar.depth(planar.filled(tissues.flesh[index]))[row, column] * PIXEL_MM)


def patella_border(leg: Leg, side: int) -> Array | None:
    """The patella's outermost point, along the knee's own side-to-side axis."""
    ct, levels = leg.tissues.ct, leg.shaft.span_mm[0] + np.array(_KNEE_MM)
    bone = _between(leg.tissues, leg.bone, levels)
    if not bone:
        return None
    # A narrow joint blurs shut, and opens again at a higher threshold.
    for least_hu in (BONE_FROM_HU, 260, 340, 420):
        dense = planar.each_slice(planar.filled, bone.array & (ct.array[bone.box] > least_hu))
        parts = Mask.from_array(dense, bone.grid, bone.box).components(least_ml=_PATELLA_ML[0])
        for part in parts[1:]:
            if (forward := _forward_if_patella(leg, part, parts[0])) is not None:
                lateral = side * np.array([-forward[1], forward[0], 0])
                return _extreme(part.points_lps, lateral)
    return None


def _forward_if_patella(leg: Leg, part: Mask, femur: Mask) -> Array | None:
    """The knee's forward direction, if this bone has a patella's size and place."""
    points, centre = part.points_lps, np.array(part.centroid_lps)
    behind = _between(leg.tissues, femur, centre[2] + np.array([-15.0, 10.0])).points_lps
    width, height = np.hypot(*np.ptp(points[:, :2], axis=0)), np.ptp(points[:, 2])
    if not (
        len(behind) and part.volume_ml < _PATELLA_ML[1] and 25 < width < 80 and 18 < height < 65
    ):
        return None
    if part.box[0].start == 0 and part.areas_mm2[0] > 0.7 * part.areas_mm2.max():
        return None  # its widest level may lie below the scan
    way = (centre - behind.mean(axis=0))[:2]
    distance = float(np.linalg.norm(way))
    return np.asarray(way / distance) if 18 < distance < 70 and -way[1] > 0.4 * distance else None


def _between(tissues: Tissues, mask: Mask, levels_mm: Array) -> Mask:
    own = tissues.levels_mm[mask.box[0]]
    inside = (own >= levels_mm[0]) & (own <= levels_mm[1])
    return (
        Mask.from_array(mask.array & inside[:, None, None], mask.grid, mask.box) if mask else mask
    )


def _extreme(points: Array, way: Array) -> Array:
    """The middle of the tip that reaches farthest in a direction."""
    reach = points @ way
    tip = np.average(points, axis=0, weights=np.clip(reach - reach.max() + 2.5, 0, None))
    return np.asarray(tip + way * (reach.max() - tip @ way))
