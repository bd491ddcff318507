"""Scores `lung_nodules`: whole jobs with gates on, and the outline and signs on real patches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dicomnode.learning import metrics
from dicomnode.learning.lab import Split, Tables, Watch
from dicomnode.sdk import Finding, Mask, Volume, long_axis_of
from pipelines.anatomy.lab.chest_mr import WEIGHTINGS
from pipelines.anatomy.lab.datasets import scans
from pipelines.anatomy.lab.rows import Row, run_on_nifti
from pipelines.anatomy.lab.scenes import Host, hosts
from pipelines.anatomy.lab.stamps import central_nodule, cut_out
from pipelines.lung_nodules.lab import patches, simulation
from pipelines.lung_nodules.lab.ratings import mean_ratings
from pipelines.lung_nodules.lab.recipes import PLAIN_UNET
from pipelines.lung_nodules.lab.simulation import Paste, Pasted
from pipelines.lung_nodules.pipeline import LungNodules

FROC = "FROC on the same scans, nodules of 6 mm or more"
_FALSE_RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)
_CT_FROM_MM, _MR_FROM_MM = 6.0, 10.0
_IN_EACH_SCAN = 8


@dataclass(frozen=True)
class Scored:
    """One job. A refused one has no findings."""

    case: Pasted
    findings: Sequence[Finding]
    refused: bool

    @classmethod
    def of(cls, case: Pasted, **options: float) -> "Scored":
        """Run the pipeline on a scan saved as NIfTI."""
        outcome = run_on_nifti("lung_nodules", case.scan, **options)
        return cls(case, outcome.findings, outcome.result["status"] != "ok")

    @property
    def masks(self) -> list[Mask]:
        """One for each finding."""
        return [finding.mask for finding in self.findings if finding.mask]

    def hits(self, from_mm: float) -> list[Finding | None]:
        """For each nodule of this size or more, its finding."""
        pairs = metrics.matches(self.masks, self.case.nodules)
        large = [n for n, size in enumerate(self.case.sizes_mm) if size >= from_mm]
        return [self.findings[pairs[n]] if n in pairs else None for n in large]

    def dices(self, from_mm: float) -> list[float]:
        """For each nodule of this size or more; 0 for a miss."""
        truth = [
            m for m, mm in zip(self.case.nodules, self.case.sizes_mm, strict=True) if mm >= from_mm
        ]
        hits = self.hits(from_mm)
        return [
            metrics.dice(f.mask, t) if f and f.mask else 0 for f, t in zip(hits, truth, strict=True)
        ]

    @property
    def false(self) -> list[Finding]:
        """Findings that match no nodule, and touch nothing that a radiologist marked."""
        matched = metrics.matches(self.masks, self.case.nodules).values()
        return [
            self.findings[n]
            for n, mask in enumerate(self.masks)
            if n not in matched and not mask & self.case.own
        ]


def evaluate(data: Path, split: Split, watch: Watch) -> Tables:
    """Every nodule that three or four radiologists marked is pasted once into every chest."""
    rng, ratings = np.random.default_rng(0), mean_ratings(data)
    runet = patches.outlined(data, split, LungNodules.model_folders()["nodule_outline"])
    plain = patches.outlined(data, split, PLAIN_UNET)
    sure = [patch for patch in scans(data, split, "nodule_patches") if central_nodule(patch)[1]]
    pastes = [Paste(*cut_out(rng, patch)) for patch in sure]
    jobs: dict[str, list[Scored]] = {}
    for host in watch(hosts(data, split)):
        for name, scored in _jobs(rng, host, pastes):
            jobs.setdefault(name, []).append(scored)
    return {
        "Outlines of real nodules (that stage alone)": [
            {"network": name} | patches.agreement(found)
            for name, found in (("RUNet", runet), ("plain U-Net", plain))
        ],
        "Signs (that stage alone)": patches.sign_rows(runet, ratings),
        "Texture (that stage alone)": patches.texture_rows(runet, ratings),
        "Real nodules pasted into real CT, 6 mm or more": [_summary(jobs["pasted"], _CT_FROM_MM)],
        FROC: _froc(jobs["lenient"]),
        "The scans' own nodules, of any size": [_summary(jobs["own"], 0)],
        "With noise and a sharp kernel": [_steadiness(jobs["clean"], jobs["noisy"])],
        "Simulated MR, 10 to 15 mm": [_small_on_mr(jobs["t1"] + jobs["t2"])],
        "Simulated MR, 10 mm or more": [
            {"weighting": name} | _summary(some, _MR_FROM_MM)
            for name, some in (
                ("T1", jobs["t1"]),
                ("T2", jobs["t2"]),
                ("both", jobs["t1"] + jobs["t2"]),
            )
        ],
    }


def _jobs(
    rng: np.random.Generator, host: Host, pastes: Sequence[Paste]
) -> list[tuple[str, Scored]]:
    own = host.nodules.components(least_ml=0.014)  # 3 mm; what is smaller is a stray voxel
    as_scanned = Pasted(host.ct, own, [long_axis_of(mask).value for mask in own], host.doubtful)
    jobs = [("own", Scored.of(as_scanned))]
    for some in np.array_split(rng.permutation(len(pastes)), -(-len(pastes) // _IN_EACH_SCAN)):
        case = simulation.pasted_ct(rng, host, [pastes[n] for n in some])
        jobs += [
            ("pasted", Scored.of(case)),
            ("lenient", Scored.of(case, min_confidence_percent=5)),
        ]
    noisy: Volume = simulation.with_noise_and_sharp_kernel(rng, case.scan)
    jobs += [("clean", jobs[-2][1]), ("noisy", Scored.of(replace(case, scan=noisy)))]
    solid = [paste for paste in pastes if paste.nodule.is_solid]
    for weighting, _ in itertools.product(WEIGHTINGS[:2], range(2)):
        picked = [solid[n] for n in rng.integers(len(solid), size=6)]
        sizes_mm = _MR_FROM_MM * 5 ** rng.random(len(picked)) ** 1.5
        grown = [
            replace(p, zoom=mm / p.nodule.diameter_mm)
            for p, mm in zip(picked, sizes_mm, strict=True)
        ]
        jobs.append((weighting, Scored.of(simulation.pasted_mr(rng, host, weighting, grown))))
    return jobs


def _summary(jobs: Sequence[Scored], from_mm: float) -> Row:
    hits = [hit for job in jobs for hit in job.hits(from_mm)]
    false = sum(len(job.false) for job in jobs)
    row: Row = {
        "scans": len(jobs),
        "refused": sum(job.refused for job in jobs),
        "nodules": len(hits),
        "found": sum(hit is not None for hit in hits),
        "false": false,
        "false_per_scan": false / len(jobs),
    }
    dices = [one for job in jobs for one in job.dices(from_mm)]
    return row | ({"dice": float(np.mean(dices))} if dices else {})


def _small_on_mr(jobs: Sequence[Scored]) -> Row:
    counts = {}
    for from_mm in (_MR_FROM_MM, 15):
        hits = [hit for job in jobs for hit in job.hits(from_mm)]
        counts[from_mm] = np.array([len(hits), sum(hit is not None for hit in hits)])
    return dict(zip(("nodules", "found"), (counts[_MR_FROM_MM] - counts[15]).tolist(), strict=True))


def _confidence(finding: Finding | None) -> float:
    return (finding.value("confidence_percent") or -1) if finding else -1


def _froc(jobs: Sequence[Scored]) -> list[Row]:
    """The sensitivity at LUNA16's seven rates of false findings, and its mean."""
    hits = np.array([_confidence(hit) for job in jobs for hit in job.hits(_CT_FROM_MM)])
    false = sorted((_confidence(finding) for job in jobs for finding in job.false), reverse=True)
    rows: list[Row] = []
    for rate in _FALSE_RATES:
        allowed = int(rate * len(jobs))
        found = int((hits > (false[allowed] if allowed < len(false) else 0)).sum())
        rows.append({"false_per_scan": rate, "found": found, "sensitivity": found / len(hits)})
    mean = float(np.mean([row["sensitivity"] for row in rows]))
    return [*rows, {"false_per_scan": "mean", "sensitivity": mean}]


def _steadiness(clean: Sequence[Scored], noisy: Sequence[Scored]) -> Row:
    pairs = [metrics.matches(b.masks, a.masks) for a, b in zip(clean, noisy, strict=True)]
    changes = [
        abs(long_axis_of(a.masks[first]).value - long_axis_of(b.masks[second]).value)
        for a, b, some in zip(clean, noisy, pairs, strict=True)
        for first, second in some.items()
    ]
    return {
        "scans": len(clean),
        "findings": sum(len(job.findings) for job in clean),
        "kept": len(changes),
        "with_changed_attribute": sum(
            a.findings[first].attributes != b.findings[second].attributes
            for a, b, some in zip(clean, noisy, pairs, strict=True)
            for first, second in some.items()
        ),
        "new": sum(len(job.findings) for job in noisy) - len(changes),
    } | ({"median_diameter_change_mm": float(np.median(changes))} if changes else {})
