"""The field offset in each voxel, which decides what is water and what is fat.

Each block of pixels has a cost for each of some offsets: what a fit of water and fat leaves
unexplained. Tree-reweighted message passing then finds the smooth map of least cost.
"""

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from dicomnode.sdk import Array
from pipelines.anatomy import planar

_OFFSETS, _BLOCK_MM, _ROUNDS = 40, 7.0, 4
_PRIOR = 0.02
_TRIED_R2STAR_PER_S = (30.0, 70.0, 120.0, 180.0, 270.0)
_STIFFNESS = 0.004  # the cost of one step in offset between neighbours, as a share of their signal


def field_map(signal: Array, times_s: Array, fat: Array, spacing_mm: Array) -> tuple[Array, float]:
    """Offsets in Hz, and their cost. `signal` is (slice, row, column, echo), evenly spaced."""
    side = max(round(_BLOCK_MM / spacing_mm[1:].max()), 1)
    depth, rows, columns, count = signal.shape
    padded = np.pad(signal, ((0, 0), (0, -rows % side), (0, -columns % side), (0, 0)))
    shape = (depth, padded.shape[1] // side, padded.shape[2] // side)
    blocks = padded.reshape(depth, shape[1], side, shape[2], side, count).swapaxes(2, 3)
    blocks = blocks.reshape(-1, side * side, count)
    products = (blocks.conj().swapaxes(1, 2) @ blocks).reshape(len(blocks), -1)
    energy = products[:, :: count + 1].real.sum(axis=1)
    offsets_hz = (np.arange(_OFFSETS) / _OFFSETS - 0.5) / np.diff(times_s).mean()
    explained = np.zeros((len(blocks), _OFFSETS), np.float32)
    for rate in _TRIED_R2STAR_PER_S:
        models = _models(offsets_hz, rate, times_s, fat)
        projections = (models @ np.linalg.pinv(models)).reshape(_OFFSETS, -1).astype(np.complex64)
        np.maximum(explained, (products @ projections.T).real, out=explained)
    # Bright fat beside a coil must not outvote the liver, so a block's weight levels off.
    weight = (energy / (energy + 0.1 * np.percentile(energy, 90) + 1e-12)).astype(np.float32)
    costs = 1 - explained / (energy[:, None] + 1e-12)
    # Three echoes fit a swapped body nearly as well, so anatomy has a small say.
    lean = _lean_prior(weight.reshape(shape), side * spacing_mm[1:]).reshape(-1, 1)
    costs += lean * _fat_share(products, _models(offsets_hz, _TRIED_R2STAR_PER_S[1], times_s, fat))
    costs *= weight[:, None]
    closeness = np.minimum(_BLOCK_MM / (spacing_mm * (1, side, side)), 1.5) * _STIFFNESS
    best, cost = _smoothest(
        costs.astype(np.float32).reshape(*shape, _OFFSETS), weight.reshape(shape), closeness
    )
    best = _from_bright_neighbours(best, energy.reshape(shape))
    return offsets_hz[best].repeat(side, 1).repeat(side, 2)[:, :rows, :columns], cost


def _models(offsets_hz: Array, r2star_per_s: float, times_s: Array, fat: Array) -> Array:
    """The signals of pure water and pure fat, as (offset, echo, 2)."""
    turns = np.exp(np.outer(2j * np.pi * offsets_hz - r2star_per_s, times_s))
    return np.asarray(turns[..., None] * np.stack([np.ones(len(fat)), fat], axis=1))


def _fat_share(products: Array, models: Array) -> Array:
    """For each block and offset, the share of the fitted power that is fat."""
    water, fat = (
        (
            products
            @ np.einsum("ka,kb->abk", row.conj(), row).reshape(-1, len(row)).astype(np.complex64)
        ).real
        for row in np.moveaxis(np.linalg.pinv(models), 1, 0)
    )
    return np.asarray(fat / (water + fat + 1e-12))


def _lean_prior(weight: Array, block_mm: Array) -> Array:
    """What it costs to call a block fat: less under the skin, and more deep in the body."""
    bodies = (planar.filled(plane > 0.3) for plane in weight)
    depth_mm = np.array([ndimage.distance_transform_edt(body, block_mm) for body in bodies])
    under_skin = (depth_mm > 0) & (depth_mm < 15)
    return np.asarray(_PRIOR * ((depth_mm > 35).astype(np.float32) - under_skin), np.float32)


def _from_bright_neighbours(best: Array, energy: Array) -> Array:
    """A block that is mostly lung holds only the rim of an organ, and takes that organ's offset."""
    around = [
        sliding_window_view(np.pad(a, ((0, 0), (1, 1), (1, 1)), "edge"), (3, 3), (1, 2)).reshape(
            *a.shape, 9
        )
        for a in (best, energy)
    ]
    theirs = np.take_along_axis(around[0], around[1].argmax(axis=-1)[..., None], -1)[..., 0]
    return np.where(energy < 0.25 * around[1].max(axis=-1), theirs, best)


def _smoothest(costs: Array, weight: Array, closeness: Array) -> tuple[Array, float]:
    messages = np.zeros((6, *costs.shape), np.float32)
    beliefs = costs.copy()
    for _ in range(_ROUNDS):
        for direction in (4, 5, 2, 3, 0, 1):
            axis = direction // 2
            _sweep(beliefs, messages, weight, float(closeness[axis]), direction)
    best = beliefs.argmin(axis=-1)
    cost = np.take_along_axis(costs, best[..., None], -1).sum(dtype=float)
    for axis in range(3):
        steps = np.abs((np.diff(best, axis=axis) + _OFFSETS // 2) % _OFFSETS - _OFFSETS // 2)
        links = np.minimum(np.delete(weight, 0, axis), np.delete(weight, -1, axis))
        cost += closeness[axis] * (steps * links).sum()
    return best, float(cost)


@numba.njit(nogil=True, cache=True, fastmath=True)
def _sweep(
    beliefs: Array, messages: Array, weight: Array, stiffness: float, direction: int
) -> None:
    """Pass messages along one axis. `messages[d]` is what came to a block travelling in `d`."""
    depth, rows, columns, count = beliefs.shape
    step = 1 - 2 * (direction % 2)
    dz, dy, dx = step * (direction < 2), step * (direction // 2 == 1), step * (direction > 3)
    new = np.empty(count, np.float32)
    for z in np.arange(depth)[::step]:
        for y in np.arange(rows)[::step]:
            for x in np.arange(columns)[::step]:
                to_z, to_y, to_x = z + dz, y + dy, x + dx
                if not (0 <= to_z < depth and 0 <= to_y < rows and 0 <= to_x < columns):
                    continue
                price = stiffness * min(weight[z, y, x], weight[to_z, to_y, to_x])
                if price < 0.03 * stiffness:
                    continue
                own, back = beliefs[z, y, x], messages[direction ^ 1, z, y, x]
                lowest = 0
                for k in range(count):
                    # A share only, or evidence would go round loops and be counted again.
                    new[k] = 0.5 * own[k] - back[k]
                    if new[k] < new[lowest]:
                        lowest = k
                floor = new[lowest]
                for turn in (1, -1):  # offsets wrap around
                    k, reach = lowest, floor
                    for _ in range(count - 1):
                        k += turn
                        k = 0 if k == count else count - 1 if k < 0 else k
                        reach = new[k] = min(new[k], reach + price)
                old, theirs = messages[direction, to_z, to_y, to_x], beliefs[to_z, to_y, to_x]
                for k in range(count):
                    theirs[k] += new[k] - floor - old[k]
                    old[k] = new[k] - floor
