"""The arteries of one leg, coarse to fine (the paper's section 2.1)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from dicomnode.learning.inference import scaled
from dicomnode.sdk import Array, Grid, Model, Volume
from pipelines.anatomy.centrelines import Voxels
from pipelines.anatomy.planar import values_at
from pipelines.perforators import network as network  # registers the architectures

COARSE_MM = 1.25
FINE_MM = (0.45, 0.8)
"""The fine pass keeps the scan's own spacing along each axis, within these bounds."""
COARSE_TILE, FINE_TILE = 40, 32
_COARSE_MARGIN, _FINE_MARGIN = 2, 4
_TILES_AT_ONCE = 64
_LEAST_COURSE, _FOLLOWED = 0.15, 0.6
_MOST_DOUBT = -5.0
_FACES = np.r_[np.eye(3, dtype=int), -np.eye(3, dtype=int)]


@dataclass(frozen=True)
class Models:
    """The three stages."""

    coarse: Model
    fine: Model
    fusion: Model


def grid_within(bounds_lps: Array, scan: Grid, side: int) -> Grid:
    """The fine pass's grid. It runs from lateral to medial, so that both legs look alike."""
    if scan.is_box and np.allclose(np.abs(scan.cosines), (1, 0, 0, 0, 1, 0), atol=1e-4):
        spacing = np.clip(scan.spacing_mm, *FINE_MM)
        bounds_lps = scan.crop(scan.box_around(bounds_lps)).bounds_lps
    else:
        spacing = np.full(3, np.clip(min(scan.spacing_mm[1:]), *FINE_MM))
    return _from_lateral(Grid.axial(bounds_lps, (spacing[0], spacing[1], spacing[2])), side)


def _from_lateral(grid: Grid, side: int) -> Grid:
    if side < 0:
        return grid
    corner = grid.to_lps((0, 0, grid.shape[2] - 1))
    return Grid.regular(grid.shape, corner, grid.steps_lps * np.array([[1], [1], [-1]]))


def coarse_pass(ct: Volume, fine: Grid, model: Model, region: Volume) -> Volume:
    """The logit of an artery's course, wherever `region` is below zero."""
    side = -int(np.sign(fine.steps_lps[2, 0]))
    grid = _from_lateral(Grid.axial(fine.bounds_lps, (COARSE_MM,) * 3), side)
    core = COARSE_TILE - 2 * _COARSE_MARGIN
    counts = -(-np.array(grid.shape) // core)
    sparse = Grid.regular(tuple(counts * core // 4), grid.origin_lps, grid.steps_lps * 4)
    wanted = values_at(region, sparse.centres_lps()) < 4
    corners = np.unique(np.argwhere(wanted) * 4 // core, axis=0) * core
    image = scaled(ct.on(grid, window=model.window).array, model.window)
    image = np.pad(image, (_COARSE_MARGIN, COARSE_TILE), mode="edge")
    tiles = sliding_window_view(image, (COARSE_TILE,) * 3)
    logits = np.full(counts * core, -12, np.float32)
    inner = (slice(_COARSE_MARGIN, -_COARSE_MARGIN),) * 3
    for corner, found in zip(corners, model.each([[tiles[*c]] for c in corners]), strict=True):
        logits[*(slice(n, n + core) for n in corner)] = found[0][inner]
    return Volume(logits[*map(slice, grid.shape)], grid)


def fine_tiles(
    ct: Volume, grid: Grid, coarse: Volume, corners: Array, model: Model
) -> Iterator[tuple[Array, Array]]:
    """Some tiles at a time: their corners, and the logits that are to be fused in their cores."""
    inner, core = (slice(_FINE_MARGIN, -_FINE_MARGIN),) * 3, FINE_TILE - 2 * _FINE_MARGIN
    for first in range(0, len(corners), _TILES_AT_ONCE):
        some = corners[first : first + _TILES_AT_ONCE]
        tiles = [_cube(grid, corner - _FINE_MARGIN, FINE_TILE) for corner in some]
        images = [[scaled(ct.on(tile).array, model.window)] for tile in tiles]
        # Only the coarse pass's doubt counts: it is too blurred to say where a wall lies.
        doubts = [coarse.on(_cube(grid, corner, core)).array for corner in some]
        doubt = special.log_expit(doubts).clip(_MOST_DOUBT)
        yield some, np.concatenate([model.each(images)[:, :, *inner], doubt[:, None]], 1)


def _cube(grid: Grid, corner: Array, side: int) -> Grid:
    return Grid.regular((side,) * 3, grid.origin_lps + corner @ grid.steps_lps, grid.steps_lps)


def tiles_near(coarse: Volume, grid: Grid, threshold: float, region: Volume) -> Array:
    """The corners of the fine tiles that hold any of what the coarse pass proposes."""
    points = coarse.grid.to_lps(np.argwhere(coarse.array > special.logit(threshold)))
    return _corners(
        np.round(grid.to_index(points[values_at(region, points) < 0])).astype(int), grid
    )


def arteries_in(ct: Volume, grid: Grid, region: Volume, models: Models) -> Voxels:
    """The voxels of `grid` that may be artery, wherever `region` is below zero.

    The fine pass starts where the coarse one proposes, and follows each artery that runs on.
    """
    coarse = coarse_pass(ct, grid, models.coarse, region)
    corners = tiles_near(coarse, grid, models.coarse.threshold, region)
    indices, chances = [np.empty((0, 3), int)], [np.empty((0, 2), np.float32)]
    done: set[tuple[int, ...]] = set()
    while len(corners):
        done |= set(map(tuple, corners.tolist()))
        onward: set[tuple[int, ...]] = set()
        for some, logits in fine_tiles(ct, grid, coarse, corners, models.fine):
            fused = np.moveaxis(models.fusion.each(logits), 1, -1)
            tile, *within = np.nonzero(fused[..., 1] > special.logit(_LEAST_COURSE))
            at = some[tile] + np.transpose(within)
            kept = (at < grid.shape).all(axis=1) & (values_at(region, grid.to_lps(at)) < 0)
            indices.append(at[kept])
            chances.append(special.expit(fused[tile, *within])[kept])
            beside = indices[-1][chances[-1][:, 1] > _FOLLOWED, None] + _FACES
            onward |= set(map(tuple, _corners(beside.reshape(-1, 3), grid).tolist()))
        corners = np.array(sorted(onward - done))
    lumen, course = np.concatenate(chances).T
    return Voxels(grid, np.concatenate(indices), lumen, course)


def _corners(indices: Array, grid: Grid) -> Array:
    """Of the fine tiles whose cores hold some voxels."""
    core = FINE_TILE - 2 * _FINE_MARGIN
    held = np.zeros(-(-np.array(grid.shape) // core), bool)
    held[*(indices.clip(0, np.array(grid.shape) - 1) // core).T] = True
    return np.asarray(np.argwhere(held) * core)
