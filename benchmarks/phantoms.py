"""The labs' phantoms as the benchmarks send them: small, enlarged, or as another patient."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import dcmread, uid
from scipy import ndimage

from dicomnode.imaging.writer import write_series
from dicomnode.learning.lab import lab_of
from dicomnode.sdk import Grid, Volume
from tests.support.scans import volume_in

_FINER = np.array([2.5, 2, 2])
_MIDDLE_OF_THIGH = slice(220, 400)
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
_KEPT = (
    *("PatientName", "PatientID", "StudyDate", "StudyInstanceUID", "FrameOfReferenceUID"),
    *("SeriesDescription", "SeriesNumber", "Modality", "ImageType", "Manufacturer"),
    *("AcquisitionTime", "MagneticFieldStrength", "FlipAngle", "RepetitionTime"),
)


def files_in(folder: Path) -> list[Path]:
    """In the order of sending."""
    return sorted(folder.rglob("*.dcm"))


def small(pipeline: str, folder: Path, seed: int = 0) -> Path:
    """What the demo sends; but of the leg only 160 mm, so that it is as large as the others."""
    lab_of(pipeline).phantom(folder, seed)
    if pipeline == "perforators":
        files = files_in(folder)
        for path in set(files) - set(files[_MIDDLE_OF_THIGH]):
            path.unlink()
    return folder


def enlarged(source: Path, target: Path) -> Path:
    """The same anatomy in ten times as many pixels."""
    for folder in sorted({path.parent for path in files_in(source)}):
        first, to = files_in(folder)[0], target / folder.relative_to(source)
        image = dcmread(first)
        if image.Modality == "XA":
            pixels = ndimage.zoom(image.pixel_array, 10**0.5, order=1)
            finer = len(pixels) / image.Rows
            image.ImagerPixelSpacing = [round(mm / finer, 6) for mm in image.ImagerPixelSpacing]
            image.set_pixel_data(pixels, "MONOCHROME2", image.BitsStored)
            to.mkdir(parents=True)
            image.save_as(to / first.name)
            continue
        volume = volume_in(folder)
        rim_mm = (volume.grid.spacing_mm * (1 - 1 / _FINER) / 2)[::-1]
        bounds = volume.grid.bounds_lps + np.array([-rim_mm, rim_mm])
        grid = Grid.axial(bounds, tuple(volume.grid.spacing_mm / _FINER))
        tags = {key: image[key].value for key in _KEPT if key in image}
        write_series(Volume(volume.on(grid).array, grid), to, **tags)
    return target


def as_new_patient(files: Sequence[Path], target: Path, **tags: Any) -> list[Path]:
    """Copies with a patient ID and UIDs of their own, and any other `tags`."""
    new, copies = defaultdict(uid.generate_uid), []
    target.mkdir(parents=True)
    for number, path in enumerate(files):
        image = dcmread(path)
        image.update({key: new[image[key].value] for key in _UIDS if key in image})
        image.update({"PatientID": new["patient"][-16:], **tags})
        copies.append(target / f"{number:05}.dcm")
        image.save_as(copies[-1], enforce_file_format=True)
    return copies
