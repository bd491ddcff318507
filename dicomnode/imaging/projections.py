"""X-ray instances to projections, with the beam's geometry for each frame."""

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Frame
from dicomnode.imaging.pixels import read_pixels
from dicomnode.imaging.stacks import Stack
from dicomnode.imaging.volumes import acquisition_of, source_frames
from dicomnode.sdk.projection import Projection, ProjectionGeometry


def load_projection(stack: Stack) -> Projection:
    """An X-ray image or run."""
    first = stack.frames[0]
    if (
        not stack.is_projection
        or first.instance.damage
        or first.tags.whole("SamplesPerPixel", 1) > 1
    ):
        raise Refusal(stack.problem or "This is a volume, not an X-ray projection.")
    geometry = tuple(map(geometry_of, stack.frames))
    return Projection(
        read_pixels(stack.frames).array, geometry, acquisition_of(stack), source_frames(stack)
    )


def geometry_of(frame: Frame) -> ProjectionGeometry:
    """The beam's geometry for one frame of a projection."""
    stated = _spacing(frame, "PixelSpacing")
    at_detector = _spacing(frame, "ImagerPixelSpacing") or _spacing(frame, "ImagePlanePixelSpacing")
    calibrated = stated and (
        frame.get("PixelSpacingCalibrationType") or stated != (at_detector or stated)
    )
    spacing = stated if calibrated else at_detector or stated
    return ProjectionGeometry(
        spacing,
        "none" if spacing is None else "patient" if calibrated else "detector",
        _angle(frame, "PositionerPrimaryAngle"),
        _angle(frame, "PositionerSecondaryAngle"),
        *_distances(frame),
        at_detector,
    )


def _spacing(frame: Frame, keyword: str) -> tuple[float, float] | None:
    found = frame.tags.numbers(keyword, 2)
    return (found[0], found[1]) if found and min(found) > 0 else None


def _distances(frame: Frame) -> tuple[float | None, float | None]:
    """To the detector and to the patient. Their ratio, where stated, gives one from the other."""
    number = frame.tags.number
    detector = number("DistanceSourceToDetector") or None
    patient = number("DistanceSourceToIsocenter") or number("DistanceSourceToPatient") or None
    ratio = number("EstimatedRadiographicMagnificationFactor") or 0
    if ratio <= 1:  # a machine that does not know writes 1
        return detector, patient
    return detector or (patient and patient * ratio), patient or (detector and detector / ratio)


def _angle(frame: Frame, keyword: str) -> float | None:
    """In a rotating run, an increment is one step for every frame, or each frame's own offset."""
    start, count = frame.tags.number(keyword), len(frame.instance.frames)
    if start is None or frame.get("PositionerMotion") != "DYNAMIC":
        return start
    if offsets := frame.tags.numbers(f"{keyword}Increment", count):
        return start + offsets[frame.number - 1]
    step = frame.tags.number(f"{keyword}Increment")
    return None if step is None else start + step * (frame.number - 1)
