"""A synthetic chest without contrast: lungs with their vessels, the mediastinum and a rib cage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.interpolate import CubicSpline

from dicomnode.sdk import Array, Grid, Triple
from pipelines.anatomy.lab.shapes import Space
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of, through

WINDPIPE_MM = (0.0, -2.0)
"""LPS x and y."""
_BOUNDS_LPS = np.array([[-184.0, -130.0, -170.0], [184.0, 130.0, 160.0]])
_LUNG, _FAT, _SOFT, _MARROW, _CORTEX = -860, -100, 42, 190, 650
_AORTA = [
    (2, -42, -22, 16), (-9, -45, 6, 16), (-7, -38, 26, 16), (4, -30, 44, 15), (19, -16, 56, 14),
    (29, 5, 59, 13), (31, 24, 52, 13), (30, 36, 26, 12), (28, 36, -5, 12), (25, 31, -47, 12),
    (18, 22, -90, 11), (9, 13, -135, 11), (5, 8, -185, 11),
]  # fmt: skip
# Each row has a level, and there the half width, the front and the back.
_CAGE = [
    (-175, 134, -88, 78), (-100, 136, -92, 82), (-30, 130, -90, 85), (30, 118, -78, 82),
    (70, 98, -56, 72), (100, 68, -26, 56), (116, 36, 2, 40), (120, 1, 20, 22),
]  # fmt: skip
_SKIN = [
    (-175, 158, -112, 106), (-60, 162, -116, 112), (40, 172, -108, 116), (100, 178, -72, 108),
    (135, 160, -52, 96), (150, 100, -46, 88), (165, 66, -46, 80),
]  # fmt: skip


@dataclass(frozen=True)
class Thorax:
    """Attenuation without blur or noise, and what lies where."""

    hu: Array
    grid: Grid
    bone: Array
    aorta: Tube


def thorax(rng: Generator, spacing_mm: Triple) -> Thorax:
    """From the neck to under the diaphragm. The vertebrae, ribs and vessels differ each time."""
    space = Space(grid := Grid.axial(_BOUNDS_LPS, spacing_mm))
    hu, aorta = np.full(grid.shape, -1000, np.float32), through(np.array(_AORTA), _SOFT)
    hu[_within(space, _SKIN, 0)] = _FAT
    hu[_within(space, _SKIN, 10)] = _SOFT + 8
    hu[_within(space, _CAGE, 0)] = _FAT / 2
    lungs = _organs(space, hu, aorta)
    hu[lungs] = _LUNG
    vessels = [tube for side in (-1, 1) for tube in _vessels(rng, side)]
    hu += (_SOFT - hu) * drawn(segments_of(vessels), grid)[0] * lungs
    _paint(hu, grid, [aorta, *_airways(1.5)])
    hu += (-1000 - hu) * drawn(segments_of(_airways(0)), grid)[0]
    return Thorax(hu, grid, _skeleton(rng, space, hu), aorta)


def _paint(hu: Array, grid: Grid, tubes: Sequence[Tube]) -> Array:
    share, value = drawn(segments_of(tubes), grid)
    hu += (value - hu) * share
    return np.asarray(share > 0.5)


def _section(table: Sequence[tuple[int, ...]], z: Array) -> tuple[Array, Array, Array]:
    """The half width, the middle from front to back, and the half depth."""
    levels, *columns = np.transpose(table)
    wide, front, back = (np.interp(z, levels, one).astype(np.float32) for one in columns)
    return wide, (front + back) / 2, (back - front) / 2


def _within(space: Space, table: Sequence[tuple[int, ...]], inset_mm: float) -> Array:
    wide, middle, deep = _section(table, space.z)
    across = np.abs(space.x / (wide - inset_mm)) ** 2.4
    return np.asarray(across < 1 - np.abs((space.y - middle) / (deep - inset_mm)) ** 2.4)


def _spine_y(z: Array) -> Array:
    """The middle of the vertebral bodies, which lie farthest back in the middle of the chest."""
    return np.asarray(52 - 0.0007 * z**2 - 0.03 * z)


def _organs(space: Space, hu: Array, aorta: Tube) -> Array:
    """Paint the heart and what lies under the diaphragm. Gives the room left for the lungs."""
    x, y, z = space.x, space.y, space.z
    cage = _within(space, _CAGE, 0)
    dome = -92 - 0.008 * (np.abs(x) - 55) ** 2 - 0.006 * (y + 25) ** 2 - 7 * np.tanh(x / 40)
    hu[cage & (z < dome) & ((x < 35) | (z > dome - 5))] = _SOFT + 15
    hu[space.blob((22, -38, -58), (56, 42, 46))] = _SOFT
    middle = (np.abs(x) < 27 - 0.2 * np.maximum(-y - 45, 0)) | (np.abs(x) < 0.5 * (z - 70))
    taken = middle | space.blob((22, -38, -58), (61, 47, 51)) | (z < dome)
    wall = Tube(aorta.points_lps, aorta.radii_mm + 3, aorta.hu)
    taken |= drawn(segments_of([wall]), space.grid)[0] > 0.5
    room = (cage & ~taken).astype(np.float32)
    return np.asarray(ndimage.uniform_filter(room, 5) > 0.5)


def _airways(wall_mm: float) -> list[Tube]:
    x, y = WINDPIPE_MM
    fork = (x, y + 6, 26, 8)
    courses: list[list[tuple[float, ...]]] = [
        [(x, y - 14, 170, 8), (x, y, 80, 8.5), fork],
        [fork, (-22, 8, 6, 6), (-42, 14, -20, 4), (-56, 24, -50, 2)],
        [fork, (26, 10, 2, 5.5), (50, 18, -16, 4), (64, 30, -46, 2)],
    ]
    return [through(np.add(knots, (0, 0, 0, wall_mm)), _SOFT) for knots in courses]


def _vessels(rng: Generator, side: int) -> Iterator[Tube]:
    """Trees that fan out from a hilum, each piece forking into two finer ones."""
    ways = [(0.5, 0.1, 1), (1, -0.7, 0.4), (1, 0.7, 0.4), (1, -0.6, -0.4), (1, 0.1, -0.8)]
    growing = [
        (np.array([26.0 * side, 4, -6]), np.multiply(way, (side, 1, 1)), 3.3)
        for way in [*ways, (0.5, 0.6, -1)]
    ]
    while growing:
        start, way, radius = growing.pop()
        way = way / np.linalg.norm(way)
        points = start + np.linspace(0, 9 * radius + 11, 6)[:, None] * way
        yield Tube(points, np.linspace(radius, 0.75 * radius, 6), np.zeros(6))
        aside = np.cross(way, rng.normal(size=3))
        aside *= 0.55 / np.linalg.norm(aside)
        if radius > 0.6:
            growing += [(points[-1], way + turn, 0.68 * radius) for turn in (aside, -aside)]


def _skeleton(rng: Generator, space: Space, hu: Array) -> Array:
    """Paint the bones, and give where they are."""
    heights_mm = np.linspace(17, 28, 16) + rng.normal(0, 1.2, 16)
    discs = 168 - np.cumsum(heights_mm)
    z, x, y = space.z, space.x, space.y - _spine_y(space.z).astype(np.float32)
    from_disc = np.abs(z[..., None] - discs).min(axis=-1).astype(np.float32)
    radius = 16 - 0.02 * z - 0.25 * np.minimum(from_disc, 8)
    away = np.hypot(x / 1.1, y)
    hu[away < radius] = 80
    bodies = (away < radius) & (from_disc > 2.2)
    hu[bodies] = _CORTEX * 0.7
    hu[(away < radius - 2) & (from_disc > 4.2)] = _MARROW
    tubes = [through(np.array([(0, -52, 84, 9), (0, -86, 30, 7), (0, -99, -60, 6)]), 300)]
    for number, level in enumerate(discs - 7):
        for side in (-1, 1):
            tubes += _arch(level, side) + ([_rib(rng, level, side)] if 1 < number < 14 else [])
    for side in (-1, 1):
        clavicle = [(16, -48, 90, 8), (65, -42, 104, 6), (115, -2, 120, 6), (150, 10, 120, 6)]
        tubes.append(through(np.multiply(clavicle, (side, 1, 1, 1)), _CORTEX))
    return np.asarray(bodies | _paint(hu, space.grid, tubes))


def _arch(level: float, side: int) -> list[Tube]:
    """One side of a vertebra behind its body: pedicle, lamina and processes."""
    courses = [
        [(10, 11, 0, 4), (12, 22, 0, 4), (7, 32, -4, 4), (0, 36, -8, 4), (0, 54, -22, 3.5)],
        [(12, 24, 0, 4), (22, 32, 1, 4), (31, 39, 2, 4.5)],
    ]
    at = np.array([0, _spine_y(np.array(level)), level, 0])
    return [through(at + np.multiply(knots, (side, 1, 1, 1)), _CORTEX * 0.8) for knots in courses]


def _rib(rng: Generator, level: float, side: int) -> Tube:
    """From the spine round the cage, falling as it goes."""
    turn = np.radians(np.linspace(28, 150, 9))
    z = level - rng.uniform(48, 62) * CubicSpline([0, 4, 8], [0.04, 0.55, 1])(np.arange(9))
    wide, middle, deep = _section(_CAGE, np.minimum(z, 100))
    x = (wide + 5) * np.sin(turn) ** (2 / 2.4)
    y = middle + (deep + 5) * np.sign(np.cos(turn)) * np.abs(np.cos(turn)) ** (2 / 2.4)
    head = (19, _spine_y(np.array(level)) + 12, level + 2, 4)
    knots = np.array([head, *np.c_[x, y, z, np.full(9, rng.uniform(4.2, 5.2))]])
    return through(knots * (side, 1, 1, 1), _CORTEX * rng.uniform(0.7, 0.9))
