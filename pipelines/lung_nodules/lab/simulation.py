"""Whole scans for scoring: real nodules pasted into real chests, as CT or as simulated MR."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.errors import UsageError
from dicomnode.learning.augmentation import random_turn, slice_profiles
from dicomnode.sdk import Array, Grid, Mask, Volume, long_axis_of
from pipelines.anatomy.lab import chest_mr
from pipelines.anatomy.lab.scenes import Host, Scene
from pipelines.anatomy.lab.stamps import Stamp

_WIDER, _MUSCLE_SNR = 0.2, (4, 30)
_PLANE_MM, _SLICE_MM, _GAP_MM = 2.0, 5.0, 1.0
_APART_MM, _TRIES = 12.0, 50_000


@dataclass(frozen=True)
class Pasted:
    """A scan, and the truth on its grid."""

    scan: Volume
    nodules: list[Mask]
    sizes_mm: list[float]
    own: Mask
    """What the radiologists marked in the chest itself."""


@dataclass(frozen=True)
class Paste:
    """A nodule, the blank that goes with it, and how much both are enlarged."""

    nodule: Stamp
    blank: Stamp
    zoom: float = 1.0


def pasted_ct(rng: Generator, host: Host, pastes: Sequence[Paste]) -> Pasted:
    """On the chest's own grid."""
    grid = host.ct.grid
    scene = host.scene(grid, grid.spacing_mm, None)
    nodules = _paste_all(rng, host, scene, grid, pastes)
    sizes = [paste.nodule.diameter_mm * paste.zoom for paste in pastes]
    return Pasted(Volume(scene.image, grid, {"Modality": "CT"}), nodules, sizes, host.marked)


def with_noise_and_sharp_kernel(rng: Generator, ct: Volume) -> Volume:
    """Edges are lifted as by a lung kernel, and 60 HU of noise is added to every pixel."""
    sigma = (0, *(1.0 / step for step in ct.grid.spacing_mm[1:]))
    sharp = ct.array + 1.5 * (ct.array - ndimage.gaussian_filter(ct.array, sigma))
    return replace(ct, array=sharp + 60 * rng.standard_normal(sharp.shape, dtype=np.float32))


def pasted_mr(
    rng: Generator, host: Host, weighting: chest_mr.Weighting, pastes: Sequence[Paste]
) -> Pasted:
    """Axial 5 mm slices with a 1 mm gap. Contrast and motion range wider than in training."""
    pixel_mm = rng.uniform(1.2, 1.9)
    thin = Grid.axial(host.grid.bounds_lps, (_PLANE_MM, pixel_mm, pixel_mm))
    contrast = chest_mr.draw_contrast(rng, weighting, _WIDER)
    scene = host.scene(thin, thin.spacing_mm, contrast)
    nodules = _paste_all(rng, host, scene, thin, pastes)
    step = (_SLICE_MM + _GAP_MM) / _PLANE_MM
    centres = np.arange(1, thin.shape[0] - 1, step)
    profiles = slice_profiles(thin.shape[0], _SLICE_MM / _PLANE_MM, centres)
    signal = np.tensordot(profiles, chest_mr.moved(rng, scene.image, thin.spacing_mm, _WIDER), 1)
    muscle_snr = np.exp(rng.uniform(*np.log(_MUSCLE_SNR)))
    image = chest_mr.with_noise(rng, signal, contrast.signals[0] / muscle_snr)
    steps = thin.steps_lps * np.array([[step], [1], [1]])
    grid = Grid.regular(image.shape, thin.to_lps([centres[0], 0, 0]), steps)
    shares = [mask.share_on(grid, outside=0) for mask in (*nodules, host.marked)]
    # A flat nodule may fill half of no voxel.
    *truth, own = (Mask.from_array(one > min(0.45, 0.6 * one.max()), grid) for one in shares)
    sizes = [long_axis_of(mask).value for mask in nodules]
    return Pasted(Volume(image * 1000, grid, {"Modality": "MR"}), truth, sizes, own)


def _paste_all(
    rng: Generator, host: Host, scene: Scene, grid: Grid, pastes: Sequence[Paste]
) -> list[Mask]:
    """Half lie anywhere, a quarter at the pleura and a quarter at a vessel, clear of each other."""
    taken = [(np.array(m.centroid_lps), long_axis_of(m).value) for m in host.marked.components()]
    masks = []
    for stamp, zoom in [(stamp, p.zoom) for p in pastes for stamp in (p.nodule, p.blank)]:
        size_mm = stamp.diameter_mm * zoom
        centre = _free_place(rng, host, size_mm, taken)
        taken.append((centre, size_mm))
        turn = random_turn(rng, 180, 0, 0) * rng.choice([-1, 1], (3, 1)) / zoom
        masks.append(replace(scene.paste(stamp, grid.to_index(centre), turn), grid=grid))
    return masks[::2]


def _free_place(
    rng: Generator, host: Host, size_mm: float, taken: Sequence[tuple[Array, float]]
) -> Array:
    """Most of the nodule lies in aerated lung: within a large vessel, no reader would see it."""
    where = str(rng.choice(["anywhere", "anywhere", "pleura", "vessel"]))
    ball = rng.standard_normal((200, 3))
    ball *= size_mm / 2 * rng.random((200, 1)) ** (1 / 3) / np.linalg.norm(ball, axis=1)[:, None]
    for _ in range(_TRIES):
        centre = host.somewhere(rng, **{"anywhere" if where == "pleura" else where: 1.0})
        centre += (where == "vessel") * ball[rng.integers(len(ball))]
        hu = ndimage.map_coordinates(host.hu, host.grid.to_index(centre + ball).T, order=1)
        if np.mean(hu < -600) < 2 / 3:
            continue
        depth_mm = host.depth_mm[tuple(np.round(host.grid.to_index(centre)).astype(int))]
        deep_enough = depth_mm > 0.35 * size_mm and (
            where != "pleura" or depth_mm < size_mm / 2 + 2
        )
        if deep_enough and all(
            np.linalg.norm(centre - other) > (size_mm + mm) / 2 + _APART_MM for other, mm in taken
        ):
            return centre
        where = "anywhere" if rng.random() < 0.001 else where
    raise UsageError(f"{host.name} has no room for a nodule of {size_mm:.0f} mm in its lungs.")
