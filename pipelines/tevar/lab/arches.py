"""Turns an unenhanced chest into a CTA: a diseased aorta, a variant arch, and the heart."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.interpolate import CubicSpline

from dicomnode.sdk import Array, Volume
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of, through
from pipelines.tevar.lab.sketches import AORTAS, WINDPIPES
from pipelines.tevar.naming import Name

Variant = Literal["usual", "bovine", "four vessels", "aberrant right subclavian"]
VARIANTS: tuple[Variant, ...] = ("usual", "bovine", "four vessels", "aberrant right subclavian")
Knots = list[tuple[float, float, float]]
# Millimetres left of and behind the windpipe, and above the arch.
_RIGHT_CAROTID: Knots = [(-19, -7, 50), (-21, -4, 110)]
_RIGHT_ARM: Knots = [(-36, 2, 48), (-70, 0, 50), (-110, 0, 30)]
_ROUTES: dict[Name, Knots] = {
    "brachiocephalic": [(-2, -21, 16), (-18, -12, 34)],
    "left carotid": [(17, -10, 24), (19, -5, 55), (22, -3, 110)],
    "left vertebral": [(20, 1, 24), (20, 11, 55), (16, 20, 110)],
    "left subclavian": [(24, 10, 22), (33, 7, 46), (65, 2, 53), (105, 0, 34)],
    "aberrant right subclavian": [(3, 23, 6), (-21, 20, 25), *_RIGHT_ARM],
}


@dataclass(frozen=True)
class Angiogram:
    """A CTA, with the share of each voxel that is aorta or arch branch, and where these arise."""

    ct: Volume
    aorta: Array
    branches: Array
    origins_lps: dict[Name, Array]


def sketched(name: str) -> Tube:
    """A chest's own aorta."""
    return through(np.array(AORTAS[name], float), 0.0, CubicSpline)


def _branches(
    rng: Generator, aorta: Tube, windpipe: Array, variant: Variant, hu: float
) -> tuple[list[Tube], dict[Name, Array]]:
    top = int(aorta.points_lps[:, 2].argmax())
    base = np.r_[windpipe, aorta.points_lps[top, 2] + aorta.radii_mm[top] + rng.uniform(-4, 12)]
    size, shift = rng.uniform(0.8, 1.2), rng.uniform(-5, 3)
    tubes, origins = list[Tube](), dict[Name, Array]()

    def grow(start: list[Array], route: Knots, radius: float) -> Tube:
        points = np.array([*start, *(base + route + rng.normal(0, 1.5, (len(route), 3)))])
        radii = radius * size * np.linspace(1.1, 0.8, len(points))
        tubes.append(through(np.c_[points, radii], hu))
        return tubes[-1]

    def arise(name: Name, past_top_mm: float, route: Knots, radius: float) -> Tube:
        at = int(np.abs(aorta.along_mm - aorta.along_mm[top] - past_top_mm - shift).argmin())
        centre, way = aorta.points_lps[at], aorta.points_lps[at + 1] - aorta.points_lps[at - 1]
        out = base + route[0] - centre
        out -= way * (out @ way) / (way @ way)
        origins[name] = centre + out * aorta.radii_mm[at] / np.linalg.norm(out)
        return grow([(centre + origins[name]) / 2, origins[name]], route, radius)

    if variant == "aberrant right subclavian":
        arise("right carotid", -32, [_ROUTES["brachiocephalic"][0], *_RIGHT_CAROTID], 4.0)
        arise("aberrant right subclavian", 19, _ROUTES[variant], 5.5)
    else:
        name: Name = "common trunk" if variant == "bovine" else "brachiocephalic"
        trunk = arise(name, -33, _ROUTES["brachiocephalic"], 7.2 if variant == "bovine" else 6.3)
        grow([trunk.points_lps[-1]], _RIGHT_CAROTID, 3.6)
        grow([trunk.points_lps[-1]], _RIGHT_ARM, 4.3)
    if variant == "bovine":
        grow([tubes[0].points_lps[rng.integers(3, 6)]], _ROUTES["left carotid"], 3.7)
    else:
        arise("left carotid", -16, _ROUTES["left carotid"], 3.7)
    if variant == "four vessels":
        arise("left vertebral", -6, _ROUTES["left vertebral"], 2.1)
    arise("left subclavian", 6, _ROUTES["left subclavian"], 5.0)
    return tubes, origins


def _neighbours(rng: Generator, aorta: Tube, windpipe: Array, hu: float) -> list[Tube]:
    """The heart, the pulmonary arteries and the veins, each with contrast of its own."""
    root, rising, radius = aorta.points_lps[0], aorta.points_lps[10], aorta.radii_mm[10]
    arch = aorta.points_lps[aorta.points_lps[:, 2].argmax()]
    neck = np.r_[windpipe, arch[2] + 30]
    right_hu, vein_hu = 40 + hu * rng.uniform(0.1, 1.2), rng.choice([90, 200, 500, 900, 1500])

    def part(hu: float, *knots: tuple[Array, tuple[float, float, float], float]) -> Tube:
        rows = [
            (*(at + by + rng.normal(0, 2, 3)), r * rng.uniform(0.85, 1.1)) for at, by, r in knots
        ]
        return through(np.array(rows), hu)

    fork, side, arm = (rising, (radius + 8, 26, 2), 13), radius + 15, rng.choice([-1, 1])
    cava = [(rising, (-radius - 5, 17, 25), 9), (root, (-36, 18, 10), 10)]
    inlet = [(neck, (arm * 110, -14, 14), 5), (neck, (arm * 42, -18, 12), 6)]
    return [
        part(
            right_hu,
            (root, (14, -34, -40), 22),
            (root, (30, -22, 10), 15),
            (rising, (side, 0, 0), 14),
            fork,
        ),
        part(right_hu, fork, (rising, (-4, 33, -6), 10), (rising, (-48, 40, -12), 8)),
        part(right_hu, fork, (rising, (side + 12, 50, 5), 11), (rising, (side + 24, 68, -16), 7)),
        part(right_hu, (root, (-38, 6, -8), 16), (root, (-26, 2, -48), 21)),
        part(hu * rng.uniform(0.8, 1.1), (root, (-18, 40, 0), 16), (root, (24, 42, 2), 17)),
        part(
            hu * rng.uniform(0.85, 1.05),
            (root, (6, 0, -12), 12),
            (root, (28, 6, -32), 23),
            (root, (52, -20, -54), 13),
        ),
        part(vein_hu, *inlet, *[(neck, (6, -38, -8), 5.5)] * int(arm > 0), *cava),
    ]


def _disease(rng: Generator, aorta: Tube, hu: float) -> tuple[Tube, list[Tube]]:
    """The aorta, perhaps with an aneurysm; and what is painted in it, in order."""
    points, along = aorta.points_lps, aorta.along_mm
    top = int(points[:, 2].argmax())
    grown = (
        (rng.random() < 0.5)
        * rng.uniform(2, 15)
        * np.exp(
            -(((along - rng.uniform(along[top] + 30, along[-1] - 60)) / rng.uniform(20, 70)) ** 2)
        )
    )
    points = points + grown[:, None] * (0.9, 0.1, 0)  # it grows into the lung, off the spine
    aorta = Tube(points, aorta.radii_mm * rng.uniform(0.96, 1.06) + grown, aorta.hu + hu)
    first = top + rng.integers(2, 12)
    part = slice(first, rng.integers(first + 20, len(points) + 30))
    ways = np.gradient(points, axis=0)
    across = np.cross(ways, (1, -0.3, 0))
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    square = np.cross(across, ways / np.linalg.norm(ways, axis=1, keepdims=True))

    def around(turn: Array, radii: Array) -> Array:
        return np.asarray(
            points
            + radii[:, None] * (across * np.cos(turn)[:, None] + square * np.sin(turn)[:, None])
        )

    inner, paint = aorta.radii_mm, [aorta]
    turn = rng.uniform(0, 6.3) + along * rng.normal(0, 0.006)
    if rng.random() < 0.5:  # a false lumen, open or clotted, beyond a flap
        inner = aorta.radii_mm * rng.uniform(0.5, 0.8)
        centres = around(turn, aorta.radii_mm - inner)[part]
        false_hu = rng.choice([45, rng.uniform(80, hu)])
        paint += [
            Tube(points[part], aorta.radii_mm[part], 0 * inner[part] + false_hu),
            Tube(centres, inner[part] + 0.5, 0 * inner[part] + 70),
            Tube(centres, inner[part] - 1, 0 * inner[part] + hu),
        ]
    if rng.random() < 0.35:  # a stent's zigzag wires
        stent = slice(first - 3, min(first + rng.integers(20, 50), len(points)))
        for start in np.arange(0, 6.3, 0.6):
            wire = (
                around(turn, aorta.radii_mm - inner)
                - points
                + around(start + 0.3 * (np.arange(len(points)) // 2 % 2), inner - 0.5)
            )
            paint.append(Tube(wire[stent], 0 * inner[stent] + 0.6, 0 * inner[stent] + 3000))
    return aorta, paint


def angiogram(rng: Generator, name: str, plain: Volume, bone: Array, variant: Variant) -> Angiogram:
    """A CTA on the grid of an unenhanced chest. Bone is left as it is."""
    return enhanced(rng, sketched(name), np.array(WINDPIPES[name], float), plain, bone, variant)


def enhanced(
    rng: Generator, own: Tube, windpipe: Array, plain: Volume, bone: Array, variant: Variant
) -> Angiogram:
    """The same for any chest, given its aorta and the x and y of its windpipe."""
    hu = rng.uniform(170, 560)
    aorta, paint = _disease(rng, own, hu)
    branches, origins = _branches(rng, aorta, windpipe, variant, hu * rng.uniform(0.85, 1))
    image = plain.array.astype(np.float32)
    free = 1 - bone.astype(np.float32)
    soft = np.clip((image + 60) / 70, 0, 1) * free

    def shares(tubes: list[Tube]) -> tuple[Array, Array]:
        return drawn(segments_of(tubes), plain.grid)

    share, value = shares(_neighbours(rng, own, windpipe, hu))
    wall = shares([Tube(aorta.points_lps, aorta.radii_mm + 1.5, aorta.hu)])[0]
    image += ndimage.gaussian_filter(
        (value - 40) * share * soft * (1 - wall * rng.uniform(0.3, 1)), 0.5
    )
    for layer in (branches, *([tube] for tube in paint[:4]), paint[4:]):
        share, value = shares(layer)
        image += (value - image) * share * free
    in_aorta = shares([aorta])[0] * free
    in_branch = np.clip(shares(branches)[0] * free - in_aorta, 0, 1)
    return Angiogram(Volume(image, plain.grid, {"Modality": "CT"}), in_aorta, in_branch, origins)
