"""Simulates a site that scans hypervascular tumours in the arterial phase, at a low dose.

python -m pipelines.liver_lesions.lab.other_site DATA OUT

It writes `liver_ct` as two site folders, `original` and `shifted`, with the same splits.
"""

import json
import sys
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.imaging.nifti import write_nifti
from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Mask, Volume
from pipelines.anatomy.lab.datasets import LIVER_WINDOW_HU, scans
from pipelines.anatomy.parenchyma import parenchyma_hu


def shifted(rng: Generator, ct: Volume, liver: Mask, lesions: Mask) -> Array:
    """The liver and its veins have hardly enhanced, and what was darker tumour is brighter."""
    hu, spacing = ct.array.astype(np.float32), np.array(ct.grid.spacing_mm)
    smooth = ndimage.gaussian_filter(hu, 1.5 / spacing)
    in_liver, in_lesion = (
        ndimage.gaussian_filter(mask.full().astype(np.float32), 1.5 / spacing)
        for mask in (liver, lesions)
    )
    excess = smooth - parenchyma_hu(hu, liver.full())
    level = rng.uniform(62, 80) + excess * (0.4 * (1 - in_lesion) - 0.8 * in_lesion)
    grain = ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), (0, 0.6, 0.6))
    noise = rng.uniform(12, 18) * grain / grain.std() * (hu > LIVER_WINDOW_HU[0] + 1)
    return np.asarray((hu + in_liver * (level - smooth) + noise).clip(*LIVER_WINDOW_HU))


def write_sites(data: Path, out: Path) -> None:
    """Each patient stays in its split."""
    rng = np.random.default_rng(0)
    splits = {split: scans(data, split, "liver_ct") for split in get_args(Split)}
    for scan in (scan for some in splits.values() for scan in some):
        ct, masks = scan.image(), scan.masks()
        label = masks["liver"].full().astype(np.uint8) + masks["lesion"].full()
        images = {"original": ct.array, "shifted": shifted(rng, ct, *masks.values())}
        for site, hu in images.items():
            folder = out / site / scan.folder.name
            folder.mkdir(parents=True)
            write_nifti(folder / "image.nii", np.round(hu).astype(np.int16), ct.grid)
            write_nifti(folder / "label.nii.gz", label, ct.grid)
    names = {split: [scan.folder.name for scan in some] for split, some in splits.items()}
    for site in ("original", "shifted"):
        (out / site / "splits.json").write_text(json.dumps(names), encoding="utf-8")


if __name__ == "__main__":
    write_sites(*map(Path, sys.argv[1:]))
