"""What the lung networks learn from a site's own CT or MR."""

from functools import partial

import numpy as np
from numpy.random import Generator

from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.site import Labelled, Site
from dicomnode.learning.site_cases import SiteCases, View, check_both
from dicomnode.sdk import Array, Grid
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lungs import LUNG_MODELS, find_lungs
from pipelines.lung_nodules import views
from pipelines.lung_nodules.detection import Candidate, peaks, search_grid
from pipelines.lung_nodules.lab.candidate_cases import patch_shape, target_of
from pipelines.lung_nodules.lab.classifier_cases import HARD_LOGIT, shipped_finder
from pipelines.lung_nodules.lab.outline_cases import cube_around
from pipelines.lung_nodules.lab.sources import patch_dice

_MOST_FALSE = 40
_VALIDATION_CUBES = 60


def _searched(chest: Chest, finder: TrainedModel) -> Grid:
    lungs = find_lungs(chest, TrainedModel.load(LUNG_MODELS["lungs"]))
    return search_grid(chest, lungs, finder) if lungs.both else finder.grid_over(chest.volume.grid)


def _search_views(case: Labelled, model: TrainedModel) -> list[View]:
    """None of a scan of the other modality."""
    chest = Chest(case.image())
    if chest.is_ct != (model.spec.inputs == ("ct",)):
        return []
    grid = _searched(chest, model)
    shares = {"nodule": case.masks()["nodule"].share_on(grid, outside=0)}
    return [View(grid, [chest.read(grid)[not chest.is_ct]], shares)]


def candidate_cases(site: Site, model: TrainedModel) -> SiteCases:
    """For `ct_candidates` and `mr_candidates`."""
    return SiteCases(
        site,
        model,
        patch=patch_shape(model.spec),
        views=_search_views,
        targets=lambda rng, shares: target_of(rng, shares[0])[None],
    )


class _Scan:
    """A scan with its nodules."""

    def __init__(self, case: Labelled) -> None:
        self.chest, self.marked = Chest(case.image()), case.masks()["nodule"]

    def nodules(self) -> list[Candidate]:
        return [
            Candidate(part.bounds_lps().mean(axis=0), views.size_of(part), 0.0)
            for part in self.marked.components()
        ]

    def false_candidates(self) -> list[Candidate]:
        """The shipped U-Net's surest."""
        chest, finder = self.chest, shipped_finder(self.chest.is_ct)
        grid = _searched(chest, finder)
        logit = finder.logits([chest.read(grid)[not chest.is_ct]], grid)["nodule"]
        logit.array[self.marked.grown(5).share_on(grid, outside=0) > 0] = HARD_LOGIT - 1
        return sorted(peaks(logit, HARD_LOGIT), key=lambda one: -one.logit)[:_MOST_FALSE]

    def cube(self, rng: Generator, around: Candidate, view: views.View) -> tuple[Array, Array]:
        """The network's inputs, off centre and at a misjudged size, and the nodules' shares."""
        grid, spacing = cube_around(rng, around.centre_lps, around.size_mm, view, self.chest.is_ct)
        inputs = np.array(views.with_size(self.chest.read(grid), spacing))
        return inputs, self.marked.share_on(grid, outside=0)


Places = list[tuple[_Scan, Candidate]]


class OutlineSiteCases:
    """Implements `Cases`."""

    def __init__(self, site: Site, _: TrainedModel) -> None:
        self._scans = [list(map(_Scan, cases)) for cases in (site.train, site.validation)]
        self._nodules = [[(s, one) for s in some for one in s.nodules()] for some in self._scans]
        check_both(self._nodules[0], self._nodules[1], "a nodule")

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        return self._example(0, rng)

    def validate(self, model: TrainedModel) -> float:
        return patch_dice(model, partial(self._example, 1), _VALIDATION_CUBES)

    def _example(self, split: int, rng: Generator) -> tuple[Array, Array]:
        inputs, shares = _any_cube(rng, self._nodules[split], views.OUTLINE_VIEW)
        return inputs, shares[None]


class ClassifierSiteCases(OutlineSiteCases):
    """Half are nodules, and half false candidates."""

    def __init__(self, site: Site, model: TrainedModel) -> None:
        super().__init__(site, model)
        self._false = [[(s, c) for s in some for c in s.false_candidates()] for some in self._scans]

    def _example(self, split: int, rng: Generator) -> tuple[Array, Array]:
        is_nodule = not self._false[split] or rng.random() < 0.5
        places = (self._nodules if is_nodule else self._false)[split]
        inputs, _ = _any_cube(rng, places, views.CLASSIFIER_VIEW)
        return inputs, np.full((1, 1, 1, 1), float(is_nodule))


def _any_cube(rng: Generator, places: Places, view: views.View) -> tuple[Array, Array]:
    scan, around = places[rng.integers(len(places))]
    return scan.cube(rng, around, view)
