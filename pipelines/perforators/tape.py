"""Distances over the skin, as a tape measure gives them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicomnode.sdk import Array
from pipelines.anatomy.curves import evenly, length_mm
from pipelines.anatomy.planar import Surface


def taut(skin: Surface, start_lps: Array, end_lps: Array) -> Array:
    """The shortest way over the skin between two points on it."""
    points = np.array([start_lps, end_lps])
    # Coarse to fine, since a long tape of many points would take thousands of pulls to settle.
    while np.linalg.norm(points[1] - points[0]) > 12:
        points = np.insert(points, range(1, len(points)), (points[1:] + points[:-1]) / 2, axis=0)
        for _ in range(12):
            points[1:-1] = skin.nearest((points[:-2] + 2 * points[1:-1] + points[2:]) / 4)
    return points


@dataclass(frozen=True)
class Line:
    """The line that a surgeon draws from the iliac spine to the patella's lateral border."""

    skin: Surface
    spine_lps: Array
    patella_lps: Array
    """Both are marks on the skin."""
    side: int

    @cached_property
    def points_lps(self) -> Array:
        """Evenly spaced, from the spine down."""
        return evenly(taut(self.skin, self.spine_lps, self.patella_lps), 0.25)

    @property
    def length_mm(self) -> float:
        """From end to end."""
        return length_mm(self.points_lps)

    def offsets_mm(self, point_lps: Array) -> tuple[float, float] | None:
        """Along the line from its middle, then square to it; distal and lateral are positive.

        None for a point beyond either end.
        """
        line = self.points_lps
        foot = int(np.linalg.norm(line - point_lps, axis=1).argmin())
        for _ in range(4):  # slide the tape's end until it meets the line squarely
            way = line[min(foot + 60, len(line) - 1)] - line[max(foot - 60, 0)]
            way /= np.linalg.norm(way)
            tape = taut(self.skin, line[foot], point_lps)
            first = tape[min(2, len(tape) - 1)] - tape[0]
            slide_mm = length_mm(tape) * (first @ way) / max(np.linalg.norm(first), 1e-9)
            foot = int(np.clip(foot + round(slide_mm / 0.25), 0, len(line) - 1))
        if foot in (0, len(line) - 1):
            return None
        lateral = self.side * np.cross(self.skin.normals(line[foot]), way)
        along_mm = (foot / (len(line) - 1) - 0.5) * self.length_mm
        return along_mm, length_mm(tape) * float(np.sign(first @ lateral))
