"""Times a folder of 500 CT slices to a volume, beside SimpleITK's series reader.

python -m benchmarks.read_series [DICOM_FOLDER]

Every slice is a copy of one from the folder, by default the phantom, at a new position. Each
reading has a process of its own, so that no cache helps; imports are not timed.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import SimpleITK
from pydicom import dcmread, uid

from benchmarks.table import Row, medians, print_rows, timed
from dicomnode.imaging.files import find
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.volumes import load_volume
from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Grid

SLICES = 500
SYNTAXES = {"uncompressed": uid.ExplicitVRLittleEndian, "JPEG-LS": uid.JPEGLSLossless}


def ours(folder: Path) -> np.ndarray:
    """Headers, sorting, every check, and pixels."""
    (stack,) = stacks_of(find([folder], folder).images)
    return load_volume(stack).array


def simpleitk(folder: Path) -> SimpleITK.Image:
    """Its documented way. The image is not copied to an array."""
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


def in_a_new_process(reader: Callable[[Path], object], folder: Path) -> float:
    """The seconds that one reading takes there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(load_codec).result()
        return process.submit(timed, partial(reader, folder)).result()


def load_codec() -> None:
    """Both readers are then wholly imported."""
    imagecodecs.jpegls_version()


def source_slice(scans: Path | None, folder: Path) -> Path:
    """The middle slice of some scans, or a 512 x 512 one through the phantom's liver."""
    if images := find([scans], folder).images if scans else []:
        return images[len(images) // 2].path
    from pipelines.liver_lesions.lab.phantom import abdomen

    grid = Grid.regular((1, 512, 512), [-200, -200, 20], np.diag([0.78, 0.78, 1])[::-1])
    return write_series(abdomen().ct.on(grid), folder, RescaleIntercept=-1024)[0]


def make_series(source: Path, folder: Path, syntax: uid.UID) -> None:
    """Copies of one slice, a millimetre apart."""
    image = dcmread(source)
    if image.file_meta.TransferSyntaxUID.is_compressed:
        image.decompress()
    if syntax.is_compressed:
        image.compress(syntax)
    folder.mkdir()
    for number in range(SLICES):
        image.SOPInstanceUID, image.InstanceNumber = uid.generate_uid(), number + 1
        image.ImagePositionPatient = [-200, -200, number]
        image.save_as(folder / f"{image.SOPInstanceUID}.dcm", enforce_file_format=True)


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """One for each transfer syntax."""
    for title, syntax in SYNTAXES.items():
        with tempfile.TemporaryDirectory() as name:
            make_series(source_slice(source, Path(name)), folder := Path(name, "ct"), syntax)
            theirs = SimpleITK.GetArrayFromImage(simpleitk(folder))
            if not np.array_equal(ours(folder).clip(-1024), theirs.clip(-1024)):
                sys.exit("The two readers disagree.")
            clocks = (partial(in_a_new_process, reader, folder) for reader in (ours, simpleitk))
            own, peer = medians(turns, *clocks)
        yield Row(f"500 slices to a volume, {title}", own, "SimpleITK", peer, ratio=3)


if __name__ == "__main__":
    print_rows(rows(Path(sys.argv[1]) if sys.argv[1:] else None, 5))
