"""Couinaud segments from the liver's shape alone, so that one model serves CT and MR."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Array, Code, Grid, Mask, Model, Volume, codes
from pipelines.anatomy import MODELS

COUINAUD_MODELS = {"couinaud": MODELS / "couinaud"}
NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII")
_SNOMED = (
    "71133005",
    "277956007",
    "277957003",
    "277958008",
    "277959000",
    "277960005",
    "277961009",
    "277962002",
)
SEGMENT = codes.private("COUINAUD", "Couinaud (estimated)")
SEGMENT_CODES = {
    n: Code(code, "SCT", f"Segment {n}") for n, code in zip(NUMERALS, _SNOMED, strict=True)
}
GRID_SHAPE, GRID_STEP_MM = (48, 48, 56), 6.0


def grid_around(liver: Mask) -> Grid:
    """A grid of one size, centred on the liver's box."""
    half = (np.array(GRID_SHAPE[::-1]) - 1) * GRID_STEP_MM / 2
    centre = liver.bounds_lps().mean(axis=0)
    return Grid.axial(np.array([centre - half, centre + half]), (GRID_STEP_MM,) * 3)


def shape_channels(liver: Array) -> list[Array]:
    """The liver's share of each voxel, and its position along each axis in standard deviations."""
    channels = [2 * liver - 1]
    for axis in np.ogrid[tuple(slice(n) for n in liver.shape)]:
        offset = axis - (axis * liver).sum() / liver.sum()
        spread = np.sqrt((offset**2 * liver).sum() / liver.sum())
        channels.append((liver * offset / max(spread, 1)).astype(np.float32))
    return channels


@dataclass(frozen=True)
class Segments:
    """Each segment's logit, by its numeral."""

    logits: Mapping[str, Volume]

    def split(self, mask: Mask) -> dict[str, Mask]:
        """A part of the liver, or all of it, divided among the segments."""
        grid = mask.grid.crop(mask.box)
        best, owner = np.full(grid.shape, -np.inf, np.float32), np.zeros(grid.shape, np.uint8)
        for number, numeral in enumerate(NUMERALS):
            logit = self.logits[numeral].on(grid).array
            owner[logit > best] = number
            np.maximum(best, logit, out=best)
        return {
            numeral: Mask.from_array(mask.array & (owner == number), mask.grid, mask.box)
            for number, numeral in enumerate(NUMERALS)
        }


def segments_of(liver: Mask, model: Model) -> Segments:
    """The segments of a whole liver."""
    grid = grid_around(liver)
    return Segments(model.logits(shape_channels(liver.share_on(grid, outside=0)), grid))
