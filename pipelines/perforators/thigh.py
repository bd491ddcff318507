"""From one leg to its findings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from dicomnode.sdk import Array, Finding, Kind, Measurement, Volume, codes
from dicomnode.sdk.grid import triple
from pipelines.anatomy.centrelines import Voxels, trace
from pipelines.anatomy.field_of_view import FieldOfView
from pipelines.anatomy.landmarks import iliac_spine, patella_border
from pipelines.anatomy.legs import Leg
from pipelines.anatomy.planar import values_at
from pipelines.perforators import ranking, terms
from pipelines.perforators.arteries import Models, arteries_in, grid_within
from pipelines.perforators.branches import Branches, Piercing
from pipelines.perforators.candidate import Candidate
from pipelines.perforators.tape import Line

SECTOR_DEG = (-40.0, 140.0)
"""Around the femur, from the front towards lateral: where perforators are listed."""
_ARTERIES_MM, _PERFORATORS_MM = (-140.0, 170.0), (-45.0, 50.0)
"""How far below and above the femur's shaft each are sought."""
_LINE_MM = (300.0, 620.0)


@dataclass(frozen=True)
class Thigh:
    """One leg of a scan, and what is found in it."""

    ct: Volume
    view: FieldOfView
    leg: Leg
    side: int
    warn: Callable[[str], None]

    @property
    def name(self) -> str:
        """Right or Left."""
        return terms.SIDES[self.side].meaning

    def voxels(self, models: Models) -> Voxels:
        """What may be artery in this leg."""
        leg, skin = self.leg, self.leg.tissues.skin.height
        low, high = np.add(leg.shaft.span_mm, _ARTERIES_MM)
        levels = leg.tissues.levels_mm[:, None, None]
        searched = leg.territory & (levels > low) & (levels < high) & ~leg.thick_bone.full()
        region = np.where(searched, np.maximum(skin.array + 1, -3), 9)
        bounds = leg.compartment.bounds_lps(25)
        bounds[:, 2] = np.clip(bounds[:, 2], low, high)
        grid = grid_within(np.clip(bounds, *self.ct.grid.bounds_lps), self.ct.grid, self.side)
        return arteries_in(self.ct, grid, Volume(region, skin.grid), models)

    def findings(self, voxels: Voxels) -> list[Finding]:
        """The arteries, the landmarks, and the perforators with the best first."""
        fascia = self.leg.fascia
        skeleton, traced = trace(voxels, self._root)
        points = skeleton.points_lps
        branches = Branches(skeleton, fascia.height_mm(points), self._angles_deg(points))
        low, high = self.leg.shaft.span_mm
        large = (skeleton.diameters_mm > 3.5) & (points[:, 2] > low) & (points[:, 2] < high)
        blood_hu = (
            float(np.median(values_at(self.ct, points[large])))
            if large.any()
            else self.leg.artery.hu
        )
        descending_mm = branches.descending_mm
        arteries = Finding(
            terms.ARTERIES,
            voxels.mask(traced, self.ct.grid) or None,
            [
                Measurement("artery_hu", blood_hu, terms.BLOOD, codes.HOUNSFIELD),
                *terms.lengths(
                    descending_diameter_mm=descending_mm,
                    line_length_mm=self._line.length_mm if self._line else None,
                ),
            ],
            terms.properties(
                side=terms.SIDES[self.side],
                descending_branch=terms.SIZEABLE if descending_mm else terms.NONE_SIZEABLE,
            ),
            f"{self.name} thigh arteries",
        )
        found = (self._perforator(branches, one, blood_hu) for one in branches.piercings())
        ranked = sorted(filter(None, found), key=ranking.merit, reverse=True)
        numbered = [
            replace(f, label=f"{self.name} perforator {n}") for n, f in enumerate(ranked, 1)
        ]
        return [arteries, *self._landmarks.values(), *numbered]

    def _root(self, points_lps: Array, depths_mm: Array) -> list[int]:
        """The top of a tree's thickest vessel; in a short, fine one, its deepest point."""
        heights_mm = self.leg.fascia.height_mm(points_lps)
        deep = (depths_mm >= min(0.7 * depths_mm.max(), 1.8)) & (heights_mm < -4)
        if deep.any() and (depths_mm.max() > 1.3 or np.ptp(points_lps[deep, 2]) > 60):
            return [int(np.where(deep, points_lps[:, 2] + depths_mm, -np.inf).argmax())]
        return [int(heights_mm.argmin())]

    def _angles_deg(self, points_lps: Array) -> Array:
        away = points_lps - self.leg.shaft.at(points_lps[..., 2])
        return np.asarray(np.degrees(np.arctan2(self.side * away[..., 0], -away[..., 1])))

    def _is_seen(self, points_lps: Array) -> bool:
        """Whether points lie well within the field of view, whose edge looks like skin."""
        return bool((values_at(self.view.clearance_mm, points_lps) > 3.5).all())

    def _on_skin(self, point_lps: Array) -> Array | None:
        """The nearest point of the skin, unless the field of view may hide a nearer one."""
        skin = self.leg.tissues.skin
        point = skin.nearest(point_lps)
        is_seen = self._is_seen(point) and abs(skin.height_mm(point)) < 0.5
        return point if is_seen else None

    @cached_property
    def _landmarks(self) -> dict[Kind, Finding]:
        points = {
            terms.SPINE: iliac_spine(self.leg.tissues, self.side, self.leg.shaft),
            terms.PATELLA: patella_border(self.leg, self.side),
        }
        found = {}
        for kind, point in points.items():
            if point is not None and (mark := self._on_skin(point)) is not None:
                found[kind] = Finding(
                    kind,
                    attributes=terms.properties(side=terms.SIDES[self.side]),
                    label=f"{self.name} {kind.code.meaning.lower()}",
                    point_lps=triple(point),
                    skin_lps=triple(mark),
                )
        return found

    @cached_property
    def _line(self) -> Line | None:
        if len(self._landmarks) < 2:
            return None
        spine, patella = (np.array(one.skin_lps) for one in self._landmarks.values())
        line = Line(self.leg.tissues.skin, spine, patella, self.side)
        if not _LINE_MM[0] < line.length_mm < _LINE_MM[1]:
            why = f"the landmarks lie {line.length_mm:.0f} mm apart, so one of them must be wrong"
        elif not self._is_seen(line.points_lps):
            why = "the field of view cuts off the skin between the landmarks"
        elif self._lies_under_a_hand(line.points_lps):
            why = "a hand or some other dense thing lies on the line between the landmarks"
        else:
            return line
        self.warn(f"{self.name} thigh: no offsets are given, because {why}.")
        return None

    def _lies_under_a_hand(self, points_lps: Array) -> bool:
        """What touches the skin is taken for part of it, and would lengthen the tape's way."""
        foreign = (self.leg.bone - self.leg.compartment.grown(3)).components(least_ml=1.0)
        return any(cdist(part.points_lps, points_lps[::20]).min() < 25 for part in foreign)

    def _perforator(
        self, branches: Branches, piercing: Piercing, blood_hu: float
    ) -> Finding | None:
        point = piercing.point_lps
        low, high = np.add(self.leg.shaft.span_mm, _PERFORATORS_MM)
        in_sector = SECTOR_DEG[0] < self._angles_deg(point) < SECTOR_DEG[1]
        if not (in_sector and low < point[2] < high and self._is_seen(point)):
            return None
        candidate = Candidate(self.ct, branches, piercing, blood_hu, self._muscle_hu)
        if not candidate.is_perforator:
            return None
        skin = self._on_skin(point)
        offsets = self._line.offsets_mm(skin) if self._line and skin is not None else None
        return candidate.finding(terms.SIDES[self.side], skin, offsets)

    @cached_property
    def _muscle_hu(self) -> float:
        return float(np.median(self.leg.tissues.ct.values(self.leg.muscle)))
