"""Scores `liver_lesions` against public labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dicomnode.learning import metrics
from dicomnode.learning.lab import Split, Tables, Watch
from dicomnode.sdk import Finding, Mask, long_axis_of, union
from dicomnode.testing import run_pipeline
from dicomnode.worker.models import load_model
from pipelines.anatomy.couinaud import NUMERALS, segments_of
from pipelines.anatomy.lab.couinaud_cases import true_segments
from pipelines.anatomy.lab.datasets import LIVER_COLLECTIONS, Scan, scans
from pipelines.anatomy.lab.rows import Row, by, means, totals
from pipelines.liver_lesions.detection import Region, candidates
from pipelines.liver_lesions.pipeline import LiverLesions

_HEADS = {"2D": "2d", "3D": "3d", "fused": "final"}
_MEASURABLE_MM = 10.0


def evaluate(data: Path, split: Split, watch: Watch) -> Tables:
    """Whole jobs, with gates on; then the stages that a job does not show, called directly."""
    livers, lesions, heads, segments = [], [], [], []
    errors_mm: list[float] = []
    for scan in watch(scans(data, split, *LIVER_COLLECTIONS)):
        truth, findings = scan.masks(), run_pipeline("liver_lesions", scan.path).findings
        name = {"collection": scan.folder.parent.name, "scan": scan.folder.name}
        livers.append(name | _liver_row(findings[0] if findings else None, truth["liver"]))
        if "lesion" in truth:
            row, errors = _lesion_row(findings[1:], truth["lesion"])
            lesions.append({"scan": name["scan"]} | row)
            errors_mm += errors
            liver = findings[0].mask if findings else None
            heads += [_head_row(scan, liver, truth["lesion"])] if truth["lesion"] else []
            segments.append(_segment_row(scan, liver))
    return {
        "Liver, each scan": livers,
        "Liver": by(livers, "collection", _liver_summary),
        "Lesions, each scan": lesions,
        "Lesions": [_lesion_summary(lesions, errors_mm)],
        "Lesion Dice of each H-DenseUNet output (that stage alone, in the job's liver)": [
            {"scans": len(heads)} | means(heads, _HEADS)
        ],
        "Dice of each Couinaud segment (that stage alone, in the job's liver)": [
            {"scans": len(segments)} | means(segments, NUMERALS)
        ],
    }


def _agreement(found: Mask, truth: Mask) -> Row:
    distance = {"hausdorff_mm": metrics.average_hausdorff_mm(found, truth)} if found else {}
    return metrics.overlap_figures(found, truth) | distance


def _liver_row(liver: Finding | None, truth: Mask) -> Row:
    """A volume that is refused or withheld counts as wrong by all of it."""
    volume = liver.value("volume_ml") if liver else None
    return {
        **_agreement(liver.mask if liver and liver.mask else Mask.empty(truth.grid), truth),
        "volume_error_percent": 100 * ((volume or 0) / truth.volume_ml - 1),
        "outcome": "ok" if volume else "volume withheld" if liver else "refused",
    }


def _lesion_row(findings: Sequence[Finding], truth: Mask) -> tuple[Row, list[float]]:
    found, true = [finding.mask for finding in findings if finding.mask], truth.components()
    pairs, lengths = metrics.matches(found, true), [long_axis_of(mask).value for mask in true]
    large = [n for n, length in enumerate(lengths) if length >= _MEASURABLE_MM]
    measured = {t: findings[f].value("long_axis_mm") for t, f in pairs.items()}
    everything = union(found, truth.grid)
    row = {
        "true": len(true),
        "found": len(pairs),
        "true_10mm": len(large),
        "found_10mm": sum(n in pairs for n in large),
        "false": len(found) - len(pairs),
    }
    if not truth:
        return row, []
    sizes = {"volume_error_percent": 100 * (everything.volume_ml / truth.volume_ml - 1)}
    errors = [abs((axis_mm or 0) - lengths[t]) for t, axis_mm in measured.items()]
    return row | _agreement(everything, truth) | sizes, errors


def _head_row(scan: Scan, liver: Mask | None, truth: Mask) -> Row:
    if not liver:
        return dict.fromkeys(_HEADS, 0.0)
    model = load_model(LiverLesions.model_folders()["lesions"])
    region = Region.of(scan.image(), liver, model)
    found = {
        name: candidates(region.logit(model, head), region, liver, model.threshold)
        for name, head in _HEADS.items()
    }
    return {name: metrics.dice(union(masks, truth.grid), truth) for name, masks in found.items()}


def _segment_row(scan: Scan, liver: Mask | None) -> Row:
    if not liver:
        return dict.fromkeys(NUMERALS, 0.0)
    found = segments_of(liver, load_model(LiverLesions.model_folders()["couinaud"])).split(liver)
    return {
        numeral: metrics.dice(found[numeral], truth)
        for numeral, truth in true_segments(scan).items()
    }


def _overall(rows: Sequence[Row]) -> Row:
    errors = [abs(row["volume_error_percent"]) for row in rows if "volume_error_percent" in row]
    median = {"median_volume_error_percent": float(np.median(errors))} if errors else {}
    return means(rows, ("dice", "jaccard", "accuracy", "auc", "hausdorff_mm")) | median


def _liver_summary(rows: Sequence[Row]) -> Row:
    return {
        "scans": len(rows),
        "refused": sum(row["outcome"] == "refused" for row in rows),
    } | _overall(rows)


def _lesion_summary(rows: Sequence[Row], errors_mm: Sequence[float]) -> Row:
    counts = totals(rows, ("true", "found", "true_10mm", "found_10mm", "false"))
    lengths = {"median_diameter_error_mm": float(np.median(errors_mm))} if errors_mm else {}
    return (
        {"scans": len(rows), "with_tumours": sum(row["true"] > 0 for row in rows)}
        | counts
        | _overall(rows)
        | lengths
    )
