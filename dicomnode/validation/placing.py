"""Lays a label's voxels on its image's, whatever the order in which either is stored."""

import itertools

import numpy as np

from dicomnode.errors import Refusal
from dicomnode.results.files import label_grid
from dicomnode.sdk import Array, Grid, Mask, Volume

_SLACK_VOXELS = 0.3


def lattice(own: Grid, grid: Grid) -> tuple[Array, Array] | None:
    """If `own`'s voxels are `grid`'s: the index of its first, and the move along each axis."""
    corners = np.array(list(itertools.product(*[(0, n - 1) for n in own.shape])))
    probes = np.r_[corners, [(n, 0, 0) for n in range(own.shape[0])]]
    at = grid.to_index(own.to_lps(probes))
    first = np.rint(at[0]).astype(int)
    # Corners 4, 2 and 1 end the three axes.
    moves = np.rint((at[[4, 2, 1]] - at[0]) / np.maximum(corners[-1], 1)[:, None]).astype(int)
    used = np.abs(moves[corners[-1] > 0])
    is_turn = (used.sum(axis=1) == 1).all() and used.sum(axis=0).max() <= 1
    is_on = np.abs(first + probes @ moves - at).max() <= _SLACK_VOXELS
    return (first, moves) if is_turn and is_on else None


def in_order_of(label: Volume, grid: Grid, name: str) -> Volume:
    """A label on its image's grid, or on the one that `run` writes for a tilted image."""
    for target in (grid, label_grid(grid)):
        if found := lattice(label.grid, target):
            first, moves = found
            array = _turned(label.array, moves)
            lowest = first + np.minimum((np.array(label.grid.shape) - 1) @ moves, 0)
            if array.shape == target.shape and not lowest.any():
                return Volume(array, target)
    raise Refusal(
        f"{name} is on another grid than the image: it has {described(label.grid)}, and the image "
        f"{described(grid)}. Save it on the image's grid."
    )


def mask_on(voxels: Array, own: Grid, grid: Grid) -> Mask:
    """The true voxels of what `in_order_of` gave, on the image's grid."""
    mask = Mask.from_array(voxels, own)
    if own is grid or not mask:
        return mask if mask else Mask.empty(grid)
    box = grid.box_around(mask.bounds_lps(grid.coarsest_mm))
    return Mask.from_array(mask.share_on(grid.crop(box), outside=0) > 0.5, grid, box)


def upright(volume: Volume) -> Array:
    """The values in the one order that is nearest to the patient's axes."""
    from scipy.optimize import linear_sum_assignment

    steps = volume.grid.steps_lps / np.linalg.norm(volume.grid.steps_lps, axis=1, keepdims=True)
    nearest = np.eye(3, dtype=int)[linear_sum_assignment(np.abs(steps), maximize=True)[1]]
    return _turned(volume.array, (nearest * np.sign(steps))[:, ::-1])


def described(grid: Grid) -> str:
    """A grid, for a message."""
    size, spacing = (" x ".join(f"{n:.4g}" for n in v[::-1]) for v in (grid.shape, grid.spacing_mm))
    corner = ", ".join(f"{x:z.1f}" for x in grid.bounds_lps[0])
    return f"{size} voxels of {spacing} mm from ({corner})"


def _turned(array: Array, moves: Array) -> Array:
    backwards = tuple(np.flatnonzero(moves.sum(axis=1) < 0).tolist())
    return np.flip(array, backwards).transpose(np.abs(moves).argmax(axis=0))
