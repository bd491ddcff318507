"""What the artery networks learn from a site's own CTA: cubes along its labelled arteries."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from skimage.morphology import skeletonize

from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.site import Labelled, Site
from dicomnode.learning.site_cases import SiteCases, View, check_both
from dicomnode.sdk import Array, Grid, Mask
from pipelines.anatomy.lab.tubes import drawn
from pipelines.perforators.arteries import COARSE_TILE, FINE_TILE, grid_within
from pipelines.perforators.lab.cases import COARSE_COURSE_MM, FINE_COURSE_MM, FusionTiles

_CUBES = 16
_APART_MM = 20.0


class _Arteries:
    """A label, with its centrelines."""

    def __init__(self, case: Labelled) -> None:
        self._mask = mask = case.masks()["artery"]
        thin = Mask(skeletonize(mask.array), mask.box, mask.grid) if mask else mask
        self._points_lps = thin.points_lps

    def cubes(self, side_mm: float) -> Iterator[Array]:
        """The bounds of some, spread along the arteries."""
        _, firsts = np.unique(self._points_lps // _APART_MM, axis=0, return_index=True)
        for centre in self._points_lps[np.random.default_rng(0).permutation(firsts)[:_CUBES]]:
            yield centre + np.array([[-side_mm / 2], [side_mm / 2]])

    def shares(self, grid: Grid, course_mm: float = FINE_COURSE_MM) -> Array:
        """The lumen, and the course, in which no artery has a radius under `course_mm`."""
        lumen, points = self._mask.share_on(grid, outside=0), self._points_lps
        beads = np.c_[points, points, np.zeros((len(points), 2))]
        return np.stack([lumen, np.maximum(lumen, drawn(beads, grid, course_mm)[0])])


def _fine_views(case: Labelled, model: TrainedModel) -> Iterator[View]:
    ct, arteries = case.image(), _Arteries(case)
    for bounds in arteries.cubes(36):
        grid = grid_within(bounds, ct.grid, -1)
        shares = dict(zip(model.spec.outputs, arteries.shares(grid), strict=True))
        yield View(grid, [model.read(ct, grid)], shares)


def _coarse_views(case: Labelled, model: TrainedModel) -> Iterator[View]:
    ct, arteries = case.image(), _Arteries(case)
    for bounds in arteries.cubes(80):
        grid = model.grid_over(ct.grid, bounds)
        course = arteries.shares(grid, COARSE_COURSE_MM)[1]
        yield View(grid, [model.read(ct, grid)], {"course": course})


fine_cases = partial(SiteCases, patch=(FINE_TILE, FINE_TILE, FINE_TILE), views=_fine_views)
coarse_cases = partial(
    SiteCases, patch=(COARSE_TILE, COARSE_TILE, COARSE_TILE), views=_coarse_views
)


class FusionSiteCases(FusionTiles):
    """Implements `Cases`."""

    def __init__(self, site: Site, _: TrainedModel) -> None:
        super().__init__()
        for cases, tiles in ((site.train, self.train), (site.validation, self.held)):
            for case in cases:
                ct, arteries = case.image(), _Arteries(case)
                for bounds in arteries.cubes(44):
                    tiles += self.tiles(ct, bounds, arteries.shares)
        check_both(self.train, self.held, "an artery that the coarse network proposes")
