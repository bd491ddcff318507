"""What multi-frame results share: frames that lie on the source's, each naming its own."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from dicomnode.imaging.instances import Frame
from dicomnode.imaging.stacks import Stack
from dicomnode.results.study import Study, concept, item_of, reference_to
from dicomnode.sdk.codes import Code
from dicomnode.sdk.grid import Array, Grid

_PURPOSE = concept(Code("121322", "DCM", "Source image for image processing operation"))


def small_source(study: Study, stack: Stack, grid: Grid) -> Dataset:
    """One 8 x 8 slice, around which highdicom can build an object."""
    first = stack.frames[0]
    source = study.stand_in(first)
    source.FrameOfReferenceUID = first.tags.text("FrameOfReferenceUID")
    source.Rows = source.Columns = 8
    source.ImagePositionPatient, source.ImageOrientationPatient = [0, 0, 0], [1, 0, 0, 0, 1, 0]
    source.PixelSpacing = _decimals(grid.spacing_mm[1:])
    # Readers take a frame's depth from the thickness, so it is the true distance between planes.
    source.SliceThickness = format_number_as_ds(round(grid.spacing_mm[0], 6))
    return source


def lay_over(image: Dataset, stack: Stack, grid: Grid) -> None:
    """Give an object built around `small_source` the stack's matrix, geometry and references."""
    image.Rows, image.Columns = grid.shape[1:]
    image.LossyImageCompression = "01" if stack.is_lossy else "00"
    shared = image.SharedFunctionalGroupsSequence[0]
    shared.PlaneOrientationSequence[0].ImageOrientationPatient = _decimals(grid.cosines)
    measures = shared.PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = measures.SliceThickness
    if np.ptp(grid.slab_mm) > 0.2 * grid.spacing_mm[0]:
        del measures.SpacingBetweenSlices
    for keyword in ("SourceImageSequence", "DimensionOrganizationType"):
        image.pop(keyword, None)
    instances = dict.fromkeys(frame.instance for frame in stack.frames)
    image.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        reference_to(instance.sop_class_uid, instance.uid) for instance in instances
    ]


def plane_items(frame: Frame, derivation: Code) -> dict[str, list[Dataset]]:
    """The functional groups that place a frame on a source frame."""
    source = reference_to(frame.instance.sop_class_uid, frame.instance.uid)
    if frame.tags.groups:
        source.ReferencedFrameNumber = frame.number
    source.PurposeOfReferenceCodeSequence, source.SpatialLocationsPreserved = [_PURPOSE], "YES"
    return {
        "DerivationImageSequence": [
            item_of(SourceImageSequence=[source], DerivationCodeSequence=[concept(derivation)])
        ],
        "PlanePositionSequence": [
            item_of(ImagePositionPatient=_decimals(frame.get("ImagePositionPatient")))
        ],
    }


def _decimals(values: Array | Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
