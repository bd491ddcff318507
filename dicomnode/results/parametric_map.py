"""DICOM Parametric Map: 16 bits on the source frames, with a mapping to the quantity's unit."""

from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset

from dicomnode import DISCLAIMER
from dicomnode.imaging.stacks import Stack
from dicomnode.results.frames import (
    frame_item,
    frames_and_pixels,
    lay_over,
    plane_items,
    small_source,
)
from dicomnode.results.result import Result
from dicomnode.results.study import Study, concept, new_object
from dicomnode.sdk.codes import Code
from dicomnode.sdk.findings import Map

_TOP = 2**16 - 1
_PROCESSING = Code("110001", "DCM", "Image Processing")


def write_parametric_map(
    path: Path, quantity: Map, number: int, result: Result, study: Study, stack: Stack
) -> None:
    """Write the result's map of that number, counted from 0."""
    grid, (low, high) = quantity.volume.grid, quantity.span
    slope, name = (high - low) / _TOP, quantity.concept.meaning
    mapping = hd.pm.RealWorldValueMapping(
        name[:16], name[:64], concept(quantity.unit), (0, _TOP), slope, low,
        quantity_definition=concept(quantity.concept),
    )  # fmt: skip
    first, last = (round((end - low) / slope) for end in quantity.window)
    image: Dataset = hd.pm.ParametricMap(
        [small_source(study, stack, grid)], np.zeros((1, 8, 8), np.uint16),
        contains_recognizable_visual_features=False, real_world_value_mappings=[mapping],
        voi_lut_transformations=[hd.VOILUTTransformation((first + last) // 2, last - first)],
        content_label="RESULT", content_description=DISCLAIMER, **new_object(9005 + number),
    )  # fmt: skip
    lay_over(image, stack, grid)
    image.Modality, image.NumberOfFrames = stack.get("Modality"), len(stack.frames)
    image.Laterality = ""  # required, unless a body part that is not paired is named
    items = [
        frame_item((index,), **plane_items(frame, _PROCESSING))
        for index, frame in enumerate(stack.frames, start=1)
    ]
    stored = (
        np.rint((np.clip(plane, low, high) - low) / slope).astype("<u2").tobytes()
        for plane in quantity.volume.array
    )
    study.save(image, result, name, path, frames_and_pixels(image, items, stored))
