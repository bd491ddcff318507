"""Names the arteries of a thigh by where they run, and finds those that pierce the fascia."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dicomnode.sdk import Array
from pipelines.anatomy.centrelines import Skeleton

Source = Literal["descending", "oblique", "transverse", "ascending", "femoral", "deep femoral"]
SIZEABLE_MM = 1.5
_TRUNK_MM = 4.0
_LEAST_DROP_MM = 50.0
_THROUGH_MM = 0.5
"""How far past the fascia an artery must be seen."""
_FROM_DEPTH_MM = 5.0
_SAME_MM = 5.0


@dataclass(frozen=True)
class Piercing:
    """An artery that passes through the deep fascia."""

    route: Array
    """The nodes from the root to its end in the fat."""
    along_mm: float
    """Where on the route it crosses."""
    point_lps: Array


@dataclass(frozen=True)
class Supply:
    """Where a perforator comes from. What could not be traced is None."""

    source: Source | None
    origin: int | None
    """The node at which the source branch arises."""
    leaves: int
    """The node at which the perforator leaves it, or is first seen."""


@dataclass(frozen=True)
class Branches:
    """A skeleton, with each node's place in the thigh."""

    skeleton: Skeleton
    heights_mm: Array
    """Over the deep fascia."""
    angles_deg: Array
    """Around the femur, from the front towards lateral."""

    def piercings(self) -> list[Piercing]:
        """Each place where an artery from the depth comes out, once."""
        tree, found = self.skeleton, list[Piercing]()
        for tip in sorted(tree.tips, key=lambda tip: -self.heights_mm[tip]):
            route = tree.route(tip)
            heights = self.heights_mm[route]
            risen = np.where(np.minimum.accumulate(heights) < -_FROM_DEPTH_MM, heights, -np.inf)
            # The femoral artery itself lies at the fascia in the groin, so trunks do not count.
            risen[: np.flatnonzero(np.r_[True, tree.diameters_mm[route] > _TRUNK_MM])[-1]] = -np.inf
            out = int(np.minimum(risen, 3).argmax())
            if risen[out] < _THROUGH_MM:
                continue
            last = np.flatnonzero(heights[:out] < 0)[-1]
            share = heights[last] / (heights[last] - heights[last + 1])
            weights, pair = np.array([1 - share, share]), route[last : last + 2]
            one = Piercing(route, weights @ tree.along_mm[pair], weights @ tree.points_lps[pair])
            if all(np.linalg.norm(one.point_lps - other.point_lps) > _SAME_MM for other in found):
                found.append(one)
        return found

    def _heaviest(self, weights: Array, least: float) -> Array:
        """The route along which some weights add up to most, if to `least`."""
        sums = self.skeleton.summed(weights)
        if not len(sums) or sums.max() < least:
            return np.empty(0, int)
        return self.skeleton.route(int(sums.argmax()))

    @cached_property
    def _falls_mm(self) -> Array:
        return np.asarray(-self.skeleton.steps_lps[:, 2] * (self.heights_mm < -2))

    @cached_property
    def _in_front(self) -> Array:
        thin = self.skeleton.diameters_mm < _TRUNK_MM + 1
        return np.asarray((self.angles_deg > -20) & (self.angles_deg < 110) & thin)

    @cached_property
    def _trunks(self) -> dict[Source, Array]:
        """The femoral and deep femoral arteries: the two largest that run down, not in front."""
        sizes = self.skeleton.diameters_mm
        bulk = self._falls_mm * sizes**2 * ~self._in_front * (sizes > 2.5)
        femoral = self._heaviest(bulk, 30 * _TRUNK_MM**2)
        bulk[femoral] = 0
        deep = self._heaviest(bulk, 20 * _TRUNK_MM**2)
        return {"femoral": femoral, "deep femoral": np.setdiff1d(deep, femoral)}

    @cached_property
    def _circumflex(self) -> Array:
        """The route of the longest thick artery down the front of the thigh."""
        sizes = np.minimum(self.skeleton.diameters_mm, 3)
        return self._heaviest(self._falls_mm * self._in_front * sizes * (sizes > 0.9), 10)

    def _exit(self, route: Array) -> int | None:
        """The position on a route at which it leaves the trunks."""
        on_trunk = np.flatnonzero(np.isin(route, np.concatenate(list(self._trunks.values()))))
        return int(on_trunk[-1]) if len(on_trunk) else None

    @cached_property
    def _fork(self) -> int | None:
        """The position on `_circumflex` of its last branching before it turns down."""
        if (start := self._exit(self._circumflex)) is None:
            return None
        levels = self.skeleton.points_lps[self._circumflex[start:], 2]
        level = np.maximum.accumulate(levels) - levels < 18
        forks = level & (self.skeleton.side_reach_mm(self._circumflex)[start:] > 20)
        return start + int(np.flatnonzero(np.r_[True, forks[1:]])[-1])

    @cached_property
    def descending_mm(self) -> float | None:
        """The diameter of the descending branch's first part, if the branch is sizeable."""
        route = self._circumflex[self._fork or 0 :]
        route = route[self._in_front[route]]
        if self._falls_mm[route].sum() < _LEAST_DROP_MM:
            return None
        along = self.skeleton.along_mm[route]
        size = float(np.median(self.skeleton.diameters_mm[route[along < along[0] + 50]]))
        return size if size >= SIZEABLE_MM else None

    def supply(self, piercing: Piercing) -> Supply:
        """A perforator's source branch."""
        tree = self.skeleton
        route = piercing.route[tree.along_mm[piercing.route] <= piercing.along_mm]
        along, sizes = tree.along_mm[route], tree.diameters_mm[route]
        joins = (tree.side_reach_mm(route) > 12) & (self.heights_mm[route] < -6)
        leaves = int(route[np.flatnonzero(np.r_[True, joins[1:]])[-1]])
        shared, out = int(np.isin(route, self._circumflex).sum()) - 1, self._exit(route)
        fork = None if self._fork is None else int(self._circumflex[self._fork])
        if shared < 0 or (out is not None and shared <= out):
            if out is None or sizes[out:][: len(route[out:]) // 2 + 1].mean() > 2.3:
                return Supply(None, None, leaves)
            trunk = next(name for name, nodes in self._trunks.items() if route[out] in nodes)
            return Supply(trunk, int(route[out]), int(route[out]))
        past_fork_mm = along[shared] - (-np.inf if fork is None else tree.along_mm[fork])
        drop_mm = tree.points_lps[route[shared], 2] - piercing.point_lps[2]
        if past_fork_mm < 8:
            source: Source = (
                "oblique" if drop_mm > 36 else "transverse" if drop_mm > -20 else "ascending"
            )
            return Supply(source, int(route[shared]), leaves)
        if (
            fork is None
            and tree.points_lps[self._circumflex, 2].max() - tree.points_lps[route[shared], 2] < 25
        ):
            return Supply(None, None, leaves)  # it may leave above the descending branch's origin
        own = sizes[shared:][along[shared:] < along[shared] + 50]
        if past_fork_mm < 55 and along[-1] - along[shared] > 75 and np.median(own) > SIZEABLE_MM:
            return Supply("oblique", int(route[shared]), leaves)
        return (
            Supply("descending", fork, leaves) if self.descending_mm else Supply(None, None, leaves)
        )
