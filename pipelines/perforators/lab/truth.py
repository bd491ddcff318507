"""Where a tape finds a point on a phantom, from the phantom's own tables and not from voxels."""

import numpy as np
from scipy import optimize

from dicomnode.sdk import Array
from pipelines.anatomy.curves import along_mm, length_mm
from pipelines.perforators.lab.thighs import ANGLES_DEG, Thigh

_PIECES = 24


def _skin(thigh: Thigh, places: Array) -> Array:
    """Patient coordinates of rows of (level, angle)."""
    levels, angles = np.reshape(places, (-1, 2)).T
    return thigh.at(levels, angles, np.array(2.0))


def _nearest_place(thigh: Thigh, point_lps: Array) -> Array:
    tried = np.stack(
        np.meshgrid(point_lps[2] + np.arange(-12, 12.1, 0.5), np.arange(ANGLES_DEG[0], 180, 0.5)),
        -1,
    )
    places = tried.reshape(-1, 2)
    return np.asarray(places[np.linalg.norm(_skin(thigh, places) - point_lps, axis=1).argmin()])


def on_skin(thigh: Thigh, point_lps: Array) -> Array:
    """The nearest point of the skin."""
    return np.asarray(_skin(thigh, _nearest_place(thigh, point_lps))[0])


def _shortest(thigh: Thigh, start: Array, end: Array, pieces: int) -> Array:
    """Places along the shortest way. Equal springs between them pull it taut."""

    def whole(inner: Array) -> Array:
        return np.concatenate([start, inner, end]).reshape(-1, 2)

    first = np.linspace(start, end, pieces + 1)[1:-1].ravel()
    fit = optimize.least_squares(
        lambda inner: np.diff(_skin(thigh, whole(inner)), axis=0).ravel(), first, max_nfev=40
    )
    return whole(fit.x)


def _length_mm(thigh: Thigh, places: Array) -> float:
    return length_mm(_skin(thigh, places))


def offsets_mm(
    thigh: Thigh, spine_lps: Array, patella_lps: Array, points_lps: list[Array]
) -> Array:
    """A row of along and across for each point."""
    ends = _nearest_place(thigh, spine_lps), _nearest_place(thigh, patella_lps)
    line = _shortest(thigh, *ends, _PIECES)
    along = along_mm(_skin(thigh, line))

    def foot(at_mm: float) -> Array:
        return np.array([np.interp(at_mm, along, axis) for axis in line.T])

    rows = []
    for place in (_nearest_place(thigh, point) for point in points_lps):
        level_mm = float(np.interp(-place[0], -line[:, 0], along))
        best = optimize.minimize_scalar(
            lambda at_mm, to=place: _length_mm(thigh, _shortest(thigh, foot(at_mm), to, 6)),
            bounds=(level_mm - 50, level_mm + 50),
            options={"xatol": 0.2},
        )
        rows.append((best.x - along[-1] / 2, best.fun * np.sign(place[1] - foot(level_mm)[1])))
    return np.reshape(rows, (-1, 2))
