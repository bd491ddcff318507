"""The lungs on CT or MR, at 5 mm, with the nodules and masses in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Grid, Mask, Model, Volume, union
from pipelines.anatomy import MODELS
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.field_of_view import FieldOfView

LUNG_MODELS = {"lungs": MODELS / "lungs"}
Side = Literal["right", "left"]
Zone = Literal["upper", "middle", "lower"]
SIDES: tuple[Side, ...] = ("right", "left")
_LEAST_PIECE_ML, _LEAST_PIECE_SHARE = 15.0, 0.1
_CUT_FACE_MM2 = 600
_SKETCH_MM = 3.0


@dataclass(frozen=True)
class Lungs:
    """Masks on the network's grid. A side that is not in view is empty."""

    logits: Mapping[str, Volume]
    sides: Mapping[Side, Mask]
    sketch: Volume
    """Every few pixels of the scan."""

    @cached_property
    def both(self) -> Mask:
        """Right and left."""
        return self.sides["right"] | self.sides["left"]

    @property
    def right_share(self) -> float:
        """The right lung's share of the volume, usually 0.54."""
        return self.sides["right"].volume_ml / self.both.volume_ml

    @cached_property
    def on_sketch(self) -> Mask:
        """Both lungs on the grid of `sketch`."""
        return self._on_sketch(self.both)

    @cached_property
    def whole(self) -> dict[Side, bool]:
        """Whether each lung is in view, and no more than a tip of it cut off."""
        view = FieldOfView(self.sketch)
        return {
            side: bool(mask) and view.cut_face_mm2(self._on_sketch(mask)) < _CUT_FACE_MM2
            for side, mask in self.sides.items()
        }

    @cached_property
    def outside_mm(self) -> Volume:
        """The distance to the lungs."""
        grid = self.both.grid
        distance = ndimage.distance_transform_edt(~self.both.full(), grid.spacing_mm)
        return Volume(distance.astype(np.float32), grid)

    def side_of(self, point_lps: Array) -> Side:
        """The nearer lung."""
        present = [side for side in SIDES if self.sides[side]]
        return min(present, key=lambda side: self._nearest(side, point_lps)[1])

    def zone_of(self, point_lps: Array) -> Zone:
        """The third of its lung's height; as the network judges it, if the lung is cut off."""
        side = self.side_of(point_lps)
        if self.whole[side]:
            height = self.place_in(side, point_lps)[2]
            return "upper" if height > 2 / 3 else "lower" if height < 1 / 3 else "middle"
        index = tuple(self._nearest(side, point_lps)[0])
        upper, lower = (self.logits[zone].array[index] for zone in ("upper", "lower"))
        return "middle" if max(upper, lower) < 0 else "upper" if upper > lower else "lower"

    def place_in(self, side: Side, points_lps: Array) -> Array:
        """From 0 to 1 across a lung's box: leftward, backward and headward."""
        low, high = self.sides[side].bounds_lps(self.both.grid.spacing_mm[0] / 2)
        return np.asarray((points_lps - low) / (high - low))

    def _nearest(self, side: Side, point_lps: Array) -> tuple[Array, float]:
        mask = self.sides[side]
        indices = mask.indices
        apart = np.linalg.norm(indices - mask.grid.to_index(point_lps), axis=1)
        return indices[apart.argmin()], float(apart.min())

    def _on_sketch(self, mask: Mask) -> Mask:
        return Volume(mask.full(), mask.grid).above(0.5, on=self.sketch.grid)


def find_lungs(chest: Chest, model: Model) -> Lungs:
    """Look for lungs in a whole scan."""
    scan = chest.volume
    grid = model.grid_over(scan.grid)
    logits = model.logits(chest.read(grid, air_beyond=True), grid)
    right, left = (special.expit(logits[side].array) for side in SIDES)
    pieces = Mask.from_array(right + left > 0.5, grid).components(least_ml=_LEAST_PIECE_ML)
    kept = [piece for piece in pieces if piece.volume_ml > _LEAST_PIECE_SHARE * pieces[0].volume_ml]
    both = union(kept, grid)
    is_right = Mask.from_array(right > left, grid)
    halves = (both & is_right, both - is_right)
    sides = {
        side: half if half.volume_ml > _LEAST_PIECE_ML else Mask.empty(grid)
        for side, half in zip(SIDES, halves, strict=True)
    }
    return Lungs(logits, sides, _sketch(scan))


def _sketch(scan: Volume) -> Volume:
    grid = scan.grid
    rows, columns = (max(int(_SKETCH_MM / step), 1) for step in grid.spacing_mm[1:])
    array = scan.array[:, ::rows, ::columns]
    steps = grid.steps_lps * np.array([[1], [rows], [columns]])
    return Volume(array, Grid(array.shape, grid.origin_lps, steps, grid.slice_offsets))
