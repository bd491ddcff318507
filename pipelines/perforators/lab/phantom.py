"""Two legs and a pelvis, whose fascia, septa and landmarks are known by construction."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.augmentation import smooth_noise
from dicomnode.sdk import Array, Grid, Volume
from pipelines.anatomy.legs import LEFT, RIGHT
from pipelines.perforators.lab.thighs import ANGLES_DEG, SEPTUM_DEPTH, Thigh

_SPACING_MM = (2.5, 1.0, 1.0)
_HIP_MM = -70.0
_PATELLA_MM = np.array([21.0, 9.0, 20.0])
"""Half its width, thickness and height."""
_PATELLA_OUT_MM = 39.0


@dataclass(frozen=True)
class Phantom:
    """The tissues without vessels, blur or noise. Each list has the right leg first."""

    body: Volume
    thighs: list[Thigh]
    spines_lps: list[Array]
    patellae_lps: list[Array]
    """The lateral border of each."""


@dataclass(frozen=True)
class _Build:
    fat_hu: float
    muscle_hu: float
    cortex_hu: float
    septum_mm: float
    other_septa_deg: Array


def phantom(rng: Generator, turn_deg: float = 12.0, wide: bool = False) -> Phantom:
    """A random patient. Each leg is turned by up to `turn_deg`; `wide` varies the build more."""
    more = 1.3 if wide else 1.0
    length_mm, girth = 385 + more * rng.uniform(-35, 35), 1 + more * rng.uniform(-0.12, 0.12)
    fat_mm = 11 * 2 ** (more * rng.uniform(-1, 0.9))
    thighs = [
        _thigh(rng, side, length_mm, girth, fat_mm, turn_deg * rng.uniform(-0.5, 1))
        for side in (RIGHT, LEFT)
    ]
    septa = np.array([-22, -62, -105, -150, 165, 122]) + rng.normal(0, 4, 6)
    hu = rng.uniform((-125, 40, 1000), (-85, 65, 1600))
    build = _Build(hu[0], hu[1], hu[2], rng.uniform(1.8, 4.0), septa)
    outlines = [
        thigh.at(*(axis.ravel() for axis in np.meshgrid(thigh.levels_mm, ANGLES_DEG[::5], [2.0])))
        for thigh in thighs
    ]
    reach = np.concatenate(outlines)
    margin = np.array([8, 8, 0])
    grid = Grid.axial(np.array([reach.min(0) - margin, reach.max(0) + margin]), _SPACING_MM)
    spines = [thigh.at(np.zeros(1), np.full(1, 12.0), np.full(1, 0.93))[0] for thigh in thighs]
    corners = grid.to_lps([(0, 0, 0), np.array(grid.shape) - 1])
    x, y, levels = (
        np.linspace(corners[0, n], corners[1, n], grid.shape[2 - n], dtype=np.float32)
        for n in range(3)
    )
    texture = smooth_noise(rng, grid.shape, (4, 3, 3))
    slices = [
        _slice(x[None], y[:, None], float(z), thighs, spines, build, grain)
        for z, grain in zip(levels, texture, strict=True)
    ]
    borders = [_patella(thigh) + _PATELLA_MM[0] * _axes(thigh)[0] for thigh in thighs]
    return Phantom(Volume(np.array(slices, np.int16), grid), thighs, spines, borders)


def _thigh(
    rng: Generator, side: int, length_mm: float, girth: float, fat_mm: float, turn_deg: float
) -> Thigh:
    knee = _HIP_MM - length_mm
    levels, angles = np.arange(knee - 45, 36, 2.5), np.radians(ANGLES_DEG)

    def profile(shares: list[float], values: list[float]) -> Array:
        steps = np.interp(-levels, np.array(shares) * length_mm - _HIP_MM, values)
        return np.asarray(ndimage.gaussian_filter1d(steps, 9, mode="nearest"))

    size = profile([-0.2, 0.15, 0.45, 0.8, 1], [70 * girth, 76 * girth, 67 * girth, 53, 55])
    lean = profile([0.2, 0.9], [0.24, 0.0])[:, None]  # the femur lies anterolaterally
    form = 1 + lean * np.cos(angles + np.radians(125))
    for waves in (2, 3, 4):
        phase = rng.uniform(0, 6.3) + levels[:, None] / rng.uniform(150, 400)
        form += rng.uniform(0, 0.3) / waves * lean * np.cos(waves * angles + phase)
    fascia = size[:, None] * form
    fat = profile([0, 0.3, 1], [1.2, 1.1, 0.65])[:, None] * (1 - 0.25 * np.sin(angles))
    bone = profile([-0.1, 0.12, 0.22, 0.8, 0.95], [30, 30, 18, 19, 34])[:, None] + 0 * angles
    hip_x = 84 * girth + fat_mm + rng.uniform(8, 16)
    x = profile([0.25, 1], [hip_x, 60 + fat_mm + rng.uniform(5, 45)])
    y = profile([0, 0.5, 1], [0, -6, rng.uniform(-10, 10)])
    turns = profile([-0.05, 0.25], [0, turn_deg])
    septum = profile([0.15, 0.5, 0.9], list(rng.normal((24, 30, 24), 3)))
    radii = np.stack([bone, fascia, fascia + 1.5 + fat_mm * fat])
    return Thigh(side, levels, np.c_[side * x, y], turns, radii, septum, _HIP_MM, length_mm)


def _axes(thigh: Thigh) -> Array:
    """At the knee, the unit vectors towards lateral, the front and the head."""
    sine, cosine = np.sin(np.radians(thigh.turns_deg[0])), np.cos(np.radians(thigh.turns_deg[0]))
    return np.array([[thigh.side * cosine, sine, 0], [thigh.side * sine, -cosine, 0], [0, 0, 1]])


def _centre(thigh: Thigh, z: float) -> Array:
    return np.array([*(np.interp(z, thigh.levels_mm, axis) for axis in thigh.centres_mm.T), z])


def _patella(thigh: Thigh) -> Array:
    knee = _centre(thigh, thigh.hip_mm - thigh.length_mm)
    return np.asarray(knee + _PATELLA_OUT_MM * _axes(thigh)[1])


def _inside(depth_mm: Array) -> Array:
    """The share of a pixel that lies inside an edge."""
    return np.clip(depth_mm + 0.5, 0, 1)


def _slice(
    x: Array,
    y: Array,
    z: float,
    thighs: list[Thigh],
    spines: list[Array],
    build: _Build,
    grain: Array,
) -> Array:
    """Each structure is a depth in millimetres under its surface, and is painted over the last."""
    trunk = (1 - np.hypot(x / 120, (y - 22) / 66)) * 66 - max(-95 - z, 0) * 2.5
    skin, fascia = trunk + 10, trunk.copy()
    clefts, bones = np.full_like(trunk, -9), np.full_like(trunk, -9)
    cortex_mm = np.interp(
        thighs[0].hip_mm - z, np.array([0.08, 0.2, 0.72, 0.9]) * thighs[0].length_mm, [2, 6, 6, 1.8]
    )
    for thigh, spine in zip(thighs, spines, strict=True):
        half = np.s_[:, thigh.side * x[0] > -12]
        layers = _layers(x[half], y, z, thigh, build)
        layers.append(np.maximum(_femur(x[half], y, z, thigh), _ilium(x[half], y, z, thigh, spine)))
        for whole, own in zip((skin, fascia, clefts, bones), layers, strict=True):
            whole[half] = np.maximum(whole[half], own)
    image = np.full_like(trunk, -1000)
    for depth_mm, hu in (
        (skin, 25),
        (skin - 1.5, build.fat_hu + 6 * grain),
        (fascia, build.muscle_hu + 4 * grain),
        (np.minimum(clefts, fascia - 0.6), build.fat_hu + 15),
        (bones, build.cortex_hu * min(0.35 + cortex_mm / 9, 1)),
        (bones - cortex_mm, 260 - 50 * cortex_mm + 45 * grain),
    ):
        image += (hu - image) * _inside(depth_mm)
    return np.asarray(image)


def _layers(x: Array, y: Array, z: float, thigh: Thigh, build: _Build) -> list[Array]:
    """Depths under the skin and the fascia, and within the fat between muscles."""
    row = int(np.abs(thigh.levels_mm - z).argmin())
    out, front = (
        thigh.side * (x - np.float32(thigh.centres_mm[row, 0])),
        np.float32(thigh.centres_mm[row, 1]) - y,
    )
    radius = np.hypot(out, front)
    angle = (np.degrees(np.arctan2(out, front)) - np.float32(thigh.turns_deg[row]) + 180) % 360
    bone, fascia, skin = (
        np.interp(angle, np.r_[ANGLES_DEG + 180, 360], np.r_[table[row], table[row, 0]])
        for table in thigh.radii_mm
    )
    plane = bone + SEPTUM_DEPTH * (fascia - bone)
    angles = np.r_[thigh.septum_deg[row], build.other_septa_deg] + 180
    apart = np.abs((np.arange(0, 360.5, 0.25)[:, None] - angles + 180) % 360 - 180).min(axis=1)
    sideways = np.radians(apart)[(angle * 4 + 0.5).astype(int)] * radius
    under_quadriceps = np.maximum(np.abs(radius - plane), np.abs(angle - 190) - 45)
    to_cleft = np.minimum(np.maximum(sideways, plane - radius), under_quadriceps)
    return [skin - radius, fascia - radius, build.septum_mm / 2 - to_cleft]


def _ball(x: Array, y: Array, z: float, centre: Array, axes: Array, half_mm: Array) -> Array:
    """Roughly, the depth within an ellipsoid."""
    if abs(z - centre[2]) > half_mm[2] + 2:
        return np.full((y.size, x.size), -9.0)
    squares = [
        (((x - centre[0]) * a[0] + (y - centre[1]) * a[1] + (z - centre[2]) * a[2]) / half) ** 2
        for a, half in zip(axes, half_mm, strict=True)
    ]
    return np.asarray((1 - np.sqrt(sum(squares))) * half_mm.min())


def _femur(x: Array, y: Array, z: float, thigh: Thigh) -> Array:
    """The shaft, with its head, condyles and patella."""
    centre, axes, knee = _centre(thigh, z), _axes(thigh), thigh.hip_mm - thigh.length_mm
    radius = np.interp(
        z, (knee - 30, knee + 10, knee + 90, -150, -80, -62), (0, 20, 14.5, 14, 22, -9)
    )
    head = _centre(thigh, _HIP_MM) - (thigh.side * 26, 0, 0)
    parts = [
        radius - np.hypot(x - centre[0], y - centre[1]),
        _ball(x, y, z, head, np.eye(3), np.full(3, 23.0)),
        _ball(x, y, z, _centre(thigh, knee - 6), axes, np.array([38.0, 25.0, 34.0])),
        _ball(x, y, z, _patella(thigh), axes, _PATELLA_MM),
    ]
    return np.asarray(np.maximum.reduce(parts))


def _ilium(x: Array, y: Array, z: float, thigh: Thigh, spine: Array) -> Array:
    """A plate whose front edge comes to the superior spine, with the inferior one below it."""
    back_mm = 0.75 * (np.hypot(z, 4) - 4) - 12 * np.exp(-(((z + 40) / 9) ** 2))
    behind = y - spine[1] - back_mm
    aside = thigh.side * (x - spine[0]) + 0.35 * max(-z, 0) + 0.006 * behind.clip(0) ** 2
    edge = 6 - np.hypot(aside, np.minimum(behind - 6, 0))
    return np.asarray(np.minimum(np.minimum(edge, 85 - (y - spine[1])), z + 52))
