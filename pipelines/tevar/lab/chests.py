"""The chests of a split on the network's grid, with their bone and the top of their arch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.imaging.nifti import read_nifti
from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.anatomy import planar
from pipelines.anatomy.lab.datasets import Scan, scans
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of
from pipelines.tevar.arch import top_of
from pipelines.tevar.lab.arches import sketched
from pipelines.tevar.lab.sketches import AORTAS

STEP_MM = 2.0
_BONE_HU = 150.0
# TotalSegmentator's numbers, as `structures.nii.gz` has them.
_STRUCTURES = {
    "aorta": [52],
    "branches": range(54, 59),
    "bone": [*range(25, 51), *range(69, 79), *range(91, 117)],
}


@dataclass(frozen=True)
class Chest:
    """Shares of each voxel. `bone` is by threshold where no label has it, so contrast counts."""

    scan: Scan
    ct: Volume
    bone: Array
    aorta: Array
    branches: Array | None

    @property
    def name(self) -> str:
        """Of the case."""
        return self.scan.folder.name

    @property
    def top_lps(self) -> Array:
        """The top of the arch."""
        return top_of(Mask.from_array(self.aorta > 0.5, self.ct.grid))


def chests(data: Path, split: Split) -> list[Chest]:
    """Those that have labels or a sketch."""
    found = []
    for scan in scans(data, split, "lung_ct"):
        image = scan.image()
        ct = image.on(Grid.axial(image.grid.bounds_lps, (STEP_MM,) * 3))
        if scan.folder.name in AORTAS:
            aorta = sketched(scan.folder.name)
            wider = Tube(aorta.points_lps, aorta.radii_mm + 2, aorta.hu)
            share, near = (drawn(segments_of([tube]), ct.grid)[0] for tube in (aorta, wider))
            dense = planar.each_slice(planar.filled, (ct.array > _BONE_HU) & (near < 0.5))
            found.append(Chest(scan, ct, dense, share * np.clip(ct.array / 200 + 1.5, 0, 1), None))
        elif (scan.folder / "structures.nii.gz").exists():
            labels = read_nifti(scan.folder / "structures.nii.gz")
            shares = {
                name: Volume(np.isin(labels.array, values), labels.grid).on(ct.grid).array
                for name, values in _STRUCTURES.items()
            }
            found.append(Chest(scan, ct, shares["bone"] > 0.5, shares["aorta"], shares["branches"]))
    return found
