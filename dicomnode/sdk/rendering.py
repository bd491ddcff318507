"""Masks in three dimensions: a ray caster that needs no OpenGL, and triangle meshes."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from dicomnode.sdk.findings import Colour, Mesh
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Mask, Volume

_LAYERS, _BAND_ROWS = 8, 32


@dataclass(frozen=True)
class Surface:
    """Where a smooth field passes one half, with its look."""

    field: Volume
    colour: Colour
    opacity: float


def smoothed(mask: Mask, step_mm: float) -> Volume:
    """A mask as a field from 0 to 1 without the steps of its slices, closed at the scan's ends."""
    margin = 3 * step_mm + max(mask.grid.spacing_mm)
    grid = Grid.axial(mask.bounds_lps(margin), (step_mm, step_mm, step_mm))
    return Volume(ndimage.gaussian_filter(mask.share_on(grid, outside=0), 0.7, truncate=3), grid)


def mesh_of(fields: Sequence[Volume]) -> Mesh:
    """The surfaces of fields from `smoothed`, as one mesh."""
    parts = []
    for field in fields:
        level = min(0.5, float(field.array.max()) / 2)
        vertices, faces, _, _ = marching_cubes(field.array, level)
        parts.append(field.grid.to_lps(vertices)[faces])
    return Mesh(np.concatenate(parts))


def view_of(bounds_lps: Array, turn_deg: float, size_px: int) -> Grid:
    """The pixels of `render`, as one slice."""
    turn = np.radians(turn_deg)
    ahead, right = (
        np.array([np.sin(turn), np.cos(turn), 0]),
        np.array([np.cos(turn), -np.sin(turn), 0]),
    )
    pixel_mm = float((bounds_lps[1] - bounds_lps[0]).max()) / size_px
    view = np.array([ahead, [0, 0, -pixel_mm], right * pixel_mm])
    corner = bounds_lps.mean(axis=0) - (view[1] + view[2]) * size_px / 2
    return Grid.regular((1, size_px, size_px), corner, view)


def render(surfaces: Sequence[Surface], bounds_lps: Array, turn_deg: float, size_px: int) -> Array:
    """An RGB view of translucent surfaces, from the front or turned towards the patient's right."""
    screen = view_of(bounds_lps, turn_deg, size_px)
    casts = []
    for surface in surfaces:
        grid = surface.field.grid
        to_index = np.linalg.inv(grid.steps_lps)
        corner, view = (screen.origin_lps - grid.origin_lps) @ to_index, screen.steps_lps @ to_index
        look = np.array([*surface.colour, surface.opacity], float)
        casts.append((np.ascontiguousarray(surface.field.array, np.float32), corner, view, look))

    def band(top: int) -> Array:
        shape = min(_BAND_ROWS, size_px - top), size_px, _LAYERS
        depths, colours = np.full(shape, np.inf, np.float32), np.zeros((*shape, 4), np.float32)
        for cast in casts:
            _cast(*cast, top, depths, colours)
        return _blended(depths, colours)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(band, range(0, size_px, _BAND_ROWS))))


def _blended(depths: Array, colours: Array) -> Array:
    """Each ray's layers from front to back. Most rays meet nothing, and stay black."""
    pixels, met = np.zeros((*depths.shape[:2], 3), np.uint8), np.isfinite(depths[..., 0])
    layers = np.take_along_axis(colours[met], np.argsort(depths[met])[..., None], axis=1)
    opacity = layers[..., 3:]
    reaching = np.cumprod(1 - opacity, axis=1) / np.maximum(1 - opacity, 1e-6)
    pixels[met] = (layers[..., :3] * opacity * reaching).sum(axis=1).clip(0, 255)
    return pixels


@numba.njit(nogil=True, cache=True)
def _cast(
    field: Array, corner: Array, view: Array, look: Array, top: int, depths: Array, colours: Array
) -> None:
    """Add each ray's entries into the surface to the nearest few that the ray has met."""
    speed = np.sqrt((view[0] ** 2).sum())
    stride = 0.9 / speed
    dz, dy, dx = view[0, 0], view[0, 1], view[0, 2]
    start = np.empty(3)
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            near, far = -1e9, 1e9
            for axis in range(3):
                start[axis] = corner[axis] + (top + row) * view[1, axis] + column * view[2, axis]
                step = view[0, axis] if abs(view[0, axis]) > 1e-9 else 1e-9
                a, b = (1 - start[axis]) / step, (field.shape[axis] - 2.01 - start[axis]) / step
                near, far = max(near, min(a, b)), min(far, max(a, b))
            before, depth = 0.0, near
            while depth < far:
                z, y, x = start[0] + depth * dz, start[1] + depth * dy, start[2] + depth * dx
                value = (
                    _at(field, z, y, x)
                    if field[int(z + 0.5), int(y + 0.5), int(x + 0.5)] > 0.02
                    else 0.0
                )
                if before < 0.5 <= value:
                    back = stride * (value - 0.5) / (value - before) if depth > near else 0.0
                    z, y, x = z - back * dz, y - back * dy, x - back * dx
                    gz = _at(field, z + 1, y, x) - _at(field, z - 1, y, x)
                    gy = _at(field, z, y + 1, x) - _at(field, z, y - 1, x)
                    gx = _at(field, z, y, x + 1) - _at(field, z, y, x - 1)
                    facing = abs(gz * dz + gy * dy + gx * dx) / (
                        speed * np.sqrt(gz**2 + gy**2 + gx**2) + 1e-9
                    )
                    slot = depths[row, column].argmax()
                    if depth - back < depths[row, column, slot]:
                        depths[row, column, slot] = depth - back
                        for channel in range(3):
                            colours[row, column, slot, channel] = look[channel] * (
                                0.35 + 0.65 * facing
                            )
                        # Glass looks denser where it is seen edge on.
                        colours[row, column, slot, 3] = min(look[3] * (2 - facing), 0.99)
                before, depth = value, depth + stride


@numba.njit(nogil=True, cache=True, inline="always")
def _at(field: Array, z: float, y: float, x: float) -> float:
    k, j, i = int(z), int(y), int(x)
    wz, wy, wx = z - k, y - j, x - i
    total = 0.0
    for a in range(2):
        for b in range(2):
            line = field[k + a, j + b, i] * (1 - wx) + field[k + a, j + b, i + 1] * wx
            total += line * (wz if a else 1 - wz) * (wy if b else 1 - wy)
    return total
