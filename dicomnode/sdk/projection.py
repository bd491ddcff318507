"""X-ray images: two dimensions and time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dicomnode.sdk.grid import Array
from dicomnode.sdk.volume import SourceFrame


@dataclass(frozen=True)
class ProjectionGeometry:
    """Where the beam was for one frame. What the header does not give is None, never guessed."""

    pixel_spacing_mm: tuple[float, float] | None
    """Between rows and between columns."""
    calibration: Literal["patient", "detector", "none"]
    """Where that spacing holds. At the detector, the patient is magnified."""
    primary_angle_deg: float | None
    secondary_angle_deg: float | None
    source_to_detector_mm: float | None
    source_to_patient_mm: float | None
    """To the isocentre."""
    detector_spacing_mm: tuple[float, float] | None = None
    """Only where the header states it as such. A calibration holds at the depth of whatever was
    measured, which need not be the isocentre, so a camera should be built from this."""


@dataclass(frozen=True, eq=False)
class Projection:
    """An XA, RF or DX image or run, as (frame, row, column). Higher values display brighter."""

    array: Array
    geometry: tuple[ProjectionGeometry, ...]
    acquisition: Mapping[str, Any]
    frames: tuple[SourceFrame, ...]
