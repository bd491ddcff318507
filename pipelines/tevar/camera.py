"""Where an X-ray was taken from, in the CT's patient coordinates."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from dicomnode.sdk import Array


def axes_at(primary_deg: float, secondary_deg: float) -> Array:
    """A picture's right, down and ahead, for a C-arm's angles (PS3.3 C.8.7.5.1.2).

    The angles are the detector's longitude, towards the patient's left, and its latitude,
    towards the head. The picture is upright, and seen from the detector.
    """
    longitude, latitude = np.radians([primary_deg, secondary_deg])
    right = np.array([np.cos(longitude), np.sin(longitude), 0])
    level = np.array([np.sin(longitude), -np.cos(longitude), 0])
    ahead = level * np.cos(latitude) + np.array([0, 0, np.sin(latitude)])
    return np.array([right, np.cross(right, ahead), ahead])


def laid_out(axes: Array, turn: Array) -> Array:
    """The axes of a picture that is turned or mirrored, by a matrix on (right, down)."""
    return np.concatenate([turn @ axes[:2], axes[2:]])


@dataclass(frozen=True, eq=False)
class Pose:
    """The axes of a picture as rows, which may be mirrored, and the point at the isocentre."""

    axes: Array
    isocentre_lps: Array
    source_mm: float
    """From the source to the isocentre."""

    @property
    def source_lps(self) -> Array:
        """The focal spot."""
        return np.asarray(self.isocentre_lps - self.source_mm * self.axes[2])

    def moved(self, step: Array) -> "Pose":
        """With the patient shifted (mm), and turned (radians) about the isocentre, on its axes."""
        axes = Rotation.from_rotvec(step[3:]).as_matrix() @ self.axes
        return replace(self, axes=axes, isocentre_lps=self.isocentre_lps - step[:3] @ axes)

    def flat_mm(self, points_lps: ArrayLike) -> Array:
        """Where points appear, right of and below the middle, at the isocentre's scale."""
        seen = (np.asarray(points_lps) - self.source_lps) @ self.axes.T
        return np.asarray(seen[..., :2] / seen[..., 2:] * self.source_mm)

    def matrix(self, screen: "Screen") -> Array:
        """From LPS to a screen's (column, row), with the third row in millimetres of depth."""
        row, column = (np.array(screen.shape) - 1) / 2
        down, across = self.source_mm / np.array(screen.pixel_mm)
        lens = np.array([[across, 0, column], [0, down, row], [0, 0, 1]])
        return np.asarray(lens @ np.c_[self.axes, -self.axes @ self.source_lps])


@dataclass(frozen=True)
class Screen:
    """Pixels about the central ray. Their size is given at the isocentre, and by row first."""

    shape: tuple[int, int]
    pixel_mm: tuple[float, float]

    @classmethod
    def square(cls, side: int, pixel_mm: float) -> "Screen":
        """As many rows as columns."""
        return cls((side, side), (pixel_mm, pixel_mm))

    @property
    def offsets_mm(self) -> tuple[Array, Array]:
        """Of each column to the right, as one row; and of each row downwards, as one column."""
        down, right = (
            (np.arange(n) - (n - 1) / 2) * mm
            for n, mm in zip(self.shape, self.pixel_mm, strict=True)
        )
        return right[None], down[:, None]


def projected(matrix: ArrayLike, points_lps: ArrayLike) -> Array:
    """(column, row) of points."""
    rows = np.asarray(matrix)
    seen = np.asarray(points_lps) @ rows[:, :3].T + rows[:, 3]
    return np.asarray(seen[..., :2] / seen[..., 2:])


def pose_of(matrix: ArrayLike, screen: Screen, source_mm: float) -> Pose:
    """The inverse of `Pose.matrix`."""
    lens = Pose(np.eye(3), np.array([0, 0, source_mm]), source_mm).matrix(screen)[:, :3]
    placed = np.linalg.solve(lens, np.asarray(matrix, float))
    axes = placed[:, :3]
    return Pose(axes, source_mm * axes[2] - placed[:, 3] @ axes, source_mm)
