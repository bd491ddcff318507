"""Scores the preparation of a CT, in whole jobs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dicomnode.imaging.writer import write_series
from dicomnode.learning.lab import Split
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Array, Mask, Volume
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.lab.rows import Row, run_on_written
from pipelines.tevar import terms
from pipelines.tevar.lab.arches import VARIANTS, angiogram
from pipelines.tevar.lab.chests import chests
from pipelines.tevar.lab.sketches import ENHANCED
from pipelines.tevar.naming import Name
from pipelines.tevar.prepared import Anatomy

_EACH_VARIANT, _FOUND_WITHIN_MM = 5, 9.0


def arch_rows(data: Path, split: Split) -> Iterator[Row]:
    """The split's labelled CTA, and each variant simulated in its unenhanced chests."""
    for scan in scans(data, split, "aorta_ct") if split == "test" else ():
        masks = scan.masks()
        aorta = masks.pop("aorta")
        origins = {
            n: np.array((masks[n] & aorta.grown(1)).centroid_lps) for n in terms.NAMES if n in masks
        }
        yield _summary(scan.folder.name, [_scored(scan.image(), aorta, origins)])
    rng = np.random.default_rng(0)
    plain = [chest for chest in chests(data, split) if chest.name not in ENHANCED]
    for variant in VARIANTS:
        jobs = []
        for chest in plain * _EACH_VARIANT:
            case = angiogram(rng, chest.name, chest.ct, chest.bone, variant)
            ct = Volume(
                case.ct.array + rng.normal(0, rng.uniform(5, 35), case.ct.grid.shape), case.ct.grid
            )
            jobs.append(_scored(ct, Mask.from_array(case.aorta > 0.5, ct.grid), case.origins_lps))
        yield _summary(f"simulated, {variant}", jobs)


def _scored(ct: Volume, aorta: Mask, origins_lps: Mapping[Name, Array]) -> Row:
    anatomy = Anatomy(run_on_written("tevar", partial(write_series, ct)).findings)
    mask, left = anatomy.mask(terms.AORTA), anatomy.origins
    on_grid = Mask.from_array(mask.share_on(aorta.grid) > 0.5, aorta.grid) if mask else None
    row: Row = {
        "dice": dice(on_grid, aorta) if on_grid else 0,
        "errors": [],
        "right": 0,
        "wrong": 0,
    }
    subclavian = [f for f in left if f.attribute("name") == terms.NAMES["left subclavian"]]
    off_mm = [np.linalg.norm(origins_lps["left subclavian"] - f.point_lps) for f in subclavian]
    row |= {"rulers": len(off_mm), "misplaced": int(sum(mm >= _FOUND_WITHIN_MM for mm in off_mm))}
    for name, point in origins_lps.items():
        apart = [float(np.linalg.norm(point - found.point_lps)) for found in left]
        if apart and min(apart) < _FOUND_WITHIN_MM:
            given = left.pop(int(np.argmin(apart))).attribute("name")
            row["errors"].append(min(apart))
            row["right" if given == terms.NAMES[name] else "wrong"] += given is not None
    row["wrong"] += sum(found.attribute("name") is not None for found in left)
    return row | {"branches": len(origins_lps), "false": len(left)}


def _summary(name: str, jobs: Sequence[Row]) -> Row:
    errors = [error for job in jobs for error in job["errors"]]
    return {
        "cases": name,
        "scans": len(jobs),
        "aorta_dice": float(np.mean([job["dice"] for job in jobs])),
        "branches": sum(job["branches"] for job in jobs),
        "found": len(errors),
        "origin_error_mm": float(np.mean(errors)) if errors else None,
        "named_right": sum(job["right"] for job in jobs),
        "named_wrong": sum(job["wrong"] for job in jobs),
        "false": sum(job["false"] for job in jobs),
        "subclavian_named": sum(job["rulers"] for job in jobs),
        "subclavian_misplaced": sum(job["misplaced"] for job in jobs),
    }
