"""The artery stage alone, beside a plain U-Net and a classical filter, on cubes of a scan."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from skimage.filters import frangi

from dicomnode.learning.inference import TrainedModel
from dicomnode.sdk import Grid, Mask, Volume
from pipelines.perforators import MODELS
from pipelines.perforators.arteries import Models, arteries_in, grid_within
from pipelines.perforators.lab.recipes import PLAIN_UNET
from pipelines.perforators.lab.simulation import Angiogram

_CUBE_MM, _CUBES = 50.0, 2
# The best of a sweep on validation cubes.
FRANGI_HU, FRANGI_LEAST = 180.0, 0.2


def methods() -> dict[str, Callable[[Volume], Mask]]:
    """Each way to outline arteries. The networks differ only in the fine pass."""
    names = ("arteries_coarse", "arteries", "fusion")
    shipped = Models(*(TrainedModel.load(MODELS / name) for name in names))
    plain = replace(shipped, fine=TrainedModel.load(PLAIN_UNET))
    return {
        "DA-UNet": lambda ct: by_network(ct, shipped),
        "plain U-Net": lambda ct: by_network(ct, plain),
        "threshold and Frangi": by_filter,
    }


def by_network(ct: Volume, models: Models) -> Mask:
    """The lumen, before tracing."""
    everywhere = Volume(np.full(ct.grid.shape, -1.0, np.float32), ct.grid)
    voxels = arteries_in(ct, grid_within(ct.grid.bounds_lps, ct.grid, -1), everywhere, models)
    return voxels.mask(np.ones(len(voxels.lumen), bool), ct.grid)


def by_filter(ct: Volume, least_hu: float = FRANGI_HU, least: float = FRANGI_LEAST) -> Mask:
    """What is bright, beside something like a tube, and away from bone."""
    step_mm = 0.8
    even = ct.on(Grid.axial(ct.grid.bounds_lps, (step_mm,) * 3), window=(0, 700))
    tubes = frangi(even.array, np.array([0.8, 1.6, 3.0]) / step_mm, gamma=25, black_ridges=False)
    near = Volume(ndimage.maximum_filter(tubes, 3), even.grid).on(ct.grid).array > least
    bone = ndimage.maximum_filter(ct.array > 800, 5)
    return Mask.from_array(near & (ct.array > least_hu) & ~bone, ct.grid)


def cubes(rng: Generator, case: Angiogram) -> Iterator[tuple[Volume, Mask]]:
    """Cubes about random voxels of artery, with their truth."""
    for centre in rng.choice(case.arteries.points_lps, _CUBES):
        box = case.ct.grid.box_around(centre + np.array([[-0.5], [0.5]]) * _CUBE_MM)
        grid = case.ct.grid.crop(box)
        yield (
            Volume(case.ct.array[box].copy(), grid),
            Mask.from_array(case.arteries.within(box), grid),
        )
