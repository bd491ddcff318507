"""Scores `liver_pdff` on Dixon scans simulated from labelled CTs."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning.lab import Split, Tables, Watch
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Array, Finding, Mask, Model, Volume
from dicomnode.testing import Outcome
from dicomnode.worker.models import load_model
from pipelines.anatomy.couinaud import segments_of
from pipelines.anatomy.lab.datasets import LIVER_COLLECTIONS, scans
from pipelines.anatomy.lab.rows import Row, by, means, run_on_written, totals
from pipelines.liver_pdff.lab.body import labelled_body
from pipelines.liver_pdff.lab.simulation import OTHER_SPECTRA, Scan, simulate
from pipelines.liver_pdff.lab.vendors import FORMS, write_echoes, write_sets
from pipelines.liver_pdff.outline import SETS, outline
from pipelines.liver_pdff.pipeline import LiverPdff

EACH_SCAN = "Each simulated scan"
_NOISE, _HEAVY_NOISE = (0.01, 0.025), (0.03, 0.2)
# The field, the first echo time, the spacing, the count, and the images sent.
_PROTOCOLS = (
    (3.0, 1.1, 1.1, 6, "MP"), (1.5, 1.2, 2.0, 6, "RI"), (1.5, 1.2, 1.6, 3, "RI"),
    (3.0, 1.23, 1.23, 6, "M"), (1.5, 2.38, 2.38, 6, "M"),
)  # fmt: skip
_SWAPS = ("whole", "half", "dome", "patch")
_job = partial(run_on_written, "liver_pdff")


def evaluate(data: Path, split: Split, watch: Watch) -> Tables:
    """Whole jobs from DICOM, with gates on; and the outline alone, for what a job does not show."""
    rows: dict[str, list[Row]] = defaultdict(list)
    protocols = itertools.cycle(itertools.product(_PROTOCOLS, OTHER_SPECTRA))
    forms = itertools.cycle(FORMS)
    for patient in watch(scans(data, split, *LIVER_COLLECTIONS)):
        rng = np.random.default_rng(zlib.crc32(patient.folder.name.encode()))
        body, name = labelled_body(patient), {"patient": patient.folder.name}
        # Each patient gets one level from each fifth of 0 to 45 %, in a vendor's form at random.
        levels = rng.permutation(np.clip(9 * (np.arange(5) + rng.uniform(-0.15, 1.15, 5)), 0, 45))
        simulated = [simulate(rng, *body, level, rng.uniform(*_NOISE)) for level in levels.tolist()]
        for scan, vendor in zip(simulated, FORMS, strict=True):
            outcome = _job(partial(write_sets, scan.sets(rng), vendor))
            rows["maps"].append(name | {"form": vendor} | _job_row(outcome, scan))
        for scan, kind in zip(simulated, _SWAPS, strict=False):
            rows["swaps"].append({"swap": kind} | _swap_row(rng, scan, kind, next(forms)))
        for scan in simulated[:2]:
            rows["echoes"].append(_echo_row(rng, scan, *next(protocols)))
        rows["ligament"] += [_ligament_row(rng, s) for s in simulated if s.body.left.max() > 0]
        rows["single"].append(_single_row(rng, simulated[0]))
    return {
        EACH_SCAN: [{k: v for k, v in row.items() if k != "errors"} for row in rows["maps"]],
        "Scanners' maps": [
            *by(rows["maps"], "form", _summary),
            {"form": "all"} | _summary(rows["maps"]),
        ],
        "Planted swaps": by(rows["swaps"], "swap", _counts),
        "Fitted echoes": by(rows["echoes"], "echoes", _summary),
        "Distance to the ligament (that stage alone)": _averaged(rows["ligament"]),
        "Liver Dice from one noisy set (that stage alone)": _averaged(rows["single"]),
    }


def _model(name: str) -> Model:
    return load_model(LiverPdff.model_folders()[name])


def _job_row(outcome: Outcome, scan: Scan) -> Row:
    """An ROI that is refused, withheld or not given as PDFF counts as a miss."""
    truth, grid = Volume(scan.tissue.pdff_percent, scan.grid), scan.grid
    # The job's grid came through DICOM, and equals the scan's to within rounding.
    found = [(f, replace(f.mask, grid=grid)) for f in outcome.findings if f.mask]
    stated = outcome.result["findings"][0]["measurements"] if found else {}
    errors = [_error(f, truth, mask) for f, mask in found[1:]]
    return {
        "true_percent": float(truth.values(scan.liver).mean()),
        "refused": outcome.result["reason"],
        "dice": dice(found[0][1], scan.liver) if found else 0.0,
        "five_rois": stated.get("pdff_percent"),
        "nine_rois": stated.get("nine_roi_pdff_percent"),
        "rois": len(errors),
        "on_vessel": sum(bool(mask & scan.planted_vessels) for _, mask in found[1:]),
        "outside": sum(bool(mask - scan.liver) for _, mask in found[1:]),
        "errors": [error for error in errors if error is not None],
    }


def _error(roi: Finding, truth: Volume, mask: Mask) -> float | None:
    measured = roi.value("pdff_percent")
    return None if measured is None else abs(measured - float(truth.values(mask).mean()))


def _swap_row(rng: Generator, scan: Scan, kind: str, vendor: str) -> Row:
    """Half of the swaps come with their fat fraction map alone."""
    sets = scan.with_swap(swap_region(rng, scan, kind)).sets(rng)
    sets = sets if rng.random() < 0.5 else {"fat_fraction": sets["fat_fraction"]}
    reason = _job(partial(write_sets, sets, vendor)).result["reason"]
    return {"planted": 1, "refused": bool(reason), "named_as_swap": "swapped" in (reason or "")}


def swap_region(rng: Generator, scan: Scan, kind: str) -> Array:
    """All, one side of a plane, the liver's top 30 mm, or a ball of 40 to 60 mm within it."""
    lps = scan.grid.centres_lps()
    if kind == "half":
        return np.asarray((lps - scan.liver.centroid_lps) @ rng.standard_normal(3) > 0)
    if kind == "dome":
        return np.asarray(lps[..., 2] > scan.liver.bounds_lps()[1, 2] - 30)
    if kind == "patch":
        depth_mm = ndimage.distance_transform_edt(scan.liver.full(), scan.grid.spacing_mm)
        return np.asarray(
            np.linalg.norm(lps - rng.choice(lps[depth_mm > 15]), axis=-1) < rng.uniform(20, 30)
        )
    return np.ones(scan.grid.shape, bool)


def _echo_row(
    rng: Generator, scan: Scan, protocol: tuple[float, float, float, int, str], spectrum: str
) -> Row:
    field_t, first_ms, gap_ms, count, parts = protocol
    times_ms = first_ms + gap_ms * np.arange(count)
    signal = scan.echoes(rng, times_ms, field_t, OTHER_SPECTRA[spectrum])
    outcome = _job(
        partial(write_echoes, signal, scan.grid, times_ms, parts, MagneticFieldStrength=field_t)
    )
    return {"echoes": f"{'magnitude' if parts == 'M' else 'complex'}; {spectrum}"} | _job_row(
        outcome, scan
    )


def _ligament_row(rng: Generator, scan: Scan) -> Row:
    """The mean distance between the found and the labelled boundary of segments II and III."""
    found, liver = outline(scan.sets(rng), _model("dixon_liver")), scan.liver
    left = found.left_of(liver, segments_of(found.liver_on(scan.grid), _model("couinaud")))
    sides = left.within(liver.box), liver.array & (scan.body.left[liver.box] > 0.5)
    first, second = (side & ndimage.binary_dilation(liver.array & ~side) for side in sides)
    distances = [
        ndimage.distance_transform_edt(~to, scan.grid.spacing_mm)[start].mean()
        for start, to in ((first, second), (second, first))
    ]
    return {"mean_mm": float(np.mean(distances)), "within_5_mm": float(np.mean(distances) <= 5)}


def _single_row(rng: Generator, scan: Scan) -> Row:
    noise = np.full(scan.grid.shape, rng.uniform(*_HEAVY_NOISE), np.float32)
    sets = replace(scan, scanner=replace(scan.scanner, noise=noise)).sets(rng)
    model = _model("dixon_liver")
    return {n: dice(outline({n: sets[n]}, model).liver_on(scan.grid), scan.liver) for n in SETS[:5]}


def _counts(rows: Sequence[Row]) -> Row:
    return totals(rows, ("planted", "refused", "named_as_swap"))


def _averaged(rows: Sequence[Row]) -> list[Row]:
    return [{"scans": len(rows)} | means(rows)]


def _summary(rows: Sequence[Row]) -> Row:
    errors = np.array([error for row in rows for error in row["errors"]])
    sizes = {"mean_error": errors.mean(), "most_error": errors.max()} if errors.size else {}
    return {
        "scans": len(rows),
        "refused": sum(bool(row["refused"]) for row in rows),
        "with_mean_of_five": sum(row["five_rois"] is not None for row in rows),
        **means(rows, ["dice"]),
        "rois_due": 14 * len(rows),
        "rois": len(errors),
        "within_half_point": int((errors <= 0.5).sum()),
        "within_one_point": int((errors <= 1).sum()),
        **{key: float(value) for key, value in sizes.items()},
        **totals(rows, ("on_vessel", "outside")),
    }
