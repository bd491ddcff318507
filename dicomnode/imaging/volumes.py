"""Stacks to volumes."""

from typing import Any

import numpy as np
from pydicom import Dataset

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Frame
from dicomnode.imaging.pixels import Pixels, read_pixels, rescale_of
from dicomnode.imaging.stacks import Stack
from dicomnode.sdk.grid import Array
from dicomnode.sdk.pipeline import Scale
from dicomnode.sdk.volume import SourceFrame, Volume

# A list of what is safe, since no list of what identifies a patient is ever complete.
_ACQUISITION = (
    "Modality", "Manufacturer", "ManufacturerModelName", "ImageType", "BodyPartExamined",
    "PatientPosition", "SliceThickness", "KVP", "ConvolutionKernel", "ContrastBolusAgent",
    "RescaleType", "MagneticFieldStrength", "EchoTime", "RepetitionTime", "InversionTime",
    "FlipAngle", "DiffusionBValue", "ComplexImageComponent", "FrameTime", "PatientOrientation",
    "PixelIntensityRelationship", "EchoTrainLength", "ImagingFrequency",
    "FieldOfViewHorizontalFlip", "FieldOfViewRotation",
    "CollimatorLeftVerticalEdge", "CollimatorRightVerticalEdge", "CollimatorUpperHorizontalEdge",
    "CollimatorLowerHorizontalEdge", "ShutterLeftVerticalEdge", "ShutterRightVerticalEdge",
    "ShutterUpperHorizontalEdge", "ShutterLowerHorizontalEdge", "CenterOfCircularCollimator",
    "RadiusOfCircularCollimator", "CenterOfCircularShutter", "RadiusOfCircularShutter",
    "VerticesOfThePolygonalCollimator", "VerticesOfThePolygonalShutter",
)  # fmt: skip


def read_checked(stack: Stack) -> Pixels:
    """A sound stack's pixels, unless they can't be what the header says they are."""
    pixels = read_pixels(stack.frames)
    if stack.get("Modality") != "CT":
        return pixels
    sample = pixels.array[:, ::8, ::8]
    if (sample > 5000).mean() > 0.1:
        raise Refusal(
            "Much of this CT is denser than metal, so the sign or rescale in its header is wrong. "
            "Export the original series."
        )
    in_body = np.flatnonzero((sample > -500).mean(axis=(1, 2)) > 0.1)
    varied = pixels.ranges[:, 1] > pixels.ranges[:, 0]
    in_body = in_body[varied[in_body]]
    for index in range(in_body[0], in_body[-1]) if in_body.size else ():
        if not varied[index] and index - 1 in in_body:
            raise Refusal(f"The slice in {stack.frames[index]} is blank. Send the series again.")
    return pixels


def load_volume(stack: Stack, scale: Scale = "rescale") -> Volume:
    """The volume, on the scanner's own grid. `acquisition["Scale"]` records the scale applied."""
    if stack.grid is None:
        raise Refusal(stack.problem)
    array, acquisition = read_checked(stack).array, {**acquisition_of(stack), "Scale": "rescale"}
    factors = [_philips_factor(frame) for frame in stack.frames]
    if scale == "comparable" and "philips" in str(stack.get("Manufacturer")).lower():
        if None in factors:
            raise Refusal(
                f"{stack.frames[factors.index(None)]} lacks Philips' scale slope. "
                "Export it with its private tags."
            )
        array = array * np.array(factors, np.float32)[:, None, None]
        acquisition["Scale"] = "philips"
    elif scale == "mapped":
        array, acquisition["Units"] = _mapped(stack, array.astype(np.float32))
        if None not in factors and np.ptp(np.array(factors)) <= 1e-3 * np.array(factors).max():
            acquisition["PhilipsFactor"] = factors[0]
    return Volume(array, stack.grid, acquisition, source_frames(stack))


def _philips_factor(frame: Frame) -> float | None:
    """What turns rescaled values into Philips' floating-point ones."""
    private = frame.tags.philips_scale()
    return 1 / (rescale_of(frame.tags)[0] * private) if private else None


def _mapped(stack: Stack, array: Array) -> tuple[Array, str]:
    """Rescaled values through each frame's real-world value mapping, and their unit as stated."""
    units = set()
    for plane, frame in zip(array, stack.frames, strict=True):
        mapping, unit = _mapping(frame), ""
        if mapping is not None:
            slope, intercept = (mapping.get(f"RealWorldValue{k}") for k in ("Slope", "Intercept"))
            if not (isinstance(slope, float) and isinstance(intercept, float) and slope):
                raise Refusal(f"{frame} maps its values through a table. Export it without.")
            applied_slope, applied_intercept = rescale_of(frame.tags)
            plane[...] = (plane - applied_intercept) * (slope / applied_slope) + intercept
            for code in mapping.get("MeasurementUnitsCodeSequence") or ():
                unit = str(code.get("CodeValue", ""))
        units.add(frame.tags.text("RescaleType") if mapping is None else unit)
    if len(units) > 1:
        raise Refusal("The images of one series state different units. Export it again.")
    return array, units.pop()


def _mapping(frame: Frame) -> Dataset | None:
    header, keyword = frame.instance.header.dataset, "RealWorldValueMappingSequence"
    holders = [
        *(header.get("PerFrameFunctionalGroupsSequence") or ())[frame.number - 1 : frame.number],
        *(header.get("SharedFunctionalGroupsSequence") or ()),
        header,
    ]
    return next((items[0] for holder in holders if (items := holder.get(keyword))), None)


def acquisition_of(stack: Stack) -> dict[str, Any]:
    """The header values that a pipeline may see."""
    return {keyword: value for keyword in _ACQUISITION if (value := stack.get(keyword)) is not None}


def source_frames(stack: Stack) -> tuple[SourceFrame, ...]:
    """Where each frame came from."""
    return tuple(SourceFrame(f.instance.uid, f.number, _image_number(f)) for f in stack.frames)


def _image_number(frame: Frame) -> int | None:
    if len(frame.instance.frames) > 1:
        return frame.number
    number = frame.tags.number("InstanceNumber")
    return None if number is None else int(number)
