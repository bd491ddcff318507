"""A volume back to a DICOM series, for phantoms and tests."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.datadict import keyword_dict
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from dicomnode.sdk.volume import Volume

_EMPTY = (
    "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber",
    "ReferringPhysicianName", "Manufacturer", "PositionReferenceIndicator",
)  # fmt: skip


def write_series(volume: Volume, folder: Path, **tags: Any) -> list[Path]:
    """One classic CT or MR file for each slice, with values rounded to 16 bits.

    `tags` are set by keyword; `RescaleSlope` and `RescaleIntercept` also change the stored values.
    """
    grid = volume.grid
    shared: dict[str, Any] = {
        **dict.fromkeys(_EMPTY, ""),
        **{
            f"{level}UID": generate_uid()
            for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")
        },
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientName": "Phantom^Synthetic",
        "PatientID": "PHANTOM",
        "Modality": "CT",
        "SeriesNumber": 1,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": [_decimal(value) for value in grid.cosines],
        "PixelSpacing": [_decimal(value) for value in grid.spacing_mm[1:]],
        "SliceThickness": _decimal(grid.spacing_mm[0]),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        **{key: value for key, value in volume.acquisition.items() if key in keyword_dict},
        **tags,
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:04}.dcm" for index in range(grid.shape[0])]
    for index, path in enumerate(paths):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID = MRImageStorage if shared["Modality"] == "MR" else CTImageStorage
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = [_decimal(value) for value in grid.to_lps([index, 0, 0])]
        for keyword, value in shared.items():
            setattr(image, keyword, list(value) if isinstance(value, tuple) else value)
        stored = np.rint(
            (volume.array[index] - float(image.RescaleIntercept)) / float(image.RescaleSlope)
        )
        image.set_pixel_data(stored.clip(-(2**15), 2**15 - 1).astype(np.int16), "MONOCHROME2", 16)
        image.save_as(path, enforce_file_format=True)
    return paths


def _decimal(value: float) -> str:
    return format_number_as_ds(round(float(value), 8))
