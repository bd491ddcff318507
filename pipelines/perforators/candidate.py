"""One artery that pierces the fascia: whether it is a perforator, and its measurements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicomnode.sdk import Array, Code, Finding, Volume
from dicomnode.sdk.grid import triple
from pipelines.anatomy.curves import evenly, points_at
from pipelines.anatomy.planar import values_at
from pipelines.perforators import profiles, terms
from pipelines.perforators.branches import Branches, Piercing, Supply

_MOST_DIAMETER_MM = 3.6
_LEAST_IN_MUSCLE_MM = 7.0
_LEAST_LOOSE_MM = 8.0
"""What must be seen under the fascia of a perforator that can't be traced to a source."""


@dataclass(frozen=True)
class Candidate:
    """Places along it are in millimetres past the fascia, and so negative under it."""

    ct: Volume
    branches: Branches
    piercing: Piercing
    blood_hu: float
    muscle_hu: float

    @property
    def is_perforator(self) -> bool:
        """By itself, a faint thread may be noise, and one no brighter than muscle a vein."""
        if self._fitted_mm and self._fitted_mm > _MOST_DIAMETER_MM:
            return False
        own_hu = np.percentile(values_at(self.ct, self._stretch(-8, 4)), 75)
        is_bright = own_hu > self.muscle_hu + 30
        is_clear = self._diameter_mm and is_bright and self.piercing.along_mm > _LEAST_LOOSE_MM
        return bool(self._supply.source or is_clear)

    def finding(
        self, side: Code, skin_lps: Array | None, offsets_mm: tuple[float, float] | None
    ) -> Finding:
        """Given its mark on the skin and that mark's offsets from the line, as far as known."""
        point, supply = self.piercing.point_lps, self._supply
        start_mm = self._past_mm(supply.leaves if supply.origin is None else supply.origin)
        along_mm, across_mm = offsets_mm or (None, None)
        fat_mm = None if skin_lps is None else float(np.linalg.norm(skin_lps - point))
        drawn = evenly(self._stretch(min(start_mm, -4), np.inf), 1.5)
        return Finding(
            terms.PERFORATOR,
            measurements=terms.lengths(
                diameter_mm=self._diameter_mm,
                pedicle_length_mm=None if supply.origin is None else -start_mm,
                intramuscular_length_mm=self._in_muscle_mm if supply.source else None,
                fat_thickness_mm=fat_mm,
                along_mm=along_mm,
                across_mm=across_mm,
            ),
            attributes=terms.properties(
                side=side,
                source=terms.SOURCES[supply.source] if supply.source else None,
                type=self._type,
                diameter=None if self._diameter_mm else terms.BELOW_RESOLUTION,
            ),
            point_lps=triple(point),
            skin_lps=None if skin_lps is None else triple(skin_lps),
            course_lps=[triple(one) for one in drawn],
        )

    @cached_property
    def _supply(self) -> Supply:
        return self.branches.supply(self.piercing)

    def _past_mm(self, node: int) -> float:
        return float(self.branches.skeleton.along_mm[node] - self.piercing.along_mm)

    def _stretch(self, first_mm: float, last_mm: float) -> Array:
        """Evenly spaced points of the centreline, as far as it goes."""
        tree, route = self.branches.skeleton, self.piercing.route
        past_mm = tree.along_mm[route] - self.piercing.along_mm
        wanted = np.arange(max(first_mm, past_mm[0]), min(last_mm, past_mm[-1]), profiles.STEP_MM)
        return points_at(tree.points_lps[route], past_mm, wanted)

    @cached_property
    def _fitted_mm(self) -> float | None:
        last_mm = min(4, self._past_mm(self.piercing.route[-1]) - 1)
        return profiles.diameter_mm(self.ct, self._stretch(-6, last_mm), self.blood_hu)

    @property
    def _diameter_mm(self) -> float | None:
        fitted = self._fitted_mm
        return fitted if fitted and fitted >= least_diameter_mm(self.ct) else None

    @cached_property
    def _in_muscle_mm(self) -> float:
        deep = self._stretch(min(self._past_mm(self._supply.leaves), -4), 0)
        return float(profiles.in_muscle(self.ct, deep, self.muscle_hu).sum() * profiles.STEP_MM)

    @property
    def _type(self) -> Code | None:
        if self._in_muscle_mm >= _LEAST_IN_MUSCLE_MM:
            return terms.MUSCULOCUTANEOUS
        # An artery that was not followed to its source may yet enter muscle.
        return terms.SEPTOCUTANEOUS if self._supply.source else None


def least_diameter_mm(ct: Volume) -> float:
    """Below this, a width rests on assumed contrast alone, and is not given."""
    return max(0.7, *ct.grid.spacing_mm[1:])
