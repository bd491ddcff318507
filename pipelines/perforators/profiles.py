"""What the scan's own values say of an artery, in sections across its centreline."""

import numpy as np
from scipy import ndimage, optimize, special

from dicomnode.sdk import Array, Volume
from pipelines.anatomy.curves import frames_along
from pipelines.anatomy.planar import values_at

STEP_MM = 0.5
_RAYS = 24
_FAT_DARKER_HU, _DIP_HU = 55.0, 15.0


def _rays(ct: Volume, points_lps: Array, radii_mm: Array) -> Array:
    """Values as (point, direction, radius)."""
    first, second = frames_along(points_lps)
    turn = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)[:, None]
    ways = first[:, None] * np.cos(turn) + second[:, None] * np.sin(turn)
    return values_at(ct, points_lps[:, None, None] + ways[:, :, None] * radii_mm[:, None])


def diameter_mm(ct: Volume, points_lps: Array, blood_hu: float) -> float | None:
    """The width of the blurred tube of blood that fits the mean profile along some centreline.

    An artery finer than the scanner's blur looks dimmer, not narrower, so its width at half
    height would be the blur's. Medians over directions leave out veins and edges beside it.
    """
    radii = np.arange(0.1, 4.2, 0.2)
    profiles = np.median(ndimage.uniform_filter1d(_rays(ct, points_lps, radii), 3, 0), axis=1)
    outer = np.median(profiles[:, radii > 3], axis=1, keepdims=True)
    # In a septum the artery lies in a dip of fat, and that is its ground.
    dip = ndimage.uniform_filter1d(np.median(profiles - outer, axis=0), 3)
    lowest = int(dip.argmin())
    grounds = outer + dip[lowest] * (dip[lowest] < -_DIP_HU)
    shares = np.median((profiles - grounds) / (blood_hu - grounds).clip(50), axis=0)
    if dip[lowest] < -_DIP_HU:
        shares[lowest:] = 0

    def misfit(guess: Array) -> Array:
        radius, blur = guess
        tube = special.chndtr((radius / blur) ** 2, 2, (radii / blur) ** 2)
        return np.asarray((tube - shares) * np.sqrt(radii))

    fit = optimize.least_squares(misfit, (0.6, 0.5), bounds=((0.05, 0.25), (3.0, 1.1)))
    return 2 * float(fit.x[0]) if fit.success and shares[:3].mean() > 0.04 else None


def in_muscle(ct: Volume, points_lps: Array, muscle_hu: float) -> Array:
    """For each point, whether it lies in muscle: in a septum, fat lies on two opposite sides."""
    values = _rays(ct, points_lps, np.arange(1.5, 6.1, 0.75))
    smooth = ndimage.gaussian_filter(values, (1.5, 0, 0.6), mode="nearest")
    darkest = smooth.min(axis=2)
    opposite = np.roll(ndimage.minimum_filter1d(darkest, 3, axis=1, mode="wrap"), _RAYS // 2, 1)
    return np.asarray(np.maximum(darkest, opposite).min(axis=1) > muscle_hu - _FAT_DARKER_HU)
