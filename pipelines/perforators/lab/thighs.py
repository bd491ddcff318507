"""A thigh as the simulator knows it: radii of bone, fascia and skin around the femur."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Volume
from pipelines.anatomy.legs import Leg
from pipelines.anatomy.planar import values_at
from pipelines.anatomy.tissues import BONE_FROM_HU

ANGLES_DEG = np.arange(-180.0, 180.0, 2.0)
SEPTUM_DEPTH = 0.5
"""Where the plane under rectus femoris and vastus lateralis lies, between bone and fascia."""


@dataclass(frozen=True)
class Thigh:
    """Tables over evenly spaced levels, and over `ANGLES_DEG` from the front towards lateral.

    A place is a level, an angle and a depth: 0 at the bone, 1 at the fascia and 2 at the skin.
    """

    side: int
    levels_mm: Array
    centres_mm: Array
    turns_deg: Array
    """How far the leg is turned outwards at each level. Angles turn with it."""
    radii_mm: Array
    """Of bone, fascia and skin, as (3, level, angle)."""
    septum_deg: Array
    """At each level, the angle of the septum between rectus femoris and vastus lateralis."""
    hip_mm: float
    length_mm: float
    """From the hip to the patella."""

    def at(self, z_mm: Array, angle_deg: Array, depth: Array) -> Array:
        """The patient coordinates of places."""
        z_mm, angle_deg, depth = np.broadcast_arrays(z_mm, angle_deg, depth)
        row = np.interp(z_mm, self.levels_mm, np.arange(len(self.levels_mm)))
        column = (angle_deg + 180) % 360 / 2
        wrapped = np.concatenate([self.radii_mm, self.radii_mm[..., :1]], axis=2)
        radius = ndimage.map_coordinates(wrapped, [depth, row, column], order=1, mode="nearest")
        turned = np.radians(angle_deg + np.interp(z_mm, self.levels_mm, self.turns_deg))
        x, y = (np.interp(z_mm, self.levels_mm, axis) for axis in self.centres_mm.T)
        x, y = x + self.side * radius * np.sin(turned), y - radius * np.cos(turned)
        return np.stack([x, y, z_mm], axis=1)

    def septum_at(self, z_mm: Array | float) -> Array:
        """The septum's angle at any levels."""
        return np.asarray(np.interp(z_mm, self.levels_mm, self.septum_deg))


def measured(leg: Leg, side: int, hip_mm: float) -> Thigh:
    """A real thigh's tables. Its layers are those that `anatomy` finds, and its septum a guess."""
    levels, steps = leg.tissues.levels_mm, np.arange(0.0, 150.0, 0.5)
    centres, angles = leg.shaft.at(levels), np.radians(ANGLES_DEG)
    ways = np.c_[side * np.sin(angles), -np.cos(angles), 0 * angles]
    rays = centres[:, None, None] + ways[:, None] * steps[:, None]

    def reach(volume: Volume) -> Array:
        inside = np.logical_and.accumulate(values_at(volume, rays) < 0, axis=2)
        return np.asarray(inside.sum(axis=2) * 0.5 - 0.25)

    fascia, skin = reach(leg.fascia.height), reach(leg.tissues.skin.height)
    dense = (values_at(leg.tissues.ct, rays) > BONE_FROM_HU) & (steps < fascia[..., None])
    bone = ndimage.maximum_filter((dense * steps * (steps < 40)).max(axis=2), (5, 9)) + 3
    radii = np.stack([np.minimum(bone, fascia - 4), fascia, np.maximum(skin, fascia + 1)])
    radii = ndimage.gaussian_filter(radii, (0, 0.7, 0.7), mode=("nearest", "nearest", "wrap"))
    return Thigh(side, levels, centres[:, :2], 0 * levels, radii, 0 * levels + 30, hip_mm, 390.0)
