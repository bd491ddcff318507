"""NIfTI in and out: the one place where its RAS meets our LPS."""

import zlib
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from dicomnode.errors import Refusal
from dicomnode.imaging import limits
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Volume

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def read_nifti(path: Path, name: str | None = None) -> Volume:
    """A 3D image with its values scaled, or a `Refusal`."""
    name = name or path.name
    try:
        image: Any = nibabel.load(path, mmap=False)
        grid = _grid(image, name)
        if image.get_data_dtype().kind not in "iuf":
            raise Refusal(
                f"{name} holds colour or complex values. Save it with one real value a voxel."
            )
        exact = (
            image.dataobj.slope == 1
            and image.dataobj.inter == 0
            and image.get_data_dtype() in ("u1", "i2")
        )
        array = np.asarray(image.dataobj, None if exact else np.float32).T.reshape(grid.shape)
    except (OSError, EOFError, ValueError, KeyError, ImageFileError, HeaderDataError, zlib.error):
        raise Refusal(f"{name} is not a NIfTI file, or is damaged or cut short.") from None
    if not exact and not np.isfinite(array).all():
        raise Refusal(f"{name} holds values that are not numbers. Replace them with those of air.")
    return Volume(np.ascontiguousarray(array), grid)


def _grid(image: Any, name: str) -> Grid:
    header, shape = image.header, image.shape
    if len(shape) < 3 or min(shape[:3]) < 2 or max(shape[3:], default=1) > 1:
        raise Refusal(f"{name} has the shape {shape}. Save one 3D volume in each file.")
    if too_large := limits.size_problem(*shape[2::-1]):
        raise Refusal(f"{name} {too_large}.")
    forms = [form for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    sides = {np.sign(np.linalg.det(form)) for form in forms}
    if sides not in ({1}, {-1}):
        raise Refusal(
            f"{name} states no orientation, or two that mirror each other, so left and right are "
            "unknown. Convert it from DICOM again."
        )
    affine = (_RAS_TO_LPS @ forms[0])[:3] * _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
    grid = Grid.regular(shape[2::-1], affine[:, 3], affine[:, 2::-1].T)
    if not np.linalg.norm(grid.bounds_lps[1] - grid.bounds_lps[0]) <= limits.EXTENT_MM:
        raise Refusal(f"By its header {name} spans more than the limit of {limits.EXTENT_MM} mm.")
    return grid


def write_nifti(path: Path, array: Array, grid: Grid, stored_as: type | None = None) -> None:
    """Save an array on an evenly spaced grid, if need be scaled to fit a smaller type."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = grid.steps_lps[::-1].T, grid.origin_lps
    image = nibabel.Nifti1Image(array.T, None, dtype=stored_as)
    image.set_sform(_RAS_TO_LPS @ affine, "scanner")
    image.set_qform(_RAS_TO_LPS @ affine, "scanner")
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)
