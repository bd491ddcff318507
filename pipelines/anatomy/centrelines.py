"""Centrelines through voxels that may be artery: cheapest paths, rooted where blood comes from."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from dicomnode.sdk import Array, Grid, Mask, Volume

_GAP_MM, _GAP_COST = 5.0, 25.0
_LEAST_SURE_MM3 = 4.0
_SPUR_VOXELS = 4
_FORWARD = [way for way in itertools.product((-1, 0, 1), repeat=3) if way > (0, 0, 0)]


Roots = Callable[[Array, Array], Sequence[int]]
"""Given one tree's voxels and their depths under its wall, the positions at which blood enters."""


@dataclass(frozen=True)
class Voxels:
    """The voxels of a grid that may be artery, with two probabilities for each."""

    grid: Grid
    indices: Array
    lumen: Array
    course: Array
    """Of lying in an artery or beside its centreline, so that even the finest is unbroken."""

    def mask(self, chosen: Array, on: Grid) -> Mask:
        """The lumen in some of the voxels, on a scan's own grid."""
        chosen = chosen & (self.lumen > 0.03)
        if not chosen.any():
            return Mask.empty(on)
        at = self.indices[chosen]
        box = tuple(
            slice(int(low), int(high) + 1) for low, high in zip(at.min(0), at.max(0), strict=True)
        )
        box = self.grid.widened(box, (2, 2, 2))
        shares = np.zeros(self.grid.crop(box).shape, np.uint8)
        shares[*(at - [side.start for side in box]).T] = self.lumen[chosen] * 255
        return Volume(shares, self.grid.crop(box)).above(127, on=on)


@dataclass(frozen=True)
class Skeleton:
    """Points of trees. A parent comes before its children, and a root's is -1."""

    points_lps: Array
    parents: Array
    diameters_mm: Array
    """From the network's lumen: good enough to tell a branch from a twig."""

    def route(self, node: int) -> Array:
        """The nodes from a root to this one."""
        nodes = [node]
        while self.parents[nodes[-1]] >= 0:
            nodes.append(self.parents[nodes[-1]])
        return np.array(nodes[::-1])

    @cached_property
    def steps_lps(self) -> Array:
        """The move from each node's parent to it."""
        moves = self.points_lps - self.points_lps[self.parents]
        return np.asarray(moves * (self.parents >= 0)[:, None])

    def summed(self, values: Array) -> Array:
        """For each node, the sum of the nodes' values along its route."""
        sums = values.astype(float).tolist()
        for node, parent in enumerate(self.parents.tolist()):
            sums[node] += sums[parent] if parent >= 0 else 0
        return np.array(sums)

    @cached_property
    def along_mm(self) -> Array:
        """Each node's distance from its root."""
        return self.summed(np.linalg.norm(self.steps_lps, axis=1))

    @cached_property
    def reach_mm(self) -> Array:
        """The length of the longest way on from each node."""
        ends = self.along_mm.tolist()
        for node, parent in reversed(list(enumerate(self.parents.tolist()))):
            if parent >= 0:
                ends[parent] = max(ends[parent], ends[node])
        return np.asarray(ends - self.along_mm)

    @property
    def tips(self) -> Array:
        """The nodes without children."""
        return np.setdiff1d(np.arange(len(self.parents)), self.parents)

    def side_reach_mm(self, route: Array) -> Array:
        """For each node of a route, the length of the longest branch that leaves it there."""
        side = np.zeros(len(self.parents))
        others = np.setdiff1d(np.flatnonzero(self.parents >= 0), route)
        np.maximum.at(side, self.parents[others], self.reach_mm[others])
        return np.asarray(side[route])


def trace(voxels: Voxels, roots_of: Roots) -> tuple[Skeleton, Array]:
    """The centrelines, and which voxels belong to them."""
    points = voxels.grid.to_lps(voxels.indices)
    voxel_mm3 = float(np.prod(voxels.grid.spacing_mm))
    first, second = _touching(voxels.indices, voxels.grid.shape)
    _, parts = csgraph.connected_components(_graph(first, second, 1.0, len(points)), directed=False)
    kept = (np.bincount(parts, voxels.course > 0.5) * voxel_mm3 >= _LEAST_SURE_MM3)[parts]
    if not kept.any():
        return Skeleton(np.empty((0, 3)), np.empty(0, int), np.empty(0)), kept
    number = np.cumsum(kept) - 1
    first, second = number[first[kept[first]]], number[second[kept[second]]]
    points, parts, course = points[kept], parts[kept], voxels.course[kept]
    depths = _depths_mm(points, course, first, second)
    ease = course**2 * depths
    costs = (
        np.linalg.norm(points[first] - points[second], axis=1) * 2 / (ease[first] + ease[second])
    )
    graph = _graph(first, second, costs, len(points)) + _bridges(points, parts, depths)
    _, trees = csgraph.connected_components(graph, directed=False)
    each = np.split(np.argsort(trees), np.cumsum(np.bincount(trees))[:-1])
    roots = np.concatenate([own[list(roots_of(points[own], depths[own]))] for own in each])
    cost, before, _ = csgraph.dijkstra(graph, False, roots, True, min_only=True)
    tree = KDTree(points)
    centres, parents = _branches(tree, course, depths, cost, before, np.cbrt(voxel_mm3))
    areas = np.bincount(KDTree(centres).query(points)[1], voxels.lumen[kept], len(centres))
    return Skeleton(centres, parents, _diameters(centres, parents, areas * voxel_mm3)), kept


def _graph(first: Array, second: Array, costs: Array | float, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.broadcast_to(costs, first.shape), (first, second)), (size, size))


def _touching(indices: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Every pair of voxels that share a face, an edge or a corner."""
    strides = np.array([(shape[1] + 1) * (shape[2] + 1), shape[2] + 1, 1])
    keys = indices @ strides
    order = np.argsort(keys)
    keys, pairs = keys[order], [np.empty((2, 0), np.int32)]
    for way in _FORWARD if len(keys) else ():
        found = np.searchsorted(keys, keys + strides @ way).clip(max=len(keys) - 1)
        there = keys[found] == keys + strides @ way
        pairs.append(np.array([order[there], order[found[there]]], np.int32))
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _depths_mm(points: Array, course: Array, first: Array, second: Array) -> Array:
    """Roughly, each voxel's distance from the wall."""
    neighbours = np.bincount(first, minlength=len(points)) + np.bincount(
        second, minlength=len(points)
    )
    rim = (neighbours < 22) | (course < 0.5)
    return np.asarray(KDTree(points[rim]).query(points)[0] + 0.3)


def _bridges(points: Array, parts: Array, depths: Array) -> sparse.csr_array:
    """A costly edge between each two parts that come close, for noise breaks a fine artery."""
    rim = np.flatnonzero(depths < 0.31)
    everywhere, pairs = KDTree(points[rim]), []
    largest = np.bincount(parts).argmax()
    for part in np.setdiff1d(parts, largest):
        own = rim[parts[rim] == part]
        near = KDTree(points[own]).sparse_distance_matrix(
            everywhere, _GAP_MM, output_type="ndarray"
        )
        near = np.sort(near[parts[rim[near["j"]]] != part], order="v")
        _, shortest = np.unique(parts[rim[near["j"]]], return_index=True)
        pairs += [(own[i], rim[j], gap * _GAP_COST) for i, j, gap in near[shortest]]
    first, second, costs = np.reshape(pairs, (-1, 3)).T
    return _graph(first.astype(int), second.astype(int), costs, len(points))


def _branches(
    voxels: KDTree, course: Array, depths: Array, cost: Array, before: Array, voxel_mm: float
) -> tuple[Array, Array]:
    """Follow the farthest voxel that no centreline explains back to one, until none is left."""
    points = voxels.data
    owners, explained = np.full(len(points), -1), course < 0.5
    centres: list[Array] = []
    parents: list[int] = []
    for tip in np.argsort(-cost):
        if explained[tip]:
            continue
        path = [tip]
        while before[path[-1]] >= 0 and owners[before[path[-1]]] < 0:
            path.append(before[path[-1]])
        path.reverse()
        parent = owners[before[path[0]]] if before[path[0]] >= 0 else -1
        for around in voxels.query_ball_point(points[path], depths[path] + 2.6 * voxel_mm):
            explained[around] = True
        if np.linalg.norm(np.diff(points[path], axis=0), axis=1).sum() < _SPUR_VOXELS * voxel_mm:
            continue
        cores = voxels.query_ball_point(points[path], depths[path] + 1.15 * voxel_mm)
        line = np.array([np.average(points[core], 0, course[core] ** 2) for core in cores])
        line = ndimage.gaussian_filter1d(line, 1.5, axis=0, mode="nearest")
        own = np.unique(np.concatenate(cores))
        own = own[owners[own] < 0]
        owners[own] = len(centres) + KDTree(line).query(points[own])[1]
        parents += [parent, *range(len(centres), len(centres) + len(line) - 1)]
        centres += list(line)
    return np.reshape(centres, (-1, 3)), np.array(parents, int)


def _diameters(centres: Array, parents: Array, volumes_mm3: Array) -> Array:
    """From the lumen's volume for each millimetre, along each unbranched run of nodes."""
    lengths = np.linalg.norm(centres - centres[parents], axis=1)
    starts = np.flatnonzero(parents != np.arange(len(parents)) - 1)
    lengths[starts] = lengths[0] = 0.5
    areas = [
        ndimage.gaussian_filter1d(volume, 4) / ndimage.gaussian_filter1d(length, 4).clip(0.05)
        for volume, length in zip(
            np.split(volumes_mm3, starts), np.split(lengths, starts), strict=True
        )
    ]
    return np.asarray(2 * np.sqrt(np.concatenate(areas) / np.pi))
