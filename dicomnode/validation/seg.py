"""A DICOM SEG as a label: binary or a label map, with any frames left out or cropped."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Frame, Instance
from dicomnode.imaging.tags import UNREADABLE
from dicomnode.learning.structure import Structure
from dicomnode.sdk import Array, Grid, Mask
from dicomnode.validation.placing import described, lattice
from dicomnode.validation.vocabulary import Vocabulary

_UNNAMED = re.compile(r"segment[ _]?\d+", re.IGNORECASE)  # as editors call a new segment


def check_drawn_on(seg: Instance, images: Sequence[Instance]) -> None:
    """Two phases of one study, and even two patients, may have the very same grid."""
    referenced = seg.header.dataset.get("ReferencedSeriesSequence") or ()
    series = {item.get("SeriesInstanceUID") for item in referenced}
    spaces = {one.tags.text("FrameOfReferenceUID") for one in (seg, images[0])} - {""}
    if len(spaces) > 1 or (series and series.isdisjoint(one.series_uid for one in images)):
        raise Refusal(
            f"{seg.name} was drawn on another series than the one that the pipeline takes, which "
            f"holds {images[0].name}. Leave only the labelled series in the case's folder."
        )


def read_seg(seg: Instance, grid: Grid, vocabulary: Vocabulary) -> dict[str, Mask]:
    """Each structure that has a segment."""
    if seg.damage:
        raise Refusal(f"{seg.name} {seg.damage}.")
    try:
        return _masks(seg, grid, vocabulary)
    except (*UNREADABLE, RuntimeError):
        raise Refusal(
            f"{seg.name} is a SEG that is damaged or incomplete. Save it again."
        ) from None


def _masks(seg: Instance, grid: Grid, vocabulary: Vocabulary) -> dict[str, Mask]:
    items = {item.SegmentNumber: item for item in seg.header.dataset.SegmentSequence}
    arrays: dict[str, Array] = defaultdict(lambda: np.zeros(grid.shape, bool))
    for frame, number, plane in _planes(seg):
        if number not in items:
            raise Refusal(f"{seg.name} has the value {number}, but no such segment.")
        structure = _structure(items[number], vocabulary, seg.name)
        arrays[structure.name][tuple(_indices(frame, plane, grid).T)] = True
    return {name: Mask.from_array(array, grid) for name, array in arrays.items()}


def _planes(seg: Instance) -> Iterator[tuple[Frame, int, Array]]:
    """The pixels of each segment in each frame that has any."""
    image = hd.imread(seg.path)
    for frame in seg.frames:
        pixels = image.get_stored_frame(frame.number)
        values = np.unique(pixels[pixels != 0]).tolist()
        if image.SegmentationType == "LABELMAP":
            yield from ((frame, value, pixels == value) for value in values)
        elif set(values) - {image.get("MaximumFractionalValue", 1)}:
            raise Refusal(f"{seg.name} holds fractions, not labels. Save it as a binary SEG.")
        elif values:
            yield frame, frame.tags.whole("ReferencedSegmentNumber"), pixels


def _indices(frame: Frame, plane: Array, grid: Grid) -> Array:
    """Where on the grid a frame's pixels lie."""
    along, down = np.reshape(frame.get("ImageOrientationPatient"), (2, 3))
    between_rows, between_columns = frame.get("PixelSpacing")
    normal = np.cross(along, down)
    steps = [normal, down * between_rows, along * between_columns]
    own = Grid.regular((1, *plane.shape), frame.get("ImagePositionPatient"), steps)
    # Slices that are too far apart would pass for a SEG that leaves its empty frames out.
    apart_mm = np.abs(grid.steps_lps @ normal).max() * grid.slab_mm.max() / grid.spacing_mm[0]
    found = lattice(own, grid)
    if found and (frame.get("SpacingBetweenSlices") or 0) < 1.5 * apart_mm:
        indices: Array = found[0] + np.argwhere(plane) @ found[1][1:]
        if indices.min() >= 0 and (indices.max(axis=0) < grid.shape).all():
            return indices
    raise Refusal(
        f"{frame} is on another grid than the image, which has {described(grid)}. "
        "Save the SEG on the image's grid."
    )


def _structure(segment: Dataset, vocabulary: Vocabulary, name: str) -> Structure:
    code = segment.SegmentedPropertyTypeCodeSequence[0]
    label = str(segment.get("SegmentLabel", ""))
    coded = vocabulary.by_code(code.get("CodeValue"), code.get("CodingSchemeDesignator"))
    named = None if _UNNAMED.fullmatch(label) else vocabulary.by_name(label)
    which = f"Segment {segment.SegmentNumber} of {name} ({label!r}, coded {code.CodeMeaning!r})"
    if coded and named and coded != named:
        raise Refusal(f"{which} is named as {named.name} but coded as {coded.name}. Correct one.")
    if not (structure := coded or named):
        raise Refusal(f"{which} is unknown. Remove it, or name it one of: {vocabulary.names}.")
    return structure
