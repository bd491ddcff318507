"""What an ROI must keep clear of: the liver's edge, vessels and focal lesions."""

import itertools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Mask

EDGE_MM = 9.6
"""The paper's five pixels."""
_VESSEL_SCALES_MM = (1.8, 3.0, 4.5)
_INNER_MM = 4.0
# The least change that counts as a structure: a share of the liver's level, plus a constant.
_LEAST_CONTRAST = {"r2star": (0.15, 4.0), "fat_fraction": (0.15, 1.5), "anatomy": (0.12, 0.0)}
_PLANE = np.ones((1, 3, 3), bool)


@dataclass(frozen=True)
class Exclusions:
    """Arrays over the liver's box."""

    liver: Mask
    depth_mm: Array
    """How far each voxel lies within the liver, in its slice; less near the top or bottom."""
    structures: Array
    """Vessels and focal lesions."""
    doubt: Array
    """From 0, where nothing stands out, to 1, where something is excluded."""

    def parenchyma(self, edge_mm: float = EDGE_MM) -> Mask:
        """The liver without its edge and its structures."""
        return self.mask((self.depth_mm >= edge_mm) & ~self.structures)

    def mask(self, array: Array) -> Mask:
        """An array over the box as a mask."""
        return Mask.from_array(array, self.liver.grid, self.liver.box)


def exclusions_of(liver: Mask, images: Mapping[str, Array]) -> Exclusions:
    """`images` are any of `r2star`, `fat_fraction` and `anatomy`, over the liver's whole grid."""
    depth_mm = _depth_mm(liver)
    inner, pixel_mm = depth_mm >= _INNER_MM, np.array(liver.grid.spacing_mm[1:])

    def doubt_in(name: str) -> Array:
        return _doubt(images[name][liver.box], inner, pixel_mm, *_LEAST_CONTRAST[name])

    doubt = np.zeros(inner.shape, np.float32)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for one in pool.map(doubt_in, images if inner.sum() > 100 else ()):
            np.maximum(doubt, one, out=doubt)
    structures = ndimage.binary_dilation(doubt >= 1, _PLANE)
    return Exclusions(liver, depth_mm, structures, np.minimum(doubt, 1))


def _doubt(values: Array, inner: Array, pixel_mm: Array, share: float, constant: float) -> Array:
    """How far each voxel of one image stands out; 1 is a focal lesion or a vessel."""
    least = share * abs(float(np.median(values[inner]))) + constant
    # What lies beyond the liver is left out, or its edge would pass for a vessel.
    unusual = np.where(inner, values - _trend(values, inner), 0).astype(np.float32)
    focal = np.abs(ndimage.gaussian_filter(unusual, (0, *2.5 / pixel_mm)))
    focal /= max(4.5 * _spread(focal[inner]), 1.3 * least)
    return np.asarray(np.maximum(focal, _vesselness(unusual, inner, pixel_mm, least)))


def _depth_mm(liver: Mask) -> Array:
    across_mm, *pixel_mm = liver.grid.spacing_mm
    padded = np.pad(liver.array, ((0, 0), (1, 1), (1, 1)))
    within = np.array([ndimage.distance_transform_edt(p, pixel_mm) for p in padded])[:, 1:-1, 1:-1]
    within = np.where(liver.array, within - min(pixel_mm) / 2, 0)
    # A slice also takes signal from its neighbours, so liver must lie above and below it.
    reach = max(round(5 / across_mm), 1)
    beside = ndimage.minimum_filter1d(within, 2 * reach + 1, axis=0, mode="constant")
    return np.asarray(np.where(beside > 0, np.minimum(within, 2 * beside + _INNER_MM), 0))


def _spread(sizes: Array) -> float:
    """The standard deviation of normal noise, from the sizes of its values."""
    return 1.48 * float(np.median(sizes))


def _trend(values: Array, inner: Array) -> Array:
    """A cubic through the liver that ignores what stands out, however large."""
    points = np.argwhere(inner)
    points = points[:: max(len(points) // 6000, 1)]
    axes = [np.linspace(-1, 1, n)[:, None] ** np.arange(4) for n in inner.shape]
    powers = np.array([p for p in itertools.product(range(4), repeat=3) if sum(p) <= 3])
    terms = np.prod([axes[n][points[:, n]][:, powers[:, n]] for n in range(3)], axis=0)
    seen = values[tuple(points.T)]
    miss, weights = seen - np.median(seen), np.zeros((4, 4, 4))
    for _ in range(5):
        kept = np.abs(miss) <= 2.5 * _spread(np.abs(miss)) + 1e-6
        # A slight pull to the median keeps the cubic from running away where nothing was kept.
        normal = terms[kept].T @ terms[kept] + 1e-4 * kept.sum() * np.eye(len(powers))
        fitted = np.linalg.solve(normal, terms[kept].T @ (seen[kept] - np.median(seen)))
        miss, weights[tuple(powers.T)] = seen - np.median(seen) - terms @ fitted, fitted
    return np.asarray(
        np.median(seen) + np.einsum("abc,za,yb,xc->zyx", weights, *axes, optimize=True)
    )


def _vesselness(unusual: Array, inner: Array, pixel_mm: Array, least: float) -> Array:
    """Frangi's multiscale filter, scaled so that 1 is a vessel.

    It works in each slice, as slices are thicker than most vessels. A vessel that crosses one is a
    blob there, so blobs are kept. Blood may be darker or brighter than liver, so both count.
    """
    best = np.zeros(unusual.shape, np.float32)
    for scale_mm in _VESSEL_SCALES_MM:
        sigma = np.maximum(scale_mm / pixel_mm, 0.8)
        yy, xx, xy = (
            ndimage.gaussian_filter(unusual, sigma, order, axes=(1, 2)) * np.prod(sigma**order)
            for order in ((2, 0), (0, 2), (1, 1))
        )
        mean, half_gap = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
        strong, weak = np.abs(mean) + half_gap, np.abs(mean) - half_gap
        structure = np.hypot(strong, weak)
        # The flank of a vessel curves the other way, and is told from a vessel by its value.
        is_core = mean * ndimage.gaussian_filter(unusual, sigma, axes=(1, 2)) < 0
        c = max(3.2 * float(np.median(structure[inner])), 0.3 * least)
        blobness = np.exp(-((weak / (strong + 1e-9)) ** 2) / (2 * 2.0**2))
        response = blobness * (1 - np.exp(-((structure / c) ** 2) / 2)) * is_core
        np.maximum(best, response / np.float32(1 - np.exp(-0.5)), out=best)
    return best
