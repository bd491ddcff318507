"""Grows a thigh's arteries, with their veins and calcium."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from dicomnode.sdk import Array
from pipelines.anatomy.lab.tubes import Tube
from pipelines.perforators.branches import Source
from pipelines.perforators.lab.thighs import SEPTUM_DEPTH, Thigh

_STEP_MM = 1.2
_APART_MM = 14.0
Place = tuple[float, float, float]


@dataclass(frozen=True)
class Perforator:
    """What is true of one perforator."""

    side: int
    fascia_lps: Array
    diameter_mm: float
    source: Source
    is_septal: bool
    pedicle_mm: float


@dataclass
class Tree:
    """All vessels of one thigh."""

    arteries: list[Tube] = field(default_factory=list)
    veins: list[Tube] = field(default_factory=list)
    calcium: list[Tube] = field(default_factory=list)
    perforators: list[Perforator] = field(default_factory=list)
    """Those of the front and side. Medial and posterior ones are drawn, but not listed."""


@dataclass(frozen=True)
class Bolus:
    """How the contrast stands when the scan is made."""

    artery_hu: float
    vein_hu: float
    fading: float
    """The share of their enhancement that the thinnest arteries lack."""

    @classmethod
    def random(cls, rng: Generator, wide: bool = False) -> "Bolus":
        """From a weak to a strong bolus, with veins that have or have not begun to fill."""
        artery = rng.uniform(260, 680) if wide else rng.uniform(280, 620)
        vein = 45 + (rng.random() < 0.3) * rng.uniform(0, 0.25 if wide else 0.22) * (artery - 45)
        return cls(artery, vein, rng.uniform(0, 0.3 if wide else 0.25))

    def artery(self, points_lps: Array, radii_mm: Array) -> Tube:
        """An artery with its contrast."""
        share = 1 - self.fading * np.interp(radii_mm, (0.25, 1.5), (1, 0))
        return Tube(points_lps, radii_mm, 45 + (self.artery_hu - 45) * share)

    def veins_beside(self, rng: Generator, artery: Tube) -> list[Tube]:
        """One or two veins that run with an artery."""
        ways = np.gradient(artery.points_lps, axis=0)
        across = np.cross(ways, rng.normal(size=3) + np.r_[2 * rng.normal(size=2), 0])
        across /= np.linalg.norm(across, axis=1, keepdims=True).clip(1e-6)
        veins = []
        for sign in (1, -1)[: 1 if artery.radii_mm[0] > 2.4 else rng.integers(1, 3)]:
            radii = artery.radii_mm * rng.uniform(0.8, 1.35)
            away = sign * (artery.radii_mm + radii + rng.uniform(0.1, 0.6))[:, None] * across
            points = artery.points_lps + ndimage.gaussian_filter1d(away, 2, axis=0)
            veins.append(Tube(points, radii, np.full(len(radii), self.vein_hu)))
        return veins


@dataclass(frozen=True)
class _Vessel:
    places: Array
    tube: Tube

    def place(self, along_mm: float) -> Array:
        return np.asarray(self.places[np.abs(self.tube.along_mm - along_mm).argmin()])

    @property
    def length_mm(self) -> float:
        return float(self.tube.along_mm[-1])


class _Grower:
    def __init__(self, rng: Generator, thigh: Thigh, bolus: Bolus) -> None:
        self.rng, self.thigh, self.bolus, self.tree = rng, thigh, bolus, Tree()

    def place(self, down: float, angle_deg: float, depth: float) -> Place:
        """Near a place, whose level is given as a share of the way from hip to patella."""
        z = self.thigh.hip_mm - down * self.thigh.length_mm
        dz, turn, deeper = self.rng.normal(0, (2.0, 3.0, 0.02))
        return z + dz, angle_deg + turn, depth + deeper

    def course(self, knots: list[Place] | list[Array], wander_mm: float) -> Array:
        """Evenly spaced places on a smooth curve through some."""
        at = np.array(knots, float)
        steps = np.linalg.norm(np.diff(self.thigh.at(*at.T), axis=0), axis=1)
        along = np.r_[0, np.cumsum(steps + 1e-3)]
        places = PchipInterpolator(along, at)(
            np.linspace(0, along[-1], int(along[-1] / _STEP_MM) + 3)
        )
        noise = self.rng.normal(size=places.shape)
        cell = self.rng.uniform(3, 6)
        noise = ndimage.gaussian_filter1d(noise, cell, axis=0) * np.sqrt(3.5 * cell) * wander_mm
        return np.asarray(places + (noise - noise[0]) * (1.0, 1.3, 0.022) * 0.7)

    def vessel(self, places: Array, diameters_mm: tuple[float, float] | Array) -> _Vessel:
        """Add an artery that tapers through some diameters, and its veins."""
        ends = np.linspace(0, 1, len(diameters_mm))
        radii = np.interp(np.linspace(0, 1, len(places)), ends, diameters_mm) / 2
        tube = self.bolus.artery(self.thigh.at(*places.T), radii)
        self.tree.arteries.append(tube)
        if self.rng.random() < 0.85:
            self.tree.veins += self.bolus.veins_beside(self.rng, tube)
        return _Vessel(places, tube)

    def branch(
        self, start: Array | None, route: Sequence[Place], size: tuple[float, float]
    ) -> _Vessel:
        knots = [np.array(self.place(*place)) for place in route]
        return self.vessel(self.course(knots if start is None else [start, *knots], 0.8), size)

    def trunks(self) -> tuple[_Vessel, _Vessel]:
        """The femoral and deep femoral arteries."""
        size = self.rng.uniform(0.8, 1.2)
        route = [(-0.25, -80, 0.5), (0, -52, 0.68), (0.1, -58, 0.66), (0.35, -80, 0.58)]
        route += [(0.6, -115, 0.42), (0.85, -165, 0.35), (1.2, -180, 0.45)]
        femoral = self.branch(None, route, (8.5 * size, 5.5 * size))
        fork = np.abs(femoral.places[:, 0] - self.place(0.07, 0, 0)[0]).argmin()
        route = [(0.17, -68, 0.33), (0.35, -115, 0.18), (0.62, -150, 0.15)]
        return femoral, self.branch(femoral.places[fork], route, (5.8 * size, 2.2 * size))

    def circumflex(self, femoral: _Vessel, deep: _Vessel) -> dict[Source, _Vessel]:
        """The lateral circumflex artery's branches, by name."""
        rng, thigh = self.rng, self.thigh
        start = deep.place(rng.uniform(14, 26))
        if rng.random() < 0.2:  # straight from the femoral artery
            start = femoral.places[np.abs(femoral.places[:, 0] - deep.places[0, 0] - 12).argmin()]
        down, size = (thigh.hip_mm - start[0]) / thigh.length_mm + 0.02, rng.uniform(0.85, 1.15)
        route = [(down - 0.01, -28, 0.5), (down, 2, SEPTUM_DEPTH)]
        fork = self.branch(start, route, (4.4 * size, 3.6 * size)).places[-1]
        self.branch(fork, [(down - 0.05, 22, 0.52), (down - 0.13, 45, 0.6)], (2.4 * size, 1.1))
        route = [(down + 0.015, 40, 0.45), (down + 0.03, 95, 0.45)]
        named: dict[Source, _Vessel] = {"transverse": self.branch(fork, route, (2.5 * size, 1.2))}
        if rng.random() < 0.4:
            route = [(down + 0.07, 42, 0.55), (down + 0.17, 62, 0.55), (down + 0.3, 75, 0.5)]
            named["oblique"] = self.branch(fork, route, (2.5 * size, 1.2))
        if rng.random() < 0.94:
            levels = thigh.hip_mm - thigh.length_mm * np.linspace(
                down + 0.1, rng.uniform(0.72, 0.88), 6
            )
            knots = [(z, float(thigh.septum_at(z)), SEPTUM_DEPTH) for z in levels]
            places = self.course([tuple(fork), *knots], 0.5)
            named["descending"] = self.vessel(
                places, (rng.uniform(2.4, 3.8), rng.uniform(1.2, 1.7))
            )
        return named

    def perforator(self, parent: _Vessel, source: Source, diameter_mm: float, listed: bool) -> None:
        """Add one, unless it would pierce the fascia beside another."""
        rng, thigh = self.rng, self.thigh
        first_mm = 65 if source == "descending" else 0.4 * parent.length_mm
        along_mm = rng.uniform(min(first_mm, parent.length_mm / 2), parent.length_mm)
        z, angle, depth = start = parent.place(along_mm)
        is_septal = source == "descending" and rng.random() < 0.3
        fall = rng.uniform(-4, 42 if source != "transverse" else 12)
        turn = (1 if listed else -1) * rng.uniform(16, 45 if source == "descending" else 24)
        top, on = rng.uniform(1.35, 1.8), rng.normal(0, 5, 2)
        knots = [
            start,
            start + np.array([-0.45 * fall, 0.7 * turn, (1 - depth) * rng.uniform(0.3, 0.55)]),
            np.array([z - fall, angle + turn, 1.0]),
            np.array([z - 1.15 * fall + on[0], angle + turn + on[1], top]),
        ]
        if is_septal:
            for knot in knots[1:]:
                knot[1] = thigh.septum_at(knot[0])
        places = self.course(knots, 0.7)
        if is_septal:
            held = np.minimum(np.arange(len(places)) / 4, 1) * (places[:, 2] < 1.05)
            held = ndimage.gaussian_filter1d(held, 1.0) * (np.arange(len(places)) > 0)
            places[:, 1] += held * (thigh.septum_at(places[:, 0]) - places[:, 1])
        if places[-1, 2] < 1.2:
            return
        last = np.flatnonzero(places[:, 2] < 1)[-1]
        cross = last + (1 - places[last, 2]) / (places[last + 1, 2] - places[last, 2])
        steps = np.arange(len(places))
        point = np.array([np.interp(cross, steps, axis) for axis in thigh.at(*places.T).T])
        if any(np.linalg.norm(point - p.fascia_lps) < _APART_MM for p in self.tree.perforators):
            return
        sizes = np.interp(steps, (0, cross, steps[-1]), np.array([1.2, 1, 0.7]) * diameter_mm)
        own = self.vessel(places, sizes)
        for _ in range(rng.integers(3)):  # it forks in the fat
            fork = places[rng.integers((last + len(places)) // 2, len(places))]
            tip = np.r_[fork[:2] + rng.normal(0, 7, 2), rng.uniform(fork[2], 1.85)]
            self.vessel(self.course([fork, tip], 0.3), (0.6 * diameter_mm, 0.35))
        if listed:
            pedicle_mm = along_mm + float(np.interp(cross, steps, own.tube.along_mm))
            found = Perforator(thigh.side, point, diameter_mm, source, is_septal, pedicle_mm)
            self.tree.perforators.append(found)

    def twigs(self, parent: _Vessel, count: int) -> None:
        """Branches that end in the muscle."""
        for _ in range(count):
            start = parent.place(self.rng.uniform(0.2, 1) * parent.length_mm)
            way = np.r_[
                self.rng.uniform(-40, 8), self.rng.choice([-1, 1]) * self.rng.uniform(12, 40)
            ]
            tip = np.r_[start[:2] + way, self.rng.uniform(0.1, 0.72)]
            size = self.rng.uniform(0.7, min(2.0, 2 * parent.tube.radii_mm.mean()))
            self.vessel(self.course([start, tip], 0.7), (size, 0.5))

    def plaques(self, artery: Tube) -> None:
        for first in self.rng.integers(len(artery.hu) - 12, size=self.rng.integers(4, 30)):
            part = slice(first, first + self.rng.integers(2, 12))
            way = np.r_[self.rng.normal(size=2), 0]
            radii = np.full(part.stop - first, self.rng.uniform(0.5, 1.3))
            wall = (artery.radii_mm[part] + 0.4 * radii)[:, None] * way / np.linalg.norm(way)
            hu = np.full(len(radii), self.rng.uniform(700, 1500))
            self.tree.calcium.append(Tube(artery.points_lps[part] + wall, radii, hu))

    def superficial_veins(self) -> None:
        """The great saphenous vein, and veins that cross the fat or dive through the fascia."""
        rng = self.rng
        saphenous: list[Place] = [(0.1, -65, 1.25), (0.5, -100, 1.35), (1.1, -125, 1.4)]
        routes = [(saphenous, rng.uniform(1.5, 2.6))]
        for _ in range(rng.integers(3, 9)):
            down, angle = rng.uniform(0.15, 0.8), rng.uniform(-30, 130)
            ends = [
                (down + 0.06 * n, angle + rng.normal(0, 14), rng.uniform(1.3, 1.7))
                for n in range(3)
            ]
            dive = [(down - 0.03, angle, 0.7)] if rng.random() < 0.4 else []
            routes.append(([*dive, *ends], rng.uniform(0.5, 1.4)))
        for route, radius in routes:
            points = self.thigh.at(*self.course([self.place(*p) for p in route], 0.6).T)
            hu = 45 + (self.bolus.vein_hu - 45) * rng.random()
            self.tree.veins.append(Tube(points, *np.full((len(points), 2), (radius, hu)).T))


def grow(rng: Generator, thigh: Thigh, bolus: Bolus, trunks_only: bool = False) -> Tree:
    """The vessels of a thigh; with `trunks_only`, no artery finer than the named branches."""
    grower = _Grower(rng, thigh, bolus)
    femoral, deep = grower.trunks()
    branches = grower.circumflex(femoral, deep)
    grower.superficial_veins()
    if rng.random() < 0.35:
        grower.plaques(femoral.tube)
        grower.plaques(deep.tube)
    if trunks_only:
        return grower.tree
    for name, branch in branches.items():
        for _ in range(rng.integers(4, 8) if name == "descending" else rng.integers(3)):
            diameter_mm = min(0.5 * 5 ** rng.random(), 2.2 * branch.tube.radii_mm.mean())
            grower.perforator(branch, name, diameter_mm, listed=True)
        grower.twigs(branch, round(branch.length_mm / 45))
    for trunk in (femoral, deep):
        grower.twigs(trunk, 5)
    grower.perforator(femoral, "femoral", rng.uniform(0.8, 1.8), listed=False)
    return grower.tree
