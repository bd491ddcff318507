"""Compares an X-ray with the CT's radiographs at one scale, and improves a pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage, optimize
from skimage.metrics import normalized_mutual_information

from dicomnode.sdk import Array
from pipelines.tevar.camera import Pose, Screen
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame

Measure = Literal["cross-correlation", "mutual information"]
PIXELS_MM = (4.0, 2.2, 1.3)
"""Coarse to fine."""
_MOST_FIELD_MM = 340.0
_OF_A_BREATH = np.array([1, 1, 0, 1, 0, 1])
_UNITS = np.array([1, 1, 8, 0.015, 0.015, 0.012])
"""Steps of each parameter that change a picture about alike."""


@dataclass(frozen=True)
class Fit:
    """A pose, and how well it matches: from about 0 for chance, to 1."""

    pose: Pose
    sign: int
    """1 where bone is bright, and -1 where it is dark."""
    similarity: float = 0.0
    area_mm2: float = 0.0
    """Of the picture that was compared."""


class Detail:
    """Brings out edges within a mask, each to the strength of those around it.

    That undoes scatter, gamma and exposure, and a wire then counts for no more than a rib.
    """

    def __init__(self, mask: Array, pixel_mm: float) -> None:
        self.mask = mask.astype(np.float32)
        fine = max(0.6, 1.2 / pixel_mm)
        self._sigmas = fine, 3.2 * fine, 4 + 6 / pixel_mm
        self._covers = [self._blurred(self.mask, n) + 1e-4 for n in range(3)]

    def _blurred(self, image: Array, scale: int) -> Array:
        sigma = self._sigmas[scale]
        return np.asarray(ndimage.gaussian_filter(image, sigma, truncate=2.5, mode="constant"))

    def mean(self, image: Array, scale: int = 2) -> Array:
        """Over each pixel's surroundings."""
        return np.asarray(self._blurred(image * self.mask, scale) / self._covers[scale])

    def band(self, image: Array) -> Array:
        """The edges, at their own strength."""
        return np.asarray((self.mean(image, 0) - self.mean(image, 1)) * self.mask)

    def gain(self, band: Array) -> Array:
        """What evens them out; faint ones are not raised without limit."""
        power = self.mean(band**2)
        usual = np.median(power[self.mask > 0]) if self.mask.any() else 0.0
        return np.asarray(self.mask / np.sqrt(power + 0.3 * usual + 1e-12))

    def __call__(self, image: Array) -> Array:
        band = self.band(image)
        return np.asarray(np.clip(band * self.gain(band), -2.5, 2.5))


class Level:
    """One frame at one scale."""

    def __init__(self, scene: Scene, frame: Frame, pixel_mm: float) -> None:
        field_mm = np.minimum(
            np.multiply(frame.screen.shape, frame.screen.pixel_mm), _MOST_FIELD_MM
        )
        rows, columns = (field_mm / pixel_mm).astype(int).tolist()
        self.scene, self.pixel_mm = scene, pixel_mm
        self.screen = Screen((rows, columns), (pixel_mm, pixel_mm))
        self.image, self.exposed = frame.on(self.screen), frame.exposed_on(self.screen)

    def _detail(self, pose: Pose) -> Detail:
        return Detail(self.exposed & self.scene.trusted(pose, self.screen), self.pixel_mm)

    def on_spine(self, fit: Fit, rounds: int) -> Fit:
        """With the spine fitted by itself: the ribs move with the breath, and the arch hardly.

        It is too slender to show its depth or its turn about itself, so those are kept.
        """
        spine = self.scene.spine
        rest = self.scene.cast(fit.pose, self.screen)[0] - spine.cast(fit.pose, self.screen)[0]
        return replace(fit, pose=self._descend(fit, rounds, spine.cast, rest, _OF_A_BREATH).pose)

    def refined(self, fit: Fit, rounds: int) -> Fit:
        """With the whole chest as one rigid body."""
        return self._descend(
            fit, rounds, self.scene.cast, np.zeros(self.screen.shape, np.float32), np.ones(6)
        )

    def _descend(
        self,
        fit: Fit,
        rounds: int,
        cast: Callable[[Pose, Screen], Array],
        still: Array,
        free: Array,
    ) -> Fit:
        """By Gauss-Newton steps, which discount the parts of the picture that disagree."""
        pose, detail = fit.pose, self._detail(fit.pose)
        area_mm2 = float(detail.mask.sum()) * self.pixel_mm**2
        if area_mm2 < 1500:
            return Fit(pose, fit.sign)
        seen, still = fit.sign * detail(self.image), detail.band(still)
        for _ in range(rounds):
            plain, deep = (detail.band(one) for one in cast(pose, self.screen))
            gain = detail.gain(plain + still)
            made = np.clip((plain + still) * gain, -2.5, 2.5)
            found = Fit(pose, fit.sign, _correlation(seen, made), area_mm2)
            share = max(found.similarity, 0.25)
            misfit = seen - share * made
            agreement = np.clip(detail.mean(seen * made), 0.15, 1)
            weights = np.ravel(agreement / (1 + misfit**2 / 2))
            slopes = (
                self._slopes(pose, plain, deep) * (share * gain.ravel()) * (free * _UNITS)[:, None]
            )
            normal = (slopes * weights) @ slopes.T
            damping = 2e-3 * np.trace(normal) / 6 + 1e-9
            step = np.linalg.solve(
                normal + damping * np.eye(6), slopes @ (weights * misfit.ravel())
            )
            if np.abs(step).max() < 0.025 * self.pixel_mm:
                break
            pose = pose.moved(_UNITS * step * min(1.2, 1.5 * self.pixel_mm / np.abs(step).max()))
        return found

    def _slopes(self, pose: Pose, plain: Array, deep: Array) -> Array:
        """How each pixel changes with each of the six parameters of `Pose.moved`."""
        x, y = (mm / pose.source_mm for mm in self.screen.offsets_mm)
        (ay, ax), (by, bx) = (
            np.gradient(one, self.pixel_mm / pose.source_mm) for one in (plain, deep)
        )
        cx, cy, outward = (ax - bx) / pose.source_mm, (ay - by) / pose.source_mm, x * ax + y * ay
        slopes = [-cx, -cy, x * cx + y * cy, by + y * outward, -bx - x * outward, y * ax - x * ay]
        return np.reshape(slopes, (6, -1))

    def by_powell(self, fit: Fit, measure: Measure, most_pictures: int) -> Fit:
        """By Powell's method, as the paper has it."""
        detail = self._detail(fit.pose)
        inside, seen = detail.mask > 0, fit.sign * detail(self.image)
        if inside.sum() < 100:
            return fit

        def cost(step: Array) -> float:
            made = self.scene.cast(fit.pose.moved(step * _UNITS), self.screen)[0]
            if measure == "cross-correlation":
                return -_correlation(seen, detail(made))
            return -float(normalized_mutual_information(self.image[inside], made[inside], bins=24))

        ways = np.eye(6)[[0, 1, 5, 2, 3, 4]] * self.pixel_mm
        options = {"maxfev": most_pictures, "xtol": 0.05, "ftol": 1e-3, "direc": ways}
        found = optimize.minimize(cost, np.zeros(6), method="Powell", options=options)
        return Fit(fit.pose.moved(np.clip(found.x, -60, 60) * _UNITS), fit.sign, -found.fun)


def _correlation(first: Array, second: Array) -> float:
    return float((first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum() + 1e-9))
