"""The cubes in which the classifier and RUNet see a nodule. They grow with it."""

from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Array, Grid, Mask, Model, Triple

INPUTS = ("ct", "mr", "voxel_size")
Mirrors = tuple[tuple[int, ...], ...]
MIRRORS: Mirrors = ((), (0, 1), (0, 2), (1, 2))


@dataclass(frozen=True)
class View:
    """A cube of `side` voxels, of which a nodule spans `span` unless they would be too fine."""

    side: int
    span: float
    finest_ct_mm: float
    finest_mr_mm: float

    def spacing_mm(self, size_mm: float, is_ct: bool) -> Triple:
        """The voxels for a nodule of about this size."""
        step = max(size_mm / self.span, self.finest_ct_mm if is_ct else self.finest_mr_mm)
        return step, step, step

    def grid(self, centre_lps: Array, size_mm: float, is_ct: bool) -> Grid:
        """The upright cube around a point."""
        spacing = self.spacing_mm(size_mm, is_ct)
        half = spacing[0] * (self.side - 1) / 2
        return Grid.axial(np.array([centre_lps - half, centre_lps + half]), spacing)


CLASSIFIER_VIEW = View(side=24, span=11, finest_ct_mm=1.25, finest_mr_mm=2.5)
OUTLINE_VIEW = View(side=32, span=19, finest_ct_mm=0.8, finest_mr_mm=1.3)


def with_size(channels: list[Array], spacing_mm: Triple) -> list[Array]:
    """The scan's channels, and one that tells how large a voxel is."""
    return [*channels, np.full_like(channels[0], np.log(spacing_mm[0] / 1.5))]


def size_of(mask: Mask) -> float:
    """The longest side of the box around a mask."""
    return float(np.max(np.array(mask.array.shape) * mask.grid.spacing_mm))


def from_all_sides(model: Model, cube: list[Array], mirrors: Mirrors = MIRRORS) -> Array:
    """The mean of a network's logits for a cube's mirror images."""
    logits = model.each([[np.flip(channel, axes) for channel in cube] for axes in mirrors])
    return np.asarray(
        np.mean([np.flip(one[0], a) for one, a in zip(logits, mirrors, strict=True)], axis=0)
    )
