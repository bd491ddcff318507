"""Small cases for the pipeline `organs`."""

import numpy as np

from dicomnode.imaging.nifti import write_nifti
from dicomnode.sdk import Volume
from tests.support.scans import series, spotted

LARGE, MIDDLE, SMALL = np.s_[1:5, 3:9, 12:22], np.s_[6:9, 12:16, 2:7], np.s_[10, 4:7, 15:19]
"""The bright blocks, of 0.72, 0.18 and 0.036 mL. The middle one is on the right."""


def scan(seed=0, grid=None):
    """Three lesions in a liver. Each seed gives other noise."""
    ct = spotted(grid)
    ct.array[1:11, 2:17, 1:23] = np.maximum(ct.array[1:11, 2:17, 1:23], 200)
    ct.array[0] = np.random.default_rng(seed).integers(-60, 60, ct.grid.shape[1:])
    return ct


def truth(ct):
    return (ct.array > 150).astype(np.uint8) + (ct.array > 300)


def save(path, array, grid):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(path, array, grid)


def case(folder, ct=None, label=truth, patient=None):
    """NIfTI, or DICOM if it has a `patient`."""
    ct = ct or scan()
    if patient:
        series(folder / "ct", ct, PatientID=patient)
    else:
        save(folder / "image.nii.gz", ct.array, ct.grid)
    if label:
        save(folder / "label.nii.gz", label(ct), ct.grid)
    return ct


def blank():
    """A scan that `organs` refuses."""
    return Volume(np.minimum(scan().array, 100), scan().grid)


def figure(document, subject, name, side="shipped"):
    (row,) = [f for f in document["figures"] if (f["subject"], f["figure"]) == (subject, name)]
    return row[side]
