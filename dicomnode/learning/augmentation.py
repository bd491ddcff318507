"""Random changes that stand for other patients, scanners and protocols."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from dicomnode.sdk.grid import Array, Grid, Triple


def smooth_noise(
    rng: Generator, shape: Sequence[int], cell_voxels: Sequence[float] | Array
) -> Array:
    """A field of about unit spread that varies over cells of the given size."""
    cells = [int(n / cell) + 2 for n, cell in zip(shape, cell_voxels, strict=True)]
    knots = torch.from_numpy(rng.standard_normal((1, 1, *cells), dtype=np.float32))
    field = functional.interpolate(knots, tuple(shape), mode="trilinear", align_corners=True)
    return np.asarray(field[0, 0].numpy() * 1.7)


class Warp:
    """Cuts the same turned, scaled and bent patch out of any array of one shape."""

    def __init__(
        self,
        rng: Generator,
        source_shape: Sequence[int],
        spacing_mm: Triple,
        centre: Array,
        patch: Sequence[int],
        *,
        degrees: Triple = (18.0, 8.0, 8.0),
        zoom: float = 0.14,
        bend_mm: float = 5.0,
    ) -> None:
        spacing = np.array(spacing_mm)
        turn = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * degrees, degrees=True).as_matrix()
        scale = np.exp(rng.uniform(-zoom, zoom) + rng.uniform(-zoom, zoom, 3) / 2)
        knots = [max(2, round(n * step / 60) + 1) for n, step in zip(patch, spacing, strict=True)]
        axes = [np.linspace(-1, 1, k) * (n - 1) / 2 for k, n in zip(knots, patch, strict=True)]
        at_mm = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1) * spacing * scale @ turn
        at_mm += rng.normal(0, bend_mm * rng.random(), at_mm.shape)
        at = (2 * (centre + at_mm / spacing) + 1) / np.array(source_shape) - 1
        sparse = torch.from_numpy(at[..., ::-1].astype(np.float32)).permute(3, 0, 1, 2)[None]
        dense = functional.interpolate(sparse, tuple(patch), mode="trilinear", align_corners=True)
        self._at = dense.permute(0, 2, 3, 4, 1)
        reach = np.abs(dense[0].numpy())
        self.inside: Array = (reach[0] <= 1) & (reach[1] <= 1) & (reach[2] <= 1)
        """Which voxels of the patch lie within the source."""

    def __call__(self, array: Array, *, nearest: bool = False) -> Array:
        """The patch of a float32 array, or of a stack of them. Beyond it, its edge is repeated."""
        patch = functional.grid_sample(
            torch.from_numpy(array).reshape(1, -1, *array.shape[-3:]),
            self._at,
            mode="nearest" if nearest else "bilinear",
            padding_mode="border",
            align_corners=False,
        )
        return np.asarray(patch.numpy()).reshape(*array.shape[:-3], *patch.shape[2:])


def random_turn(rng: Generator, spin_deg: float, tilt_deg: float, zoom: float) -> Array:
    """A matrix that spins about the slice axis, tilts and stretches (slice, row, column) steps."""
    angles = rng.uniform(-1, 1, 3) * (spin_deg, tilt_deg, tilt_deg)
    scale = np.exp(rng.uniform(-zoom, zoom) + rng.uniform(-zoom, zoom, 3) / 2)
    return np.asarray(scale[:, None] * Rotation.from_euler("xyz", angles, True).as_matrix())


def turned_grid(centre_lps: Array, shape: Sequence[int], spacing_mm: Triple, turn: Array) -> Grid:
    """An upright grid around a point, after a `random_turn`."""
    steps = (np.diag(spacing_mm) @ turn)[:, ::-1]
    return Grid.regular(tuple(shape), centre_lps - (np.array(shape) - 1) / 2 @ steps, steps)


def slice_profiles(count: int, thickness: float, centres: Array) -> Array:
    """How much each of `count` thin planes adds to each thick slice. All is counted in planes."""
    apart = np.abs(np.arange(count) - centres[:, None])
    weights = np.clip((thickness + 1) / 2 - apart, 0, 1) + 1e-6 / (1 + apart**4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def through_slices(rng: Generator, image: Array, axis: int, thickness: float, step: float) -> Array:
    """An image cut into thick slices, and interpolated back. Sizes are counted in voxels."""
    count = image.shape[axis]
    centres = np.arange(-rng.uniform(0, step), count + step, step)
    back = np.clip(1 - np.abs(np.arange(count)[:, None] - centres) / step, 0, 1)
    matrix = (back @ slice_profiles(count, thickness, centres)).astype(np.float32)
    return np.moveaxis(np.tensordot(matrix, image, (1, axis)), 0, axis)


def shorter_scan(rng: Generator, inside: Array) -> Array:
    """The same view with slices lost from one end, or both."""
    kept, count = inside.copy(), len(inside)
    if rng.random() < 0.65:
        kept[: rng.integers(int(count * 0.6))] = False
    if rng.random() < 0.5:
        kept[count - rng.integers(int(count * 0.35)) :] = False
    return kept


def tone_curve(rng: Generator, image: Array, window: tuple[float, float], strength: float) -> Array:
    """Another tube voltage or contrast dose. The window's ends, where data is clipped, stay put."""
    knots = np.linspace(*window, 5)
    moves = rng.normal(0, strength) + rng.normal(0, strength / 2, 3)
    moved = np.sort(np.clip(knots + np.r_[0, moves * (0.5, 1, 1), 0], *window))
    return np.asarray(np.interp(image, knots, moved), np.float32)


def other_scanner(
    rng: Generator, image: Array, spacing_mm: Triple, floor: float, noise: float
) -> Array:
    """Thicker slices, a softer or sharper kernel, and noise of up to the given spread."""
    if rng.random() < 0.3:
        sigma = rng.uniform(1.0, 3.0) / spacing_mm[0]
        image = ndimage.gaussian_filter1d(image, sigma, axis=0, truncate=2.5)
    if rng.random() < 0.4:
        soft = ndimage.gaussian_filter(image, (0, 0.8, 0.8), truncate=2.5)
        image = image + np.float32(rng.uniform(-0.8, 1.0)) * (image - soft)
    if rng.random() < 0.7:
        grain = rng.standard_normal(image.shape, dtype=np.float32)
        if rng.random() < 0.5:
            grain = 2 * ndimage.gaussian_filter(grain, (0, 0.6, 0.6), truncate=2.0)
        # Fat and air lie far below the floor of clipped data, so their noise never shows.
        image = image + grain * np.float32(noise * rng.random()) * np.clip(
            (image - floor) / 20, 0, 1
        )
    return image
