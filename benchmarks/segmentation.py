"""Times writing a SEG on 500 CT slices, beside dcmqi's itkimage2segimage.

python -m benchmarks.segmentation [DICOM_FOLDER]

Each side reads the slices' headers and one label file, and writes the SEG without empty frames.
Ours runs in a warm process, as in a worker, and also reads the SEG back to check it. dcmqi is
timed as its own program, without the Python script that its package puts before it.
"""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import highdicom
import numpy as np
from pydicom.uid import ExplicitVRLittleEndian

from benchmarks.read_series import make_series, source_slice
from benchmarks.table import Row, in_turn, print_rows
from dicomnode.imaging.files import find
from dicomnode.imaging.nifti import read_nifti, write_nifti
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.stacks import Stack
from dicomnode.imaging.tags import forget_values
from dicomnode.results.result import Result
from dicomnode.results.segmentation import write_segmentation
from dicomnode.results.study import Study, new_uid
from dicomnode.sdk import Code, Finding, Grid, Kind, Mask, codes
from dicomnode.sdk.findings import Report
from tests.support.programs import call

# Centres and radii, as shares of the volume: an organ on every slice, and three lesions in it.
ELLIPSOIDS = [
    ((0.5, 0.45, 0.4), (0.51, 0.25, 0.3)),
    *(((depth, 0.45, 0.35), (0.05, 0.04, 0.04)) for depth in (0.3, 0.5, 0.7)),
]
KINDS = [Kind("liver", codes.LIVER), *[Kind("lesion", codes.LESION, codes.ABNORMALITY)] * 3]


def make_labels(path: Path, grid: Grid) -> None:
    """A label file with a value for each of `ELLIPSOIDS`."""
    labels = np.zeros(grid.shape, np.uint8)
    depths, down, along = ((np.arange(n) + 0.5) / n for n in grid.shape)
    for value, ((z, y, x), (rz, ry, rx)) in enumerate(ELLIPSOIDS, start=1):
        in_plane = ((down[:, None] - y) / ry) ** 2 + ((along - x) / rx) ** 2
        for plane, depth in zip(labels, depths, strict=True):
            plane[in_plane < 1 - ((depth - z) / rz) ** 2] = value
    write_nifti(path, labels, grid)


def read_stack(slices: Path) -> Stack:
    """Every header, sorted and checked. No value is remembered from the turn before."""
    forget_values()
    (stack,) = stacks_of(find([slices], slices).images)
    return stack


def read_masks(path: Path) -> list[Mask]:
    """One for each label."""
    labels = read_nifti(path)
    whole = Mask.from_array(labels.array, labels.grid)
    inside = labels.array[whole.box]
    values = range(1, int(inside.max()) + 1)
    return [Mask.from_array(inside == value, labels.grid, whole.box) for value in values]


def write(path: Path, stack: Stack, masks: Sequence[Mask]) -> None:
    """As a job does. The masks are copied, since each remembers its areas."""
    findings = [
        Finding(kind, Mask(mask.array, mask.box, mask.grid), point_lps=(0, 0, 0))
        for kind, mask in zip(KINDS, masks, strict=True)
    ]
    result = Result("benchmark", "1", {}, "phantom", [stack.series_uid], [], Report(findings))
    uids = [new_uid() for _ in findings]
    write_segmentation(path, result, Study.of(stack.frames[0]), stack, uids, omit_empty_frames=True)


def describe(path: Path) -> None:
    """The same segments, in dcmqi's JSON."""

    def coded(code: Code) -> dict[str, str]:
        keys = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
        return dict(zip(keys, (code.value, code.scheme, code.meaning), strict=True))

    segments = [
        {
            "labelID": value,
            "SegmentedPropertyCategoryCodeSequence": coded(kind.category),
            "SegmentedPropertyTypeCodeSequence": coded(kind.code),
            "SegmentAlgorithmType": "AUTOMATIC",
            "SegmentAlgorithmName": "benchmark",
        }
        for value, kind in enumerate(KINDS, start=1)
    ]
    series = {"SeriesDescription": "Benchmark", "SeriesNumber": "9001", "InstanceNumber": "1"}
    path.write_text(json.dumps({**series, "segmentAttributes": [segments]}))


def dcmqi(path: Path, slices: Path, labels: Path, metadata: Path) -> None:
    """With its default settings."""
    done = call(
        files("dcmqi") / "bin" / "itkimage2segimage", "--inputDICOMDirectory", slices,
        "--inputImageList", labels, "--inputMetadata", metadata, "--outputDICOM", path,
    )  # fmt: skip
    if done.returncode:
        sys.exit(done.stderr)


def voxels(path: Path, stack: Stack) -> np.ndarray:
    """A SEG as labels on the source slices, by highdicom's reading."""
    return highdicom.seg.segread(path).get_pixels_by_source_instance(
        [frame.instance.uid for frame in stack.frames],
        combine_segments=True,
        ignore_spatial_locations=True,
        skip_overlap_checks=True,
    )


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """From files, as dcmqi must, and then from what a job has in memory."""
    with tempfile.TemporaryDirectory() as name:
        slices, labels, metadata, ours, theirs = (
            Path(name, file) for file in ("ct", "labels.nii.gz", "seg.json", "a.dcm", "b.dcm")
        )
        make_series(source_slice(source, Path(name)), slices, ExplicitVRLittleEndian)
        stack = read_stack(slices)
        assert stack.grid
        make_labels(labels, stack.grid)
        describe(metadata)
        write(ours, stack, masks := read_masks(labels))
        whole, peer, alone = in_turn(
            turns,
            lambda: write(ours, read_stack(slices), read_masks(labels)),
            lambda: dcmqi(theirs, slices, labels, metadata),
            lambda: write(ours, stack, masks),
        )
        expected = read_nifti(labels).array
        if not all(np.array_equal(voxels(path, stack), expected) for path in (ours, theirs)):
            sys.exit("A SEG differs from the labels.")
    yield Row("Write a 500-slice SEG, from headers and a label file", whole, "dcmqi", peer, 2)
    yield Row("The same from masks in memory, as in a job", alone)


if __name__ == "__main__":
    print_rows(rows(Path(sys.argv[1]) if sys.argv[1:] else None, 5))
