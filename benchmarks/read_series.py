"""Times a folder of 500 CT slices to a volume, beside SimpleITK's series reader.

python benchmarks/read_series.py [DICOM_FOLDER]

Every slice is a copy of one from the folder, by default the phantom, at a new position. Each
reading has a process of its own, so that no cache helps; imports are not timed.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import SimpleITK
from pydicom import dcmread, uid

from dicomnode.imaging.files import find
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.volumes import load_volume
from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Grid

SLICES, TURNS = 500, 5


def ours(folder: Path) -> np.ndarray:
    """Headers, sorting, every check, and pixels."""
    (stack,) = stacks_of(find([folder], folder).images)
    return load_volume(stack).array


def simpleitk(folder: Path) -> SimpleITK.Image:
    """Its documented way. The image is not copied to an array."""
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


def timed(reader: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak memory above idle as a multiple of the volume at 16 bits."""
    imagecodecs.jpegls_version()
    idle, start = psutil.Process().memory_info().rss, time.perf_counter()
    {"ours": ours, "SimpleITK": simpleitk}[reader](folder)
    seconds = time.perf_counter() - start
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return seconds, (peak - idle) / (SLICES * 512 * 512 * 2)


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


def main() -> None:
    """Print a line for each transfer syntax."""
    with tempfile.TemporaryDirectory() as name:
        source = source_slice(Path(sys.argv[1]) if sys.argv[1:] else None, Path(name))
        for syntax in (uid.ExplicitVRLittleEndian, uid.JPEGLSLossless):
            folder = Path(name, syntax)
            make_series(source, folder, syntax)
            theirs = SimpleITK.GetArrayFromImage(simpleitk(folder))
            if not np.array_equal(ours(folder).clip(-1024), theirs.clip(-1024)):
                sys.exit("The two readers disagree.")
            runs: dict[str, list[tuple[float, float]]] = {"ours": [], "SimpleITK": []}
            for reader in list(runs) * TURNS:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    runs[reader].append(process.submit(timed, reader, folder).result())
            seconds = {
                reader: statistics.median(s for s, _ in some) for reader, some in runs.items()
            }
            parts = [
                f"{r} {seconds[r]:.2f} s, {max(m for _, m in runs[r]):.2f} volumes" for r in runs
            ]
            print(
                f"{syntax.name}: {'; '.join(parts)}; {seconds['SimpleITK'] / seconds['ours']:.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
