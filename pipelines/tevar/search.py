"""Starting poses from a search of the whole upper chest, since the table's place is unknown."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from dicomnode.sdk import Array
from pipelines.tevar.camera import Pose, Screen, laid_out
from pipelines.tevar.matching import Detail, Fit, Level
from pipelines.tevar.xray import Frame

_PITCH_MM = 72.0
_ACROSS, _UP = (-1.5, -0.5, 0.5, 1.5), (-2, -1, 0, 1)
"""Isocentres around the top of the arch, in pitches."""
_YAWS_DEG, _SPINS_DEG, _SCALES = (-4.5, 0.0, 4.5), (-4.5, 0.0, 4.5), (0.93, 1.0, 1.07)
_APART_MM = 9.0


class Search:
    """Wide radiographs from a lattice of isocentres. The X-ray is slid over each by FFT."""

    def __init__(self, level: Level, frame: Frame) -> None:
        self._level, self._reach = level, round(0.6 * _PITCH_MM / level.pixel_mm)
        self._side = max(level.screen.shape)
        self._wide = Screen.square(fft.next_fast_len(self._side + 2 * self._reach), level.pixel_mm)
        right, down, _ = frame.upright_axes
        self._poses = [
            Pose(
                frame.upright_axes @ Rotation.from_euler("z", yaw, degrees=True).as_matrix(),
                level.scene.arch_lps + _PITCH_MM * (across * right - up * down),
                frame.source_mm,
            )
            for across, up, yaw in itertools.product(_ACROSS, _UP, _YAWS_DEG)
        ]
        self._spectra = fft.rfft2(np.array([self._made(pose) for pose in self._poses], np.float32))
        self._seen = Detail(level.exposed, level.pixel_mm)(level.image)

    def _made(self, pose: Pose) -> Array:
        scene = self._level.scene
        return Detail(scene.trusted(pose, self._wide), self._level.pixel_mm)(
            scene.cast(pose, self._wide)[0]
        )

    def starts(self, layouts: Sequence[Array], count: int) -> list[Fit]:
        """The best matches that differ from each other, for each way that it may be stored."""
        peaks = [
            peak
            for layout, spin, scale in itertools.product(layouts, _SPINS_DEG, _SCALES)
            for peak in self._peaks(layout @ _spin(spin), scale)
        ]
        arch, kept = self._level.scene.arch_lps, list[Fit]()
        for fit in sorted(peaks, key=lambda fit: -fit.similarity):
            if len(kept) < count and all(differ(fit, other, arch, _APART_MM) for other in kept):
                kept.append(fit)
        return kept

    def _peaks(self, turn: Array, scale: float) -> list[Fit]:
        """The best shift over each radiograph, for a patient who is turned and magnified so."""
        to_stored = (scale * turn)[::-1, ::-1]
        middle = (self._side - 1) / 2
        offset = (np.array(self._seen.shape) - 1) / 2 - to_stored @ (middle, middle)
        upright = ndimage.affine_transform(
            self._seen, to_stored, offset, (self._side,) * 2, order=1
        )
        spectrum = fft.rfft2(upright.astype(np.float32), self._wide.shape).conj()
        shifts = self._wide.shape[0] - self._side + 1
        sums = fft.irfft2(self._spectra * spectrum, self._wide.shape)[:, :shifts, :shifts]
        sums /= np.sqrt((upright**2).sum()) + 1e-9
        fits = []
        for n in np.argsort(-np.abs(sums).max(axis=(1, 2)))[:10]:
            at = np.unravel_index(np.abs(sums[n]).argmax(), sums[n].shape)
            down_mm, right_mm = (np.array(at) - (shifts - 1) / 2) * self._level.pixel_mm
            pose = self._poses[n]
            centre = (
                pose.isocentre_lps
                + (right_mm, down_mm, pose.source_mm * (1 - 1 / scale)) @ pose.axes
            )
            axes = laid_out(pose.axes, turn)
            fits.append(
                Fit(
                    Pose(axes, centre, pose.source_mm),
                    int(np.sign(sums[n][at])) or 1,
                    abs(sums[n][at]),
                )
            )
        return fits


def _spin(degrees: float) -> Array:
    return np.asarray(Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2])


def differ(first: Fit, second: Fit, arch_lps: Array, by_mm: float) -> bool:
    """Whether two fits would draw the arch in different places, or different ways round."""
    apart_mm = np.linalg.norm(first.pose.flat_mm(arch_lps) - second.pose.flat_mm(arch_lps))
    alike = (first.pose.axes * second.pose.axes).sum(axis=1).min() > 0.9
    return bool(apart_mm > by_mm or not alike or first.sign != second.sign)
