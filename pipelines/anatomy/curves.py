"""Curves, as rows of patient coordinates."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array


def along_mm(points_lps: Array) -> Array:
    """Each point's distance from the first, along the curve."""
    return np.asarray(np.r_[0, np.cumsum(np.linalg.norm(np.diff(points_lps, axis=0), axis=1))])


def length_mm(points_lps: Array) -> float:
    """From end to end."""
    return float(along_mm(points_lps)[-1])


def points_at(points_lps: Array, places: Array, wanted: Array) -> Array:
    """A curve's points at other places than its own, which must rise."""
    return np.stack([np.interp(wanted, places, axis) for axis in points_lps.T], axis=1)


def evenly(points_lps: Array, step_mm: float) -> Array:
    """A curve's points at about equal steps, with both of its ends."""
    along = along_mm(points_lps)
    wanted = np.linspace(0, along[-1], max(round(along[-1] / step_mm), 1) + 1)
    return points_at(points_lps, along, wanted)


def frames_along(points_lps: Array) -> tuple[Array, Array]:
    """Two unit vectors across a curve at each point, which twist as little as they can."""
    ways = ndimage.gaussian_filter1d(np.gradient(points_lps, axis=0), 3, axis=0, mode="nearest")
    ways /= np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-9)
    across, firsts = np.eye(3)[np.abs(ways[0]).argmin()], []
    for way in ways:
        across = across - (across @ way) * way
        across /= max(np.linalg.norm(across), 1e-9)
        firsts.append(across)
    return np.array(firsts), np.cross(ways, firsts)
