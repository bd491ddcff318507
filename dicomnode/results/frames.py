"""What multi-frame results share: frames that lie on the source's, each naming its own."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from dicomnode.imaging.instances import Frame
from dicomnode.imaging.stacks import Stack
from dicomnode.results.elements import Value, encoded, start_of
from dicomnode.results.study import Study, reference_to
from dicomnode.sdk.codes import Code
from dicomnode.sdk.grid import Array, Grid

_PURPOSE = Code("121322", "DCM", "Source image for image processing operation")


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
    """Give an object built around `small_source` the stack's matrix, geometry and references.

    It loses its own frame, for those of `frames_and_pixels`.
    """
    del image.PerFrameFunctionalGroupsSequence, image.PixelData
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


def plane_items(frame: Frame, derivation: Code) -> dict[str, Value]:
    """The functional groups that place a frame on a source frame."""
    source = encoded(
        ReferencedSOPClassUID=frame.instance.sop_class_uid,
        ReferencedSOPInstanceUID=frame.instance.uid,
        **({"ReferencedFrameNumber": frame.number} if frame.tags.groups else {}),
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=[_coded(_PURPOSE)],
    )
    position = "\\".join(_decimals(frame.get("ImagePositionPatient")))
    return {
        "DerivationImageSequence": [
            encoded(SourceImageSequence=[source], DerivationCodeSequence=[_coded(derivation)])
        ],
        "PlanePositionSequence": [encoded(ImagePositionPatient=position)],
    }


def frame_item(indices: tuple[int, ...], **groups: Value) -> bytes:
    """One frame's functional groups. `indices` are its place along each dimension."""
    return encoded(FrameContentSequence=[encoded(DimensionIndexValues=indices)], **groups)


def frames_and_pixels(
    image: Dataset, items: list[bytes], pixels: Iterable[bytes]
) -> Iterator[bytes]:
    """An object's last two elements, as `Study.save` takes them. Pixels may come in pieces."""
    size = -(-len(items) * image.Rows * image.Columns * image.BitsAllocated // 8)
    yield encoded(PerFrameFunctionalGroupsSequence=items)
    yield start_of("PixelData", b"OW" if image.BitsAllocated > 8 else b"OB", size + size % 2)
    yield from pixels
    yield bytes(size % 2)


@functools.cache
def _coded(code: Code) -> bytes:
    return encoded(
        CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning
    )


def _decimals(values: Array | Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
