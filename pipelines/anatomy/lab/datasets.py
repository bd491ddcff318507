"""A data folder: `COLLECTION/CASE/image.nii.gz` with labels beside it, and `splits.json`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.errors import UsageError
from dicomnode.imaging.nifti import read_nifti
from dicomnode.learning.lab import Split
from dicomnode.learning.site import Labelled, Site
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Mask, Volume

# Set aside from the published training split, for choosing checkpoints and thresholds.
_VALIDATION = {"lits_007", "lits_034", "lits_037", "lits_040", "btcv_04", "btcv_13", "btcv_22"}
_LIMB_VALIDATION = {"sts_043"}
_LUNG_VALIDATION = {
    f"lidc_{number:04}"
    for number in (28, 15, 27, 40, 47, 55, 61, 69, 81, 114, 194, 228, 272, 311, 464, 530)
}
_LABELS: dict[str, dict[str, tuple[int, ...]]] = {
    "liver_ct": {"liver": (1, 2), "lesion": (2,)},
    "aorta_ct": {
        "aorta": (1,),
        "brachiocephalic": (2,),
        "left carotid": (3,),
        "left subclavian": (4,),
    },
    "lung_ct": {"nodule": (1,), "doubtful": (2,)},
    "nodule_patches": {"nodule": (1,), "doubtful": (2,)},
    "organs_ct": {
        "liver": (6,),
        "spleen": (1,),
        "kidneys": (2, 3),
        "gallbladder": (4,),
        "stomach": (7,),
        "aorta": (8,),
        "vena_cava": (9,),
        "portal_vein": (10,),
    },
}
# The share of a scan's length, from the feet, that holds no liver.
_LIVER_FREE = {
    "limb_ct": [(0.0, 1.0)],
    "lung_ct": [(0.6, 1.0)],
    "aorta_ct": [(0.0, 0.35)],
    "neck_to_thigh": [(0.0, 0.33), (0.75, 1.0)],
}
LIVER_COLLECTIONS = ("liver_ct", "organs_ct")
LIVER_WINDOW_HU = (-40.0, 160.0)
"""What `liver_ct` was clipped to, and therefore all that the liver networks may see."""


@dataclass(frozen=True)
class Scan:
    """One case of a collection."""

    folder: Path

    @property
    def path(self) -> Path:
        """The image's file."""
        return self.folder / "image.nii.gz"

    def image(self) -> Volume:
        """The CT."""
        return read_nifti(self.path)

    def masks(self) -> dict[str, Mask]:
        """The structures that this collection labels."""
        labels = read_nifti(self.folder / "label.nii.gz")
        return {
            name: Mask.from_array(np.isin(labels.array, values), labels.grid)
            for name, values in _LABELS[self.folder.parent.name].items()
        }

    def liver_free_bounds(self, grid: Grid) -> list[Array]:
        """For a scan of another body part, each stretch of it that holds no liver."""
        stretches = []
        for shares in _LIVER_FREE.get(self.folder.name) or _LIVER_FREE[self.folder.parent.name]:
            bounds = grid.bounds_lps
            bounds[:, 2] = np.interp(shares, (0, 1), bounds[:, 2])
            stretches.append(bounds)
        return stretches


def scans(data: Path, split: Split, *collections: str) -> list[Scan]:
    """The cases of one split."""
    return [
        scan
        for scan in _listed(data, "test" if split == "test" else "train", collections)
        if (scan.folder.name in _VALIDATION | _LUNG_VALIDATION | _LIMB_VALIDATION)
        == (split == "validation")
    ]


def labelled(data: Path | Site, split: Split, *collections: str) -> Sequence[Scan | Labelled]:
    """The cases of one split. A site's take the place of the collections'."""
    if isinstance(data, Site):
        return data.train if split == "train" else data.validation
    return scans(data, split, *collections)


def other_body_parts(data: Path) -> list[Scan]:
    """Training scans that have stretches without liver."""
    return _listed(data, "train", ("limb_ct", "lung_ct", "aorta_ct"))


def _listed(data: Path, published: str, collections: tuple[str, ...]) -> list[Scan]:
    try:
        splits = json.loads((data / "splits.json").read_bytes())
        return [Scan(data / one / name) for one in collections for name in splits[one][published]]
    except (OSError, KeyError, ValueError) as error:
        raise UsageError(
            f"{data} needs a splits.json that lists train and test cases of "
            f"{', '.join(collections)} ({error})."
        ) from error
