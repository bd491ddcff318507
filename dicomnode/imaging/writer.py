"""A volume back to a DICOM series, and an X-ray to an instance, for phantoms and tests."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.datadict import keyword_dict
from pydicom.uid import (
    CTImageStorage,
    ExplicitVRLittleEndian,
    MRImageStorage,
    XRayAngiographicImageStorage,
    generate_uid,
)
from pydicom.valuerep import format_number_as_ds

from dicomnode.sdk.grid import Array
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
        **_new_series(),
        "FrameOfReferenceUID": generate_uid(),
        "Modality": "CT",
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
        image = _image(
            {
                "SOPClassUID": MRImageStorage if shared["Modality"] == "MR" else CTImageStorage,
                "InstanceNumber": index + 1,
                "ImagePositionPatient": [_decimal(value) for value in grid.to_lps([index, 0, 0])],
                **shared,
            }
        )
        stored = np.rint(
            (volume.array[index] - float(image.RescaleIntercept)) / float(image.RescaleSlope)
        )
        image.set_pixel_data(stored.clip(-(2**15), 2**15 - 1).astype(np.int16), "MONOCHROME2", 16)
        image.save_as(path, enforce_file_format=True)
    return paths


def write_xray(frames: Array, path: Path, **tags: Any) -> Path:
    """One XA file from (frame, row, column) values of up to 12 bits. `tags` give its geometry."""
    image = _image(
        {
            **_new_series(),
            "SOPClassUID": XRayAngiographicImageStorage,
            "Modality": "XA",
            "InstanceNumber": 1,
            "ImageType": ["ORIGINAL", "PRIMARY", "SINGLE PLANE"],
            **({"FrameIncrementPointer": 0x00181063, "FrameTime": 133} if len(frames) > 1 else {}),
            **{k: _decimal(v) if isinstance(v, float) else v for k, v in tags.items()},
        }
    )
    pixels = frames.astype(np.uint16)
    image.set_pixel_data(pixels if len(frames) > 1 else pixels[0], "MONOCHROME2", 12)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def _new_series() -> dict[str, Any]:
    return {
        **dict.fromkeys(_EMPTY, ""),
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientName": "Phantom^Synthetic",
        "PatientID": "PHANTOM",
        "SeriesNumber": 1,
    }


def _image(tags: dict[str, Any]) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    for keyword, value in tags.items():
        setattr(image, keyword, list(value) if isinstance(value, tuple) else value)
    return image


def _decimal(value: float) -> str:
    return format_number_as_ds(round(float(value), 8))
