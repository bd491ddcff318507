"""Where the ROIs go: the paper's five on the largest slice, and nine by Couinaud segment."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask
from pipelines.liver_pdff.exclusions import EDGE_MM, Exclusions

DIAMETER_MM = 15.0
SEGMENTS = ("I", "II", "III", "IVa", "IVb", "V", "VI", "VII", "VIII")
# Edge and diameter. The caudate lobe is seldom wide enough for the first.
_SEGMENT_TRIES_MM = ((EDGE_MM, DIAMETER_MM), (6.0, DIAMETER_MM), (6.0, 10.0), (4.0, 10.0))
_DOUBT_MM = 200.0  # an ROI moves 20 mm to lower its mean doubt by a tenth


class Room:
    """The centres at which a disc lies wholly in parenchyma."""

    def __init__(self, excluded: Exclusions, edge_mm: float, diameter_mm: float) -> None:
        self._liver = excluded.liver
        pixel_mm = np.array(self._liver.grid.spacing_mm[1:])
        reach = np.ceil(diameter_mm / 2 / pixel_mm).astype(int)
        rows, columns = np.ogrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1]
        away_mm = np.hypot(rows * pixel_mm[0], columns * pixel_mm[1])
        # Of the discs that whole pixels can form, the one whose area is nearest.
        radii_mm, counts = np.unique(away_mm.round(4), return_counts=True)
        misses = np.abs(counts.cumsum() * pixel_mm.prod() - np.pi * diameter_mm**2 / 4)
        radius_mm = radii_mm[misses.argmin()] + 1e-3
        disc = away_mm <= radius_mm
        self._disc = disc[np.ix_(disc.any(axis=1), disc.any(axis=0))][None]
        sound = np.pad(
            excluded.parenchyma(edge_mm).within(self._liver.box), ((0, 0), (1, 1), (1, 1))
        )
        clear_mm = np.array([ndimage.distance_transform_edt(plane, pixel_mm) for plane in sound])
        self.fits: Array = clear_mm[:, 1:-1, 1:-1] > radius_mm
        self._doubt = ndimage.uniform_filter(excluded.doubt, self._disc.shape)

    def place(self, part: Array) -> Mask | None:
        """The cleanest disc near the middle of a part of the liver's box, centred within it."""
        centres = np.argwhere(part & self.fits)
        if not centres.size:
            return None
        grid = self._liver.grid
        away_mm = np.linalg.norm((centres - np.argwhere(part).mean(0)) * grid.spacing_mm, axis=1)
        centre = centres[np.argmin(away_mm + _DOUBT_MM * self._doubt[tuple(centres.T)])]
        sides = zip(centre + self._liver.corner, self._disc.shape, strict=True)
        box = tuple(slice(int(at - n // 2), int(at + n // 2 + 1)) for at, n in sides)
        return Mask.from_array(self._disc, grid, box)


def five_parts(excluded: Exclusions, left: Array, index: int) -> list[Array]:
    """One slice of the eroded liver: the left lobe, then four equal parts from front to back."""
    eroded = np.zeros_like(left)
    eroded[index] = excluded.depth_mm[index] >= EDGE_MM
    points = np.argwhere(eroded & ~left)
    lps = excluded.liver.grid.to_lps(points + excluded.liver.corner)
    quarters = [half[some] for half in _halves(lps) for some in _halves(lps[half])]
    parts = [eroded & left]
    for quarter in quarters:
        parts.append(np.zeros_like(left))
        parts[-1][tuple(points[quarter].T)] = True
    return parts


def _halves(points_lps: Array) -> list[Array]:
    """The indices of two equal halves, cut across the longest axis; the front one comes first."""
    if len(points_lps) < 2:
        return [np.arange(0), np.arange(0)]
    axis = np.linalg.eigh(np.cov(points_lps.T))[1][:, -1]
    axis *= np.sign(axis @ (-0.3, 1, -0.1)) or 1
    return np.array_split(np.argsort(points_lps @ axis, kind="stable"), 2)


def five_rois(excluded: Exclusions, left: Mask) -> list[Mask | None]:
    """On the largest slice that has room for all five.

    Where none has, the four on the right share the largest slice that holds most of them, and the
    left one takes the nearest slice with room.
    """
    room, side = Room(excluded, EDGE_MM, DIAMETER_MM), left.within(excluded.liver.box)
    areas = excluded.liver.areas_mm2
    tried: dict[int, list[Mask | None]] = {}
    for index in map(int, np.argsort(-areas, kind="stable")):
        if areas[index] < 0.7 * areas.max() and any(all(rois[1:]) for rois in tried.values()):
            break
        tried[index] = [room.place(part) for part in five_parts(excluded, side, index)]
        if all(tried[index]):
            return tried[index]
    best = max(tried, key=lambda index: sum(map(bool, tried[index][1:])))
    nearest = sorted(range(len(areas)), key=lambda index: abs(index - best))
    lefts = (room.place(five_parts(excluded, side, index)[0]) for index in nearest)
    return [next(filter(None, lefts), None), *tried[best][1:]]


def nine_rois(excluded: Exclusions, segments: Mapping[str, Mask]) -> dict[str, Mask]:
    """One in each segment that has room. Segment IV is halved into a, above, and b."""
    liver = excluded.liver
    parts = {name: mask.within(liver.box) for name, mask in segments.items()}
    fourth = np.argwhere(parts.pop("IV"))
    order = np.argsort(liver.grid.to_lps(fourth + liver.corner)[:, 2], kind="stable")
    for name, half in zip(("IVb", "IVa"), np.array_split(order, 2), strict=True):
        parts[name] = np.zeros_like(liver.array)
        parts[name][tuple(fourth[half].T)] = True
    rois: dict[str, Mask] = {}
    for edge_mm, diameter_mm in _SEGMENT_TRIES_MM:
        if len(rois) < len(SEGMENTS):
            room = Room(excluded, edge_mm, diameter_mm)
            placed = {name: room.place(parts[name]) for name in SEGMENTS if name not in rois}
            rois |= {name: roi for name, roi in placed.items() if roi}
    return {name: rois[name] for name in SEGMENTS if name in rois}
