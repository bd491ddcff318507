"""Random C-arm views, and all that a real detector adds to a line integral."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.sdk import Array
from pipelines.anatomy.curves import evenly
from pipelines.tevar.camera import Pose, Screen, axes_at, projected
from pipelines.tevar.xray import Frame

WATER_PER_MM = 0.02


@dataclass(frozen=True)
class View:
    """A C-arm's settings, and where the patient truly lies."""

    primary_deg: float
    secondary_deg: float
    detector_mm: float
    screen: Screen
    step: Array
    """From the arch at the isocentre, as `Pose.moved` takes it."""
    pose: Pose

    @classmethod
    def random(cls, rng: Generator, arch_lps: Array, pixels: int, wide: bool = False) -> "View":
        """Half in the paper's ranges, and half from RAO 70 to LAO 70. The arch is in the field.

        With `wide`, one in five is zoomed in, to a detector of 220 to 290 mm.
        """
        primary = rng.uniform(0, 50) if rng.random() < 0.5 else rng.uniform(-70, 70)
        secondary, source_mm = rng.uniform(-10, 10), rng.uniform(720, 820)
        detector_mm = rng.uniform(max(850, source_mm + 180), 1250)
        sides_mm = (220, 290) if wide and rng.random() < 0.2 else (290, 400)
        field_mm = rng.uniform(*sides_mm) * source_mm / detector_mm
        askew = rng.normal(size=3)
        askew *= np.radians(5) * np.cbrt(rng.random()) / np.linalg.norm(askew)
        step = np.r_[
            rng.uniform((-0.3, -0.35), (0.3, 0.15)) * field_mm, rng.uniform(-50, 50), askew
        ]
        pose = Pose(axes_at(primary, secondary), arch_lps, source_mm).moved(step)
        return cls(
            primary, secondary, detector_mm, Screen.square(pixels, field_mm / pixels), step, pose
        )

    def frame(self, pixels: Array) -> Frame:
        """A picture with this view's header."""
        geometry = self.primary_deg, self.secondary_deg, self.pose.source_mm, self.detector_mm
        return Frame(pixels, self.screen, *geometry, {})


def devices(rng: Generator, view: View, aorta_lps: Array) -> Array:
    """The line integral of a guide wire, a stent or both, in an aorta."""
    course = evenly(aorta_lps, 0.25)
    along, lines = np.arange(len(course)) * 0.25, []
    top, kind = along[course[:, 2].argmax()], rng.integers(3)
    if kind != 0:
        lines.append((course + 6 * np.sin(along[:, None] / 45 + rng.uniform(0, 6, 3)), 0.9))
    if kind != 1:
        ways = np.gradient(course, axis=0)
        first = np.cross(ways, (1, -0.3, 0))
        first, second = (
            v / np.linalg.norm(v, axis=1, keepdims=True) for v in (first, np.cross(ways, first))
        )
        turn = np.linspace(0, 2 * np.pi, 1100)
        for ring in np.arange(top, top + rng.uniform(80, 200), 18):
            at = np.searchsorted(along, ring + 14 * np.abs(turn * 8 / np.pi % 2 - 1)).clip(
                max=len(along) - 1
            )
            lines.append(
                (
                    course[at]
                    + 13 * (first[at] * np.cos(turn)[:, None] + second[at] * np.sin(turn)[:, None]),
                    0.2,
                )
            )
    image, pixel_mm = np.zeros(view.screen.shape), view.screen.pixel_mm[0]
    edges = [np.arange(n + 1) - 0.5 for n in view.screen.shape]
    for points, strength in lines:
        columns, rows = projected(view.pose.matrix(view.screen), points).T
        image += np.histogram2d(rows, columns, edges)[0] * strength * 0.25 / pixel_mm**2
    return np.asarray(ndimage.gaussian_filter(image, 0.45 / pixel_mm))


def exposed(rng: Generator, integral: Array, pixel_mm: float, raw: bool = False) -> Array:
    """A displayed or `raw` picture, with scatter, noise, gamma and collimation. Bone is dark."""
    primary = np.exp(-(integral - np.median(integral)).clip(-4 if raw else -2.2))
    blades = (rng.random(4) < 0.5) * rng.uniform(0.02, 0.14, 4) * len(integral)
    top, bottom, left, right = blades.astype(int)
    aperture = np.zeros(integral.shape)
    aperture[top : len(integral) - bottom, left : len(integral) - right] = 1
    aperture = ndimage.gaussian_filter(aperture, 1 / pixel_mm)
    scatter = rng.uniform(0.2, 1.2) * ndimage.gaussian_filter(primary, 35 / pixel_mm, truncate=2)
    photons = 10 ** rng.uniform(2.6, 3.8) * pixel_mm**2  # for each pixel, behind the median ray
    signal = ndimage.gaussian_filter(primary + scatter, 0.4 / pixel_mm) * (0.03 + 0.97 * aperture)
    image = rng.poisson(signal * photons) / photons
    if raw:
        return np.asarray(np.round(4095 * image / image.max()), np.int16)
    image = np.log(image + 0.08)
    low, high = np.percentile(image, (0.2, 99.8))
    image = np.clip((image - low) / (high - low), 0, 1) ** rng.uniform(0.6, 1.6)
    return np.asarray(np.round(4095 * image), np.int16)


def either_way(rng: Generator, pixels: Array) -> tuple[Array, int]:
    """One picture in four is inverted. The sign is 1 where bone is bright."""
    return (4095 - pixels, 1) if rng.random() < 0.25 else (pixels, -1)
