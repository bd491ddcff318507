"""Names the branches of the arch by where they run beside the windpipe, and not by their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dicomnode.sdk import Array

Name = Literal[
    "brachiocephalic",
    "common trunk",
    "right carotid",
    "left carotid",
    "left vertebral",
    "left subclavian",
    "aberrant right subclavian",
]
_RIGHT_MM, _ARM_MM = -10.0, 45.0
_THIN_MM, _SUBCLAVIAN_MM = 5.6, 7.0
_SEEN_MM = 18.0


@dataclass(frozen=True)
class Branch:
    """An artery that leaves the arch."""

    routes_lps: list[Array]
    """From its origin to each of its ends, the longest first."""
    diameter_mm: float

    @property
    def origin_lps(self) -> Array:
        """The middle of its opening in the aorta's wall."""
        return np.asarray(self.routes_lps[0][0])


def names_of(branches: Sequence[Branch], windpipe_lps: Array | None) -> list[Name | None]:
    """For branches in the order of the flow. None where the course does not settle it."""
    names: list[Name | None] = [None] * len(branches)
    if windpipe_lps is None:
        return names
    left = []
    for n, branch in enumerate(branches):
        routes = [route - windpipe_lps for route in branch.routes_lps]
        rightmost = min(routes, key=lambda route: route[-1, 0])
        if rightmost[-1, 0] < min(_RIGHT_MM, rightmost[0, 0] - 5):
            names[n] = _to_the_right(routes, rightmost)
        elif all(route[-1, 0] > 0 for route in routes) and _rise_mm(routes) > _SEEN_MM:
            left.append(n)
    if "aberrant right subclavian" in names:
        names = ["right carotid" if name == "brachiocephalic" else name for name in names]
    for n, name in zip(
        left, _on_the_left([branches[n] for n in left], names, windpipe_lps), strict=True
    ):
        names[n] = name
    return [name if names.count(name) == 1 else None for name in names]


def _rise_mm(routes: Sequence[Array]) -> float:
    return max(float(route[:, 2].max() - route[0, 2]) for route in routes)


def _to_the_right(routes: list[Array], rightmost: Array) -> Name:
    if rightmost[np.abs(rightmost[:, 0]).argmin(), 1] > 0:
        return "aberrant right subclavian"
    leftward = [route for route in routes if route[-1, 0] > max(8, route[0, 0] + 4)]
    return "common trunk" if leftward and _rise_mm(leftward) > 25 else "brachiocephalic"


def _on_the_left(
    branches: list[Branch], others: Sequence[Name | None], windpipe_lps: Array
) -> list[Name | None]:
    """The subclavian turns towards the arm. In a scan that ends before it does, it is named only
    if it is wide, lies hindmost, and the arteries of the head are accounted for."""
    names: list[Name | None] = [None] * len(branches)
    ends = [
        max((route[-1] for route in b.routes_lps), key=lambda p: p[0]) - windpipe_lps
        for b in branches
    ]
    has_trunk = "common trunk" in others
    for n, (branch, end) in enumerate(zip(branches, ends, strict=True)):
        is_last, is_thin = n == len(branches) - 1, branch.diameter_mm < _THIN_MM
        heads = has_trunk or (n > 0 and bool({"brachiocephalic", "right carotid"} & set(others)))
        hindmost = end[1] >= max(other[1] for other in ends) - 3
        if end[0] > max(_ARM_MM, branch.origin_lps[0] - windpipe_lps[0] + 15):
            names[n] = "left subclavian" if is_last else None
        elif is_last and heads and hindmost and branch.diameter_mm > _SUBCLAVIAN_MM:
            names[n] = "left subclavian"
        elif not is_last and is_thin and heads:
            names[n] = "left vertebral"
        elif n == 0 and not has_trunk and not is_last and not is_thin:
            names[n] = "left carotid"
    return names
