"""What the V-Net learns from a site's own Dixon MR."""

from collections.abc import Iterator
from functools import partial

from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.site import Labelled
from dicomnode.learning.site_cases import SiteCases, View
from dicomnode.sdk import Case
from pipelines.liver_pdff.lab.cases import PATCH
from pipelines.liver_pdff.maps import maps_of
from pipelines.liver_pdff.outline import channels_of, looks_at


def _views(case: Labelled, model: TrainedModel) -> Iterator[View]:
    """Each of the ways in which a job shows the sets to the network."""
    volumes = case.volumes()
    maps = maps_of(Case(volumes.__getitem__, lambda _: model, tuple(volumes)))
    grid = model.grid_over(maps.grid)
    shares = {"liver": case.masks()["liver"].share_on(grid)}
    for sets in looks_at(maps):
        yield View(grid, list(channels_of(sets, grid).values()), shares)


dixon_cases = partial(SiteCases, patch=PATCH, views=_views)
