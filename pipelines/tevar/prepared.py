"""The findings of a prepared CT, looked up by what they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicomnode.sdk import Array, Finding, Grid, Kind, Mask, Volume, union
from pipelines.anatomy import curves
from pipelines.tevar import terms
from pipelines.tevar.arch import diameters_along
from pipelines.tevar.drr import Caster
from pipelines.tevar.xray import angles_in_words

_TICK_MM, _TICKS = 20.0, 13


@dataclass(frozen=True)
class Anatomy:
    """The findings in the CT. Any may have been dropped in review."""

    findings: Sequence[Finding]

    def _of(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    @property
    def origins(self) -> list[Finding]:
        """Of the branches."""
        return self._of(terms.BRANCH)

    @property
    def origins_lps(self) -> Array:
        """A row for each."""
        return np.reshape([one.marks["point"] for one in self.origins], (-1, 3))

    def mask(self, *kinds: Kind) -> Mask | None:
        """Of some kinds together."""
        masks = [finding.mask for finding in self._of(*kinds) if finding.mask]
        return union(masks, masks[0].grid) if masks else None

    def _caster(self, *kinds: Kind) -> Caster | None:
        if not (mask := self.mask(*kinds)):
            return None
        grid = Grid.axial(mask.bounds_lps(3), (1.5, 1.5, 1.5))
        return Caster(Volume(mask.share_on(grid, outside=0), grid))

    @cached_property
    def casters(self) -> tuple[Caster | None, ...]:
        """Of the aorta, its branches and the bone."""
        return tuple(self._caster(kind) for kind in (terms.AORTA, terms.ARTERIES, terms.BONE))

    @cached_property
    def ruler(self) -> list[tuple[float, Array, float | None]]:
        """Marks down the centreline from the left subclavian artery: distance, point, diameter."""
        start = [f for f in self.origins if f.attribute("name") == terms.NAMES["left subclavian"]]
        aortas = self._of(terms.AORTA)
        if not (start and aortas and aortas[0].mask):
            return []
        course = np.array(aortas[0].course_lps)
        along = curves.along_mm(course)
        along -= along[np.linalg.norm(course - start[0].point_lps, axis=1).argmin()]
        marks = np.arange(0, min(along[-1] - 15, _TICKS * _TICK_MM), _TICK_MM)
        at = np.abs(along - marks[:, None]).argmin(axis=1)
        return list(
            zip(marks, course[at], diameters_along(aortas[0].mask, course, at), strict=True)
        )

    @property
    def opening(self) -> str:
        """The angle that best opens the arch, in words."""
        values = [m.value for aorta in self._of(terms.AORTA) for m in aorta.measurements]
        return f"The arch opens best at {angles_in_words(*values)}." if values else ""
