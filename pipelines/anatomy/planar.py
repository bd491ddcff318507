"""Shapes in the slices of an upright grid with square pixels."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Volume

_FAR_PIXELS = 1e3


def each_slice(change: Callable[..., Array], *stacks: Array) -> Array:
    """A function of slices, applied to stacks of them."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.stack(list(pool.map(change, *stacks)))


def depth(shape: Array) -> Array:
    """Pixels to the nearest one outside a shape, which is taken to go on beyond the picture."""
    if shape.all():
        return np.full(shape.shape, _FAR_PIXELS, np.float32)
    return np.asarray(ndimage.distance_transform_edt(shape), np.float32)


def opened(shape: Array, radius_px: float) -> Array:
    """Without the parts that are too thin to hold a disc."""
    return np.asarray(shape & (depth(depth(shape) <= radius_px) <= radius_px + 0.5))


def closed(shape: Array, radius_px: float) -> Array:
    """With its holes filled, and the clefts that are too narrow for a disc."""
    margin = int(radius_px) + 2
    wide = depth(depth(~np.pad(shape, margin)) <= radius_px) > radius_px
    return filled(shape | wide[margin:-margin, margin:-margin])


def filled(shape: Array) -> Array:
    """With its holes filled, in any dimension; several times as fast as `binary_fill_holes`."""
    outside, _ = ndimage.label(np.pad(~shape, 1, constant_values=True))
    return np.asarray(outside[(slice(1, -1),) * shape.ndim] != outside.flat[0])


def sizes(shape: Array) -> Array:
    """For each pixel of a shape, how many pixels its part has."""
    parts, _ = ndimage.label(shape)
    return np.asarray(np.bincount(parts.ravel())[parts] * shape, np.int32)


def values_at(volume: Volume, points_lps: ArrayLike) -> Array:
    """A volume's values at any points, interpolated; beyond it, its nearest."""
    at = np.moveaxis(volume.grid.to_index(points_lps), -1, 0)
    flat = ndimage.map_coordinates(volume.array, at.reshape(3, -1), float, 1, "nearest")
    return np.asarray(flat.reshape(at.shape[1:]))


@dataclass(frozen=True)
class Surface:
    """A smooth outline through all slices, such as the skin."""

    height: Volume
    """Millimetres outside it, within each slice; negative inside."""

    @classmethod
    def around(cls, shapes: Array, grid: Grid) -> "Surface":
        """The outline of a stack of shapes."""

        def signed(shape: Array) -> Array:
            return np.where(shape, 0.5 - depth(shape), depth(~shape) - 0.5).clip(-80, 80)

        height = each_slice(signed, shapes) * np.float32(grid.spacing_mm[1])
        return cls(Volume(ndimage.gaussian_filter(height, (0.6, 1.2, 1.2), truncate=2.5), grid))

    def height_mm(self, points_lps: ArrayLike) -> Array:
        """How far points lie outside."""
        return values_at(self.height, points_lps)

    def normals(self, points_lps: Array) -> Array:
        """The outward unit vector at points on or near the surface."""
        around = points_lps[..., None, :]
        steps = np.diag([4.0, 4.0, 8.0])  # wide enough to span the steps of pixels and slices
        slope = (self.height_mm(around + steps) - self.height_mm(around - steps)) / np.diag(steps)
        return np.asarray(slope / np.linalg.norm(slope, axis=-1, keepdims=True).clip(1e-9))

    def nearest(self, points_lps: ArrayLike) -> Array:
        """Points moved squarely onto the surface."""
        points = np.array(points_lps, float)
        for _ in range(4):
            normals = self.normals(points)
            in_plane = np.linalg.norm(normals[..., :2], axis=-1)
            points -= (self.height_mm(points) * in_plane)[..., None] * normals
        return points
