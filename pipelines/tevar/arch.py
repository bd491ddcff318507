"""The aorta, its centreline and the branches of its arch, from the 3D U-Net's answer."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from dicomnode.sdk import Array, Grid, Mask, Refusal, Volume
from pipelines.anatomy import curves, planar
from pipelines.anatomy.centrelines import Voxels, trace
from pipelines.tevar.naming import Branch

_LEAST_AORTA_ML, _LEAST_LIMB_MM = 40.0, 15.0
_BRANCH_STEP_MM, _LEAST_BRANCH_MM, _SAME_ORIGIN_MM = 1.0, 10.0, 5.0
_ROOTED_MM = 5.0
_ARCH_MM = 45.0
"""Branches of the arch arise no farther than this under its top."""
NO_ARCH = "No aortic arch is in view. Send a CT angiogram of the chest."


@dataclass(frozen=True)
class Arch:
    """The aorta on the network's grid, and its centreline in the direction of flow."""

    mask: Mask
    course_lps: Array

    @classmethod
    def of(cls, logit: Volume) -> "Arch":
        """The largest aorta, if it rises to an arch and falls again."""
        mask = logit.above(0).largest()
        if mask.volume_ml < _LEAST_AORTA_ML:
            raise Refusal(NO_ARCH)
        at = mask.indices
        skeleton, _ = trace(Voxels(mask.grid, at, np.ones(len(at)), np.ones(len(at))), _lower_end)
        route = skeleton.route(int(skeleton.along_mm.argmax()))
        course = curves.evenly(skeleton.points_lps[route[::-1]], 2.0)
        course = ndimage.gaussian_filter1d(course, 2.5, axis=0, mode="nearest")[6:]
        if (
            len(course) < 30
            or course[:, 2].max() - max(course[0, 2], course[-1, 2]) < _LEAST_LIMB_MM
        ):
            raise Refusal(NO_ARCH)
        return cls(mask, course)


def _lower_end(points_lps: Array, depths_mm: Array) -> list[int]:
    """Of the descending aorta, which ends lower than the ascending one, or behind it."""
    return [int((0.3 * points_lps[:, 1] - points_lps[:, 2] + depths_mm).argmax())]


def top_of(aorta: Mask) -> Array:
    """The top of the arch."""
    box = aorta.bounds_lps()
    box[0, 2] = box[1, 2] - 3
    near = aorta.grid.box_around(box)
    points = Mask.from_array(aorta.within(near), aorta.grid, near).points_lps
    return np.asarray(points[points[:, 2] >= points[:, 2].max() - 3].mean(axis=0))


def branches_of(arch: Arch, logits: dict[str, Volume], ct: Volume, blood_hu: float) -> list[Branch]:
    """The arteries that rise from the arch, in the order of the flow."""
    top, coarse = top_of(arch.mask), arch.mask.grid
    bounds = np.clip(top + np.array([[-130, -80, -_ARCH_MM], [110, 70, 100]]), *coarse.bounds_lps)
    grid = Grid.axial(bounds, (_BRANCH_STEP_MM,) * 3)
    aorta, branch = (special.expit(logits[name].on(grid).array) for name in ("aorta", "branches"))
    in_aorta = (aorta > branch) & (aorta + branch > 0.5) & (arch.mask.grown(2).share_on(grid) > 0.5)
    # The network's voxels join arteries that the scan shows apart.
    filled = np.clip(ct.on(grid).array / blood_hu / 0.75, 0, 1)
    in_branch = (aorta + branch > 0.45) & (branch > 0.2) & (filled > 0.45) & ~in_aorta
    if not (in_aorta.any() and in_branch.any()):
        return []
    # Paths start well inside the aorta, so that they cross its wall in the middle of an opening.
    height = Volume(_signed_mm(in_aorta), grid)
    at = np.argwhere(in_branch | (in_aorta & ndimage.maximum_filter(in_branch, 19)))

    def depths(points_lps: Array, _: Array) -> list[int]:
        heights_mm = planar.values_at(height, points_lps)
        return np.flatnonzero(heights_mm <= max(heights_mm.min(), -_ROOTED_MM)).tolist()

    sure = np.where(in_aorta, 1, np.minimum(aorta + branch, filled))[*at.T]
    skeleton, _ = trace(Voxels(grid, at, sure, sure), depths)
    heights_mm, points = planar.values_at(height, skeleton.points_lps), skeleton.points_lps
    found: list[list[Array]] = []
    for tip in sorted(skeleton.tips, key=lambda tip: -skeleton.along_mm[tip]):
        route = skeleton.route(tip)
        if heights_mm[route[0]] > 0 or heights_mm[route].max() < _LEAST_BRANCH_MM:
            continue
        route = route[np.flatnonzero(heights_mm[route] <= 0)[-1] :]
        same = (
            g for g in found if np.linalg.norm(points[g[0][0]] - points[route[0]]) < _SAME_ORIGIN_MM
        )
        if (group := next(same, None)) is None:
            found.append([route])
        else:
            group.append(route)
    branches = [
        Branch(
            [points[route] for route in routes],
            float(np.median(skeleton.diameters_mm[routes[0][6:24]])),
        )
        for routes in found
    ]
    return sorted(
        branches, key=lambda one: np.linalg.norm(arch.course_lps - one.origin_lps, axis=1).argmin()
    )


def _signed_mm(inside: Array) -> Array:
    """The height over a wall, measured on every second voxel and interpolated."""
    half = inside[::2, ::2, ::2]
    signed = np.where(
        half,
        0.5 - ndimage.distance_transform_edt(half),
        ndimage.distance_transform_edt(~half) - 0.5,
    )
    return np.asarray(
        ndimage.affine_transform(
            signed * 2 * _BRANCH_STEP_MM, np.eye(3) / 2, 0, inside.shape, order=1, mode="nearest"
        )
    )


def windpipe_near(ct: Volume, top_lps: Array) -> Array | None:
    """The middle of the windpipe a little above the arch: the largest round hole near it."""
    bounds = np.clip(top_lps + np.array([[-85, -70, 0], [50, 60, 30]]), *ct.grid.bounds_lps)
    around = ct.on(Grid.axial(bounds, (3.0, 1.0, 1.0)))
    found = []
    for index, hu in enumerate(around.array):
        holes, count = ndimage.label(hu < -650)
        areas = np.bincount(holes.ravel(), minlength=count + 1)
        areas[[0, *holes[[0, -1]].ravel(), *holes[:, [0, -1]].ravel()]] = 0
        fits = [
            n
            for n in np.flatnonzero((areas > 60) & (areas < 750))
            if planar.depth(holes == n).max() ** 2 * np.pi > 0.4 * areas[n]
        ]
        if fits:
            found.append(
                (index, *ndimage.center_of_mass(holes == max(fits, key=lambda n: areas[n])))
            )
    return around.grid.to_lps(np.median(found, axis=0)) if len(found) > 1 else None


def opening_angles(course_lps: Array) -> tuple[float, float] | None:
    """The C-arm's primary and secondary angle that look squarely at the plane of the arch."""
    arch = course_lps[course_lps[:, 2] > course_lps[:, 2].max() - 35]
    normal = np.linalg.svd(arch - arch.mean(axis=0))[2][2]
    x, y, z = normal * -np.sign(normal[1])
    return (
        (float(np.degrees(np.arctan2(x, -y))), float(np.degrees(np.arcsin(z))))
        if abs(z) < 0.6
        else None
    )


def diameters_along(aorta: Mask, course_lps: Array, at: Array) -> list[float | None]:
    """That of a circle with the area of each section. None where the scan cuts the section."""
    first, second = curves.frames_along(course_lps)
    turn, radii = (
        np.linspace(0, 2 * np.pi, 32, endpoint=False)[:, None, None],
        np.arange(0.25, 55, 0.5),
    )
    box = aorta.grid.widened(aorta.box, (2, 2, 2))
    shares, sizes = Volume(aorta.within(box).view(np.uint8), aorta.grid.crop(box)), []
    for n in at:
        rays = course_lps[n] + (first[n] * np.cos(turn) + second[n] * np.sin(turn)) * radii[:, None]
        inside = np.logical_and.accumulate(planar.values_at(shares, rays) > 0.5, axis=1)
        index = aorta.grid.to_index(rays[inside])
        is_whole = (
            len(index) and (index > 0).all() and (index < np.array(aorta.grid.shape) - 1).all()
        )
        sizes.append(float(np.sqrt(np.mean(inside.sum(axis=1) ** 2.0))) if is_whole else None)
    return sizes
