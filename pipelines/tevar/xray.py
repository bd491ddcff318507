"""One frame of an X-ray: its geometry from the header, and the part of it that was exposed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import points_in_poly

from dicomnode.sdk import Array, Grid, Projection, Refusal, Volume
from pipelines.tevar.camera import Screen, axes_at

MOST_PRIMARY_DEG, MOST_SECONDARY_DEG = 100.0, 35.0
_FIELD_MM = (90.0, 520.0)
_LETTERS = {
    "L": (1, 0, 0),
    "R": (-1, 0, 0),
    "P": (0, 1, 0),
    "A": (0, -1, 0),
    "H": (0, 0, 1),
    "F": (0, 0, -1),
}
_QUARTER, _MIRROR = np.array([[0, -1], [1, 0]]), np.diag([-1, 1])
LAYOUTS: list[Array] = [
    m @ np.linalg.matrix_power(_QUARTER, n) for n in range(4) for m in (np.eye(2), _MIRROR)
]
"""The eight ways to store a picture, as matrices from upright (right, down) to stored."""
_EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")


@dataclass(frozen=True)
class Frame:
    """Pixels with their geometry."""

    pixels: Array
    screen: Screen
    primary_deg: float
    secondary_deg: float
    source_mm: float
    detector_mm: float
    """From the source to the isocentre, and to the detector."""
    acquisition: Mapping[str, Any]

    @classmethod
    def of(cls, xray: Projection, index: int) -> "Frame":
        """One frame, unless its header lacks what a projection needs."""
        beam = xray.geometry[index]
        needed = {
            "PositionerPrimaryAngle": beam.primary_angle_deg,
            "PositionerSecondaryAngle": beam.secondary_angle_deg,
            "DistanceSourceToPatient": beam.source_to_patient_mm or None,
            "DistanceSourceToDetector": beam.source_to_detector_mm or None,
        }
        primary, secondary, source_mm, detector_mm = needed.values()
        spacing = beam.detector_spacing_mm or beam.pixel_spacing_mm
        if primary is None or secondary is None or not (source_mm and detector_mm and spacing):
            lacking = [
                key
                for key, value in {**needed, "ImagerPixelSpacing": spacing}.items()
                if value is None
            ]
            raise Refusal(
                f"The X-ray's header lacks {', '.join(lacking)}, so its geometry is unknown. Send "
                "the C-arm's original image, not a screen capture."
            )
        if not 400 <= source_mm < detector_mm <= 2000:
            raise Refusal(
                f"The X-ray's header puts the patient {source_mm:g} mm and the detector "
                f"{detector_mm:g} mm from the source, which no C-arm does. Send the original."
            )
        if abs(primary) > MOST_PRIMARY_DEG or abs(secondary) > MOST_SECONDARY_DEG:
            raise Refusal(
                f"The C-arm is at {angles_in_words(primary, secondary)}. Keep within "
                f"{MOST_PRIMARY_DEG:g} degrees of RAO or LAO, and {MOST_SECONDARY_DEG:g} of tilt."
            )
        is_at_patient = beam.calibration == "patient" and not beam.detector_spacing_mm
        scale = 1.0 if is_at_patient else source_mm / detector_mm
        pixels = xray.array[index]
        screen = Screen(
            (pixels.shape[0], pixels.shape[1]), (spacing[0] * scale, spacing[1] * scale)
        )
        field_mm = np.multiply(screen.shape, screen.pixel_mm)
        if not _FIELD_MM[0] <= field_mm.min() <= field_mm.max() <= _FIELD_MM[1]:
            raise Refusal(
                f"The X-ray covers {field_mm[1]:.0f} by {field_mm[0]:.0f} mm of the patient. Send "
                f"one whose sides are {_FIELD_MM[0]:g} to {_FIELD_MM[1]:g} mm."
            )
        return cls(pixels, screen, primary, secondary, source_mm, detector_mm, xray.acquisition)

    @property
    def upright_axes(self) -> Array:
        """As the angles have them, for a patient who lies straight."""
        return axes_at(self.primary_deg, self.secondary_deg)

    @property
    def stated_layout(self) -> Array | None:
        """How the header says that the picture is stored."""
        words = self.acquisition.get("PatientOrientation") or ()
        if len(words) == 2 and all(word and set(word) <= set(_LETTERS) for word in words):
            ways = [
                sum(np.divide(_LETTERS[letter], n) for n, letter in enumerate(word, 1))
                for word in words
            ]
            agreement = np.array(ways) @ self.upright_axes[:2].T
            return nearest_layout(agreement)
        if "FieldOfViewHorizontalFlip" not in self.acquisition:
            return None
        quarters = round(float(self.acquisition.get("FieldOfViewRotation") or 0) / 90) % 4
        return LAYOUTS[2 * quarters + int(self.acquisition["FieldOfViewHorizontalFlip"] == "YES")]

    @cached_property
    def shown(self) -> Array:
        """The pixels; or, if the patient is squeezed into one end of a raw detector's grey scale,
        their logarithm."""
        low, middle, high = np.percentile(self.pixels[::4, ::4], (0.5, 50, 99.5))
        for sign, end in ((1, low), (-1, high)):
            if 0 < sign * (middle - end) < 0.2 * (high - low):
                beyond = np.maximum(sign * (self.pixels - np.float32(end)), 0)
                return np.asarray(sign * np.log(beyond + 0.3 * abs(middle - end)), np.float32)
        return self.pixels

    def on(self, screen: Screen) -> Array:
        """The picture on other pixels, as `shown`."""
        return _resampled(self.shown, self.screen, screen, None)

    def exposed_on(self, screen: Screen) -> Array:
        """Which of those pixels lie within the collimator's blades and the shutter."""
        return _resampled(self._exposed, self._survey, screen, 0) > 0.9

    @cached_property
    def _survey(self) -> Screen:
        rows, columns = (np.multiply(self.screen.shape, self.screen.pixel_mm) / 2).astype(int)
        return Screen((int(rows), int(columns)), (2.0, 2.0))

    @cached_property
    def _exposed(self) -> Array:
        """Blades show as a straight edge or a blank rim, whether or not a tag says so."""
        image = ndimage.gaussian_filter(self.on(self._survey), 0.8)
        spread = ndimage.maximum_filter(image, 5) - ndimage.minimum_filter(image, 5)
        low, high = np.percentile(image, (0.5, 99.5))
        is_extreme = np.minimum(image - low, high - image) < 0.06 * (high - low)
        blank, _ = ndimage.label(
            np.pad(is_extreme & (spread < 0.02 * (high - low)), 1, constant_values=True)
        )
        blades = ndimage.maximum_filter(blank[1:-1, 1:-1] == blank[0, 0], 9)
        for quarters in range(4):
            depth = _behind_blade(np.rot90(image, quarters) / (high - low + 1e-9))
            np.rot90(blades, quarters)[:depth] = True
        tagged = self._behind("Collimator") | self._behind("Shutter")
        return np.asarray(~(blades | ndimage.maximum_filter(tagged, 3)))

    def _behind(self, device: str) -> Array:
        """What a device's tags say that it covers. They count rows and columns from 1."""
        tags, middle = self.acquisition, (np.array(self.screen.shape) + 1) / 2
        down_and_right = np.stack(np.broadcast_arrays(*self._survey.offsets_mm[::-1]), axis=-1)
        pixels = down_and_right / self.screen.pixel_mm + middle
        covered = np.zeros(self._survey.shape, bool)
        for n, edge in enumerate(_EDGES):
            if at := tags.get(f"{device}{edge}Edge"):
                covered |= (pixels[..., n // 2] - float(at)) * (1 if n % 2 else -1) > 0
        centre, radius = (tags.get(f"{part}OfCircular{device}") for part in ("Center", "Radius"))
        if radius and isinstance(centre, tuple) and len(centre) == 2:
            covered |= np.linalg.norm(pixels - np.array(centre, float), axis=-1) > float(radius)
        corners = np.array(tags.get(f"VerticesOfThePolygonal{device}", ()), float)
        if corners.size >= 6 and corners.size % 2 == 0:
            inside = points_in_poly(pixels.reshape(-1, 2), corners.reshape(-1, 2))
            covered |= ~inside.reshape(covered.shape)
        return covered


def nearest_layout(agreement: Array) -> Array:
    """Given the cosines between a picture's two axes and those of the upright one."""
    return max(LAYOUTS, key=lambda layout: float((layout * agreement).sum()))


def _behind_blade(image: Array) -> int:
    """How many rows lie above a sharp step that runs nearly right across the picture."""
    steps = np.diff(image[: len(image) // 3 + 2], axis=0, prepend=image[:1])
    low, high = np.percentile(steps, (30, 70), axis=1)
    strength = np.maximum(low, -high)
    sharp = np.flatnonzero(strength > max(0.025, 8 * np.median(np.abs(steps))))
    return int(sharp[-1]) + 3 if len(sharp) else 0


def angles_in_words(primary_deg: float, secondary_deg: float) -> str:
    """As a C-arm's display has them."""
    return (
        f"{'LAO' if primary_deg >= 0 else 'RAO'} {abs(primary_deg):.0f}, "
        f"{'CRA' if secondary_deg >= 0 else 'CAU'} {abs(secondary_deg):.0f}"
    )


def _resampled(image: Array, source: Screen, target: Screen, outside: float | None) -> Array:
    def grid(screen: Screen) -> Grid:
        right, down = screen.offsets_mm
        steps = np.diag([1.0, *screen.pixel_mm])[:, ::-1]
        return Grid.regular((1, *screen.shape), (right[0, 0], down[0, 0], 0), steps)

    # The resampler averages only a few samples, which would leave a fine picture's noise in.
    factor = int(min(np.divide(target.pixel_mm, source.pixel_mm)) / 3)
    if factor > 1:
        image = ndimage.uniform_filter(image.astype(np.float32), factor | 1)
    return np.asarray(Volume(image[None], grid(source)).on(grid(target), outside=outside).array[0])
