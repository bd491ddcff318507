"""Scores `perforators`: whole jobs with gates on, and the artery stage beside two others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from dicomnode.learning import metrics
from dicomnode.learning.lab import Split, Tables, Watch
from dicomnode.sdk import Array, Finding, Mask, union
from pipelines.anatomy.lab.rows import Row, means, run_on_nifti, totals
from pipelines.perforators import terms
from pipelines.perforators.lab import comparison, truth
from pipelines.perforators.lab.phantom import Phantom
from pipelines.perforators.lab.simulation import Angiogram, cases
from pipelines.perforators.lab.trees import Perforator

BY_SIZE, BY_NOISE = "Sensitivity by diameter", "Sensitivity by noise, from 1 mm"
FOUND_WITHIN_MM, FROM_MM = 7.0, 1.0
_SIZES_MM, _NOISES_HU = (0.5, 0.65, 0.8, 1.0, 1.4, 2.5), (6, 13, 19, 25, 32)


@dataclass(frozen=True)
class Scored:
    """One job. A refused one has no findings."""

    pairs: list[tuple[Perforator, Finding | None]]
    false: list[Finding]
    errors: list[Row]
    """For each perforator of a phantom that was found, from 1 mm; what was withheld is None."""
    noise_hu: float
    thighs: int
    refused: bool

    @classmethod
    def of(cls, case: Angiogram, findings: Sequence[Finding]) -> "Scored":
        """Match findings one to one with true perforators of their side."""
        found = terms.of_kind(findings, terms.PERFORATOR)
        every = case.perforators + case.at_the_edge
        apart = cdist(
            np.reshape([one.fascia_lps for one in every], (-1, 3)),
            np.reshape([one.marks["point"] for one in found], (-1, 3)),
        )
        matched = {
            t: f
            for t, f in zip(*linear_sum_assignment(np.minimum(apart, FOUND_WITHIN_MM)), strict=True)
            if apart[t, f] < FOUND_WITHIN_MM
            and found[f].attribute("side") == terms.SIDES[every[t].side]
        }
        pairs = [
            (one, found[matched[t]] if t in matched else None)
            for t, one in enumerate(case.perforators)
        ]
        false = [one for f, one in enumerate(found) if f not in matched.values()]
        hits = [(one, hit) for one, hit in pairs if hit and one.diameter_mm >= FROM_MM]
        errors = _errors(case.phantom, hits) if case.phantom else []
        return cls(pairs, false, errors, case.noise_hu, case.thighs, not findings)


def _errors(phantom: Phantom, hits: list[tuple[Perforator, Finding]]) -> list[Row]:
    rows = []
    for thigh, *marks in zip(phantom.thighs, phantom.spines_lps, phantom.patellae_lps, strict=True):
        own = [(one, hit) for one, hit in hits if one.side == thigh.side]
        offsets = truth.offsets_mm(thigh, marks[0], marks[1], [one.fascia_lps for one, _ in own])
        for (one, hit), true_offsets in zip(own, offsets, strict=True):
            course = terms.SEPTOCUTANEOUS if one.is_septal else terms.MUSCULOCUTANEOUS
            rows.append(
                {
                    "skin": _apart(hit.skin_lps or [None], truth.on_skin(thigh, one.fascia_lps)),
                    "offset": _off(hit, ["along_mm", "across_mm"], true_offsets),
                    "diameter": _off(hit, ["diameter_mm"], one.diameter_mm),
                    "pedicle": _off(hit, ["pedicle_length_mm"], one.pedicle_mm),
                    "type": hit.attribute("type") == course,
                    "source": terms.SOURCES.get(one.source) == hit.attribute("source"),
                }
            )
    return rows


def _apart(found: Sequence[float | None], true: Array | float) -> float | None:
    return None if None in found else float(np.linalg.norm(np.array(found) - true))


def _off(finding: Finding, keys: list[str], true: Array | float) -> float | None:
    return _apart([finding.value(key) for key in keys], true)


def evaluate(data: Path, split: Split, watch: Watch) -> Tables:
    """Eight phantoms, and eight trees in each real thigh of the split."""
    rng, methods = np.random.default_rng(0), comparison.methods()
    jobs, whole, staged = defaultdict(list), defaultdict(list), defaultdict(list)
    for group, make in watch(list(cases(data, split))):
        case = make()
        findings = run_on_nifti("perforators", case.ct).findings
        jobs[group].append(Scored.of(case, findings))
        masks = (Mask(f.mask.array, f.mask.box, case.ct.grid) for f in findings if f.mask)
        whole[group].append(overlap(union(masks, case.ct.grid), case.arteries))
        for cube, true in comparison.cubes(rng, case):
            for name, method in methods.items():
                staged[name].append(overlap(method(cube), true))
    return {
        "Arteries, whole jobs": _averaged(whole, "cases"),
        "Arteries in 50 mm cubes (that stage alone)": _averaged(staged, "method"),
        **perforator_tables(jobs),
    }


def overlap(found: Mask, true: Mask) -> Row:
    """The paper's five figures. An empty answer has no distance."""
    figures = metrics.overlap_figures(found, true)
    del figures["accuracy"]
    return figures | ({"avd_mm": metrics.average_hausdorff_mm(found, true)} if found else {})


def _averaged(groups: Mapping[str, Sequence[Row]], key: str) -> list[Row]:
    return [{key: name, "count": len(rows)} | means(rows) for name, rows in groups.items()]


def perforator_tables(groups: dict[str, list[Scored]]) -> Tables:
    """Detection in each group, and measurement on the phantoms."""
    jobs = [job for group in groups.values() for job in group]
    return {
        "Perforators of 1 mm or more": [
            {"cases": name, "thighs": sum(job.thighs for job in group)}
            | {"refused": sum(job.refused for job in group)}
            | _found(group, FROM_MM, np.inf)
            | {"false": sum(len(job.false) for job in group)}
            for name, group in groups.items()
        ],
        "Errors in millimetres, for those found in phantoms": [
            {"cases": name, "error": key, "found": len(rows)} | _spread([row[key] for row in rows])
            for name, group in groups.items()
            if (rows := [row for job in group for row in job.errors])
            for key in ("skin", "offset", "diameter", "pedicle")
        ],
        "Right answers, for those found in phantoms": [
            {"cases": name, "found": len(rows)} | totals(rows, ("type", "source"))
            for name, group in groups.items()
            if (rows := [row for job in group for row in job.errors])
        ],
        BY_SIZE: [{"from": a, "to": b} | _found(jobs, a, b) for a, b in pairwise(_SIZES_MM)],
        BY_NOISE: [
            {"from": a, "to": b} | _found([j for j in jobs if a <= j.noise_hu < b], FROM_MM, np.inf)
            for a, b in pairwise(_NOISES_HU)
        ],
    }


def _found(jobs: Sequence[Scored], low_mm: float, high_mm: float) -> Row:
    hits = [hit for job in jobs for one, hit in job.pairs if low_mm <= one.diameter_mm < high_mm]
    return {"perforators": len(hits), "found": sum(hit is not None for hit in hits)}


def _spread(errors: Sequence[float | None]) -> Row:
    given = [error for error in errors if error is not None]
    if not given:
        return {"given": 0}
    return {
        "given": len(given),
        "mean": float(np.mean(given)),
        "median": float(np.median(given)),
        "worst": max(given),
    }
