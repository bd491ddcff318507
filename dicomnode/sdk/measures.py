"""Standard measurements of a mask, on the scan's own grid and values."""

import numpy as np

from dicomnode.sdk import codes
from dicomnode.sdk.findings import Finding, Measurement
from dicomnode.sdk.grid import Array, Grid, triple
from dicomnode.sdk.volume import Mask, Volume

_AXIAL_COSINE = np.cos(np.radians(31))  # gantries tilt up to 30 degrees


def volume_of(mask: Mask) -> Measurement:
    """`volume_ml`."""
    return Measurement("volume_ml", mask.volume_ml, codes.VOLUME, codes.MILLILITRE)


def attenuation_of(ct: Volume, mask: Mask) -> list[Measurement]:
    """`mean_hu` and `sd_hu`."""
    return mean_and_sd(ct.values(mask), "", codes.ATTENUATION)


def mean_and_sd(values_hu: Array, prefix: str, concept: codes.Code) -> list[Measurement]:
    """The mean and standard deviation of some attenuations, under keys that start with `prefix`."""
    mean, sd = values_hu.mean(dtype=float), values_hu.std(dtype=float)
    return [
        Measurement(f"{prefix}mean_hu", mean, concept, codes.HOUNSFIELD, codes.MEAN),
        Measurement(f"{prefix}sd_hu", sd, concept, codes.HOUNSFIELD, codes.STANDARD_DEVIATION),
    ]


def long_axis_of(mask: Mask) -> Measurement:
    """`long_axis_mm`: the longest diameter in an axial plane, with its line."""
    mask = _in_axial_planes(mask)
    ends = max((_farthest(rim) for rim in _rims(mask)), key=_length)
    ends = _to_edges(ends, mask.grid)
    line = (triple(ends[0]), triple(ends[1]))
    return Measurement("long_axis_mm", _length(ends), codes.LONG_AXIS, codes.MILLIMETRE, None, line)


def axial_diameters_of(mask: Mask) -> list[Measurement]:
    """`long_axis_mm`; `short_axis_mm`, the longest chord square to it in its plane; their mean."""
    mask = _in_axial_planes(mask)
    long, grid = long_axis_of(mask), mask.grid
    ends = np.array(long.line_lps)
    index = round(grid.to_index(ends[0])[0])
    points = grid.to_lps(np.insert(np.argwhere(mask.plane(index)), 0, index, axis=1)) - ends[0]
    along = (ends[1] - ends[0]) / _length(ends)
    across, pixel_mm = np.cross(grid.normal, along), max(grid.spacing_mm[1:])
    strips, sideways = np.round(points @ along / pixel_mm), points @ across
    widest = max(np.unique(strips), key=lambda strip: np.ptp(sideways[strips == strip]))
    # Voxel centres in a strip stop about half a pixel short of the outline.
    reach = np.sort(sideways[strips == widest])[[0, -1]] + np.array([-0.4, 0.4]) * pixel_mm
    reach = reach.mean() + (reach - reach.mean()) * min(1, long.value / np.ptp(reach))
    chord = ends[0] + along * widest * pixel_mm + reach[:, None] * across
    line = (triple(chord[0]), triple(chord[1]))
    short = Measurement("short_axis_mm", _length(chord), codes.SHORT_AXIS, long.unit, None, line)
    mean_mm = (long.value + short.value) / 2
    return [
        long,
        short,
        Measurement("mean_diameter_mm", mean_mm, codes.DIAMETER, long.unit, codes.MEAN),
    ]


def diameters_of(mask: Mask) -> list[Measurement]:
    """`long_axis_mm`, and `max_diameter_3d_mm`: the longest diameter in any direction."""
    axial = long_axis_of(mask)
    longest = _length(_to_edges(_farthest(np.concatenate(_rims(mask))), mask.grid))
    concept = codes.MAXIMUM_3D_DIAMETER
    return [
        axial,
        Measurement("max_diameter_3d_mm", max(longest, axial.value), concept, codes.MILLIMETRE),
    ]


def key_point_of(finding: Finding) -> Array:
    """Where to show it: the middle of its long axis, or else its point."""
    axis = finding.measurement("long_axis_mm")
    return np.mean(axis.line_lps, axis=0) if axis and axis.line_lps else np.array(finding.point_lps)


def _in_axial_planes(mask: Mask) -> Mask:
    if abs(mask.grid.normal[2]) >= _AXIAL_COSINE:
        return mask
    step = min(mask.grid.spacing_mm)
    upright = Grid.axial(mask.bounds_lps(2 * max(mask.grid.spacing_mm)), (step, step, step))
    share = mask.share_on(upright)
    return Mask.from_array(share >= share.max() / 2, upright)


def _rims(mask: Mask) -> list[Array]:
    """For each slice, the first and last voxel of each row, among which the farthest pair lies."""
    rims = []
    for index, plane in enumerate(mask.array):
        rows = np.flatnonzero(plane.any(axis=1))
        if rows.size:
            last = plane.shape[1] - 1 - plane[rows, ::-1].argmax(axis=1)
            columns = np.r_[plane[rows].argmax(axis=1), last]
            indices = np.c_[np.full(columns.size, index), np.tile(rows, 2), columns]
            rims.append(mask.grid.to_lps(indices + mask.corner))
    return rims


def _farthest(points: Array) -> Array:
    from scipy.spatial import ConvexHull, distance  # takes 0.3 s to import

    if len(points) > 1000:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    squares = distance.cdist(points, points, "sqeuclidean")
    return points[list(np.unravel_index(squares.argmax(), squares.shape))]


def _to_edges(ends: Array, grid: Grid) -> Array:
    """Outermost voxel centres lie, on average, a quarter of a pixel inside the true outline."""
    along = (ends[1] - ends[0]) if _length(ends) else grid.steps_lps[2]
    reach = along / np.linalg.norm(along) * min(grid.spacing_mm[1:]) / 4
    return np.array([ends[0] - reach, ends[1] + reach])


def _length(ends: Array) -> float:
    return float(np.linalg.norm(ends[1] - ends[0]))
