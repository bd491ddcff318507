"""Water, fat and R2* from echoes: six fat peaks and one T2* decay, by least squares."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np

from dicomnode.sdk import Array
from pipelines.liver_pdff.field_map import field_map
from pipelines.liver_pdff.physics import LIVER_FAT, turned

_MOST_R2STAR_PER_MS, _STEPS = 1.5, 12
_PHASE_SAMPLES = 30_000
_LEAST_BEAT = 0.5  # below it, the fat fraction is more than twice as noisy as an echo


@dataclass(frozen=True)
class Fit:
    """One value for each voxel. All are 0 where there is no signal."""

    water: Array
    fat: Array
    r2star_per_s: Array
    misfit: Array
    """The residual, as a share of the signal."""

    @property
    def percent(self) -> Array:
        """The fat fraction. Noise may take it below 0, which keeps means unbiased."""
        total = self.water + self.fat
        share = np.divide(self.fat, total, out=np.zeros_like(total), where=total > 0)
        return np.asarray(100 * np.clip(share, -0.5, 1.5))


def fit_magnitudes(signal: Array, times_ms: Array, field_t: float) -> Fit:
    """`signal` is (slice, row, column, echo). Magnitudes can't tell 90 % from 10 %: water wins."""
    where = _has_signal(signal)
    fat = LIVER_FAT.signal(times_ms, field_t)
    voxels = signal[where]
    return _spread(_solve(voxels, times_ms, fat, _lean_start(voxels), False), where)


def fit_complex(signal: Array, times_ms: Array, field_t: float, spacing_mm: Array) -> Fit:
    """For evenly spaced complex echoes, whichever way round the scanner counts phase."""
    where, fat = _has_signal(signal), LIVER_FAT.signal(times_ms, field_t)
    with ThreadPoolExecutor(2) as pool:
        either = [fat, fat.conj()]
        maps = list(pool.map(lambda f: field_map(signal, times_ms / 1000, f, spacing_mm), either))
    way = int(np.argmin([cost for _, cost in maps]))
    fat, voxels, offsets_hz = either[way], signal[where], maps[way][0][where]
    places = np.c_[np.ones(len(voxels)), np.argwhere(where) / where.shape - 0.5]
    some = slice(None, None, max(len(voxels) // _PHASE_SAMPLES, 1))
    start = _linear_start(voxels[some], times_ms, fat, offsets_hz[some])
    first = _solve(voxels[some], times_ms, fat, start, True)
    errors = _phase_errors(voxels[some], times_ms, fat, first, places[some])
    voxels = voxels * turned(places @ -errors)
    start = _linear_start(voxels, times_ms, fat, offsets_hz)
    return _spread(_solve(voxels, times_ms, fat, start, True), where)


def magnitudes_resolve_fat(times_ms: Array, fat: Array) -> bool:
    """Whether the beat of fat against water differs enough from a decay at these echo times."""
    decay = np.stack([np.ones(len(fat)), times_ms], axis=1)
    return bool(np.linalg.norm(fat.real - decay @ np.linalg.pinv(decay) @ fat.real) > _LEAST_BEAT)


def _has_signal(signal: Array) -> Array:
    brightest = np.abs(signal).max(axis=-1)
    return np.asarray(brightest > 0.05 * np.percentile(brightest[:, ::3, ::3], 95))


def _spread(found: Array, where: Array) -> Fit:
    maps = np.zeros((4, *where.shape), np.float32)
    maps[:, where] = found[:, (0, 1, 2, 5)].T
    return Fit(maps[0], maps[1], 1000 * maps[2], maps[3])


def _lean_start(magnitudes: Array) -> Array:
    """Rows of water, fat, R2* and offset (both per ms), phase and misfit."""
    start = np.zeros((len(magnitudes), 6), np.float32)
    start[:, :2], start[:, 2] = np.outer(magnitudes.max(axis=1), (1.0, 0.1)), 0.05
    return start


def _linear_start(voxels: Array, times_ms: Array, fat: Array, offsets_hz: Array) -> Array:
    start = np.zeros((len(voxels), 6), np.float32)
    start[:, 2], start[:, 3] = 0.05, 2 * np.pi * offsets_hz / 1000
    model = np.stack([np.ones(len(fat)), fat], axis=1) * np.exp(-0.05 * times_ms)[:, None]
    level = voxels * turned(np.outer(start[:, 3], -times_ms.astype(np.float32)))
    parts = level @ np.linalg.pinv(model).T.astype(np.complex64)
    start[:, :2], start[:, 4] = np.abs(parts), np.angle((parts * np.abs(parts)).sum(axis=1))
    return start


def _phase_errors(voxels: Array, times_ms: Array, fat: Array, first: Array, places: Array) -> Array:
    """Each echo's phase error from eddy currents, as a plane through space.

    It is measured where there is little fat, against a fit of the magnitudes, which it can't touch.
    """
    lean = (first[:, 1] < 0.4 * first[:, 0]) & (first[:, 0] > np.percentile(first[:, 0], 50))
    if lean.sum() < 100 or not magnitudes_resolve_fat(times_ms, fat):
        return np.zeros((places.shape[1], len(fat)))
    found = _solve(np.abs(voxels[lean]), times_ms, fat, first[lean], False)
    phase = first[lean, 4:5] + first[lean, 3:4] * times_ms
    left = np.angle(
        voxels[lean] * np.conj((found[:, :1] + found[:, 1:2] * fat) * np.exp(1j * phase))
    )
    line = np.stack([np.ones(len(fat)), times_ms], axis=1)  # which the fit's own terms take up
    left -= left @ line @ np.linalg.pinv(line)
    weights, planes = np.ones((len(left), 1)), np.zeros((places.shape[1], len(fat)))
    for _ in range(5):
        planes = np.linalg.lstsq(places[lean] * weights, left * weights, rcond=1e-3)[0]
        off = np.linalg.norm(left - places[lean] @ planes, axis=1, keepdims=True)
        weights = 1 / np.sqrt(1 + (off / (2 * np.median(off) + 1e-9)) ** 2)
    return planes


def _solve(voxels: Array, times_ms: Array, fat: Array, start: Array, with_phase: bool) -> Array:
    found, voxels = start.copy(), voxels.astype(np.complex64, copy=False)

    def part(at: int) -> None:
        rows = slice(at, at + 20_000)
        _descend(voxels[rows], times_ms.astype(float), fat, found[rows], with_phase)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(part, range(0, len(voxels), 20_000)))
    return found


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _descend(voxels: Array, times: Array, fat: Array, found: Array, with_phase: bool) -> None:
    """Gauss-Newton steps on each row of `found`, halved while they make things worse."""
    size = 5 if with_phase else 3
    at, step, slopes = np.empty(5), np.zeros(5), np.empty(5, np.complex128)
    system = np.empty((5, 6))
    for voxel in range(len(voxels)):
        scale = max(abs(found[voxel, 0]) + abs(found[voxel, 1]), 1e-20)
        at[:] = found[voxel, :5]
        at[:2] /= scale
        least, energy = np.inf, 1.0
        for _ in range(_STEPS):
            system[:] = 0
            cost = energy = 0.0
            for echo, time in enumerate(times):
                mix, seen = at[0] + at[1] * fat[echo], voxels[voxel, echo] / scale
                turn = complex(np.exp(-at[2] * time))
                if with_phase:
                    turn *= np.exp(1j * (at[4] + at[3] * time))
                else:  # the model is turned on to the real axis, and only that part counts
                    turn *= np.conj(mix) / max(np.sqrt(mix.real**2 + mix.imag**2), 1e-9)
                model = mix * turn
                miss = seen - model
                slopes[0], slopes[1], slopes[2] = turn, fat[echo] * turn, -time * model
                slopes[3], slopes[4] = 1j * time * model, 1j * model
                cost += miss.real**2 + miss.imag**2
                energy += seen.real**2 + seen.imag**2
                for a in range(size):
                    real, imaginary = slopes[a].real, slopes[a].imag * with_phase
                    system[a, 5] += real * miss.real + imaginary * miss.imag
                    for b in range(size):
                        system[a, b] += real * slopes[b].real + imaginary * slopes[b].imag
            if cost >= least:
                step /= 2
                at -= step
                continue
            least = cost
            found[voxel, :5] = at
            _solve_in_place(system, size, step)
            step[2] = min(max(at[2] + step[2], -0.05), _MOST_R2STAR_PER_MS) - at[2]
            if max(abs(step[0]), abs(step[1]), abs(step[2])) < 3e-4:
                break
            at += step
        found[voxel, :2] *= scale
        found[voxel, 5] = np.sqrt(least / max(energy, 1e-12))


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _solve_in_place(system: Array, size: int, answer: Array) -> None:
    """Gaussian elimination, which costs a tenth of a call to LAPACK at this size."""
    for a in range(size):
        system[a, a] += 1e-5
        for b in range(a + 1, size):
            ratio = system[b, a] / system[a, a]
            for c in range(a, 6):
                system[b, c] -= ratio * system[a, c]
    for a in range(size - 1, -1, -1):
        rest = system[a, 5]
        for b in range(a + 1, size):
            rest -= system[a, b] * answer[b]
        answer[a] = rest / system[a, a]
