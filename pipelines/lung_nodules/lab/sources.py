"""What the nodule networks' patches are made from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Grid, Triple, Volume
from pipelines.anatomy.lab import chest_mr
from pipelines.anatomy.lab.datasets import Scan, scans
from pipelines.anatomy.lab.scenes import Host, Scene, Stamps, hosts
from pipelines.anatomy.lab.stamps import central_nodule
from pipelines.lung_nodules.views import size_of


class Patch:
    """A real nodule in its own lung."""

    def __init__(self, scan: Scan) -> None:
        self.name, self.ct = scan.folder.name, scan.image()
        self.nodule, self.is_sure = central_nodule(scan)
        self.centre_lps, self.size_mm = self.nodule.bounds_lps().mean(axis=0), size_of(self.nodule)
        masks = scan.masks()
        self.marked = masks["nodule"] | masks["doubtful"]
        self._label = Volume(self.marked.full(), self.ct.grid)

    def scene(self, grid: Grid, spacing_mm: Triple) -> Scene:
        """The view on a grid. What lies beyond the patch is not known."""
        image = self.ct.on(grid).array
        return Scene(image, np.ones_like(image), self._label.on(grid, outside=-1).array, spacing_mm)


class Sources:
    """The chests, patches and stamps of one split."""

    def __init__(self, data: Path, split: Split) -> None:
        self.hosts, self.stamps = hosts(data, split), Stamps(data, split)
        self.patches = [Patch(scan) for scan in scans(data, split, "nodule_patches")]

    def host(self, rng: Generator) -> Host:
        """Any chest; more often one of LIDC's, in which small nodules are marked too."""
        weights = np.array([2.0 if host.name.startswith("lidc") else 1.0 for host in self.hosts])
        return self.hosts[rng.choice(len(weights), p=weights / weights.sum())]

    def patch(self, rng: Generator) -> Patch:
        """Any patch."""
        return self.patches[rng.integers(len(self.patches))]

    @staticmethod
    def contrast(rng: Generator, is_ct: bool) -> chest_mr.Contrast | None:
        """Any MR contrast, or None for CT."""
        return None if is_ct else chest_mr.draw_contrast(rng, chest_mr.WEIGHTINGS[rng.integers(3)])


def draw_size(rng: Generator, is_ct: bool, largest_mm: float) -> float:
    """A diameter, more often small."""
    least_mm = 4.0 if is_ct else 8.5
    return float(least_mm * (largest_mm / least_mm) ** (rng.random() ** 1.7))


def patch_dice(
    model: TrainedModel, sample: Callable[[Generator], tuple[Array, Array]], count: int
) -> float:
    """Dice over the scored voxels of some patches, which are the same each time."""
    rng = np.random.default_rng(0)
    inputs, targets = zip(*(sample(rng) for _ in range(count)), strict=True)
    truth = np.array(targets)
    found = (model.each([list(one) for one in inputs]) > 0) & (truth >= 0)
    return float(2 * (found & (truth > 0.5)).sum() / max(found.sum() + (truth > 0.5).sum(), 1))
