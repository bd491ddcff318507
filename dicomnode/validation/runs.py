"""Whole jobs on a site's cases, each run once and kept on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.results.store import read_findings, write_findings
from dicomnode.sdk import Finding, Kind, Mask, Triple
from dicomnode.testing import run_pipeline
from dicomnode.validation.contents import opened
from dicomnode.validation.scores import Fate, Pair
from dicomnode.worker.discovery import Declaration


@dataclass(frozen=True)
class Reported:
    """A finding as `result.json` gives it, with its mask."""

    kind: str
    measurements: Mapping[str, float]
    attributes: Mapping[str, str]
    point_lps: Triple | None
    mask: Mask | None


@dataclass(frozen=True)
class Run:
    """One job's result. `stored` has its masks, which would not fit in memory for many cases."""

    result: dict[str, Any]
    kinds: Sequence[Kind]
    """Those that have masks."""
    stored: Path

    @classmethod
    def make(
        cls, case: Path, declared: Declaration, options: Mapping[str, Any], stored: Path
    ) -> "Run":
        """Run a case as `dicomnode run` would."""
        models = [f"{name}={folder}" for name, folder in declared.site_models.items()]
        with opened(case, declared) as contents:
            try:
                job = run_pipeline(
                    declared.name, *contents.arguments, options=options, models=models
                )
            except Exception as error:
                error.add_note(f"This was the case {case.name!r}.")
                raise
        outlined = [finding for finding in job.findings if finding.mask]
        write_findings(stored, outlined, [])
        return cls(job.result, [finding.kind for finding in outlined], stored)

    @property
    def is_refused(self) -> bool:
        """Whether a gate stopped the whole job."""
        return bool(self.result["status"] != "ok")

    def findings(self) -> list[Reported]:
        """The numbers are the report's, which may add to those of `run` and reorder them."""
        outlined = read_findings(self.stored)[0]
        return [
            Reported(
                one["kind"],
                one["measurements"],
                one["attributes"],
                one["point_lps"],
                _taken_mask(one, outlined),
            )
            for one in self.result["findings"]
        ]

    def pair(self, name: str, reference: float, key: str, finding: Reported | Fate) -> Pair:
        """A true value with a finding's, or with why there is none."""
        if isinstance(finding, str):
            return Pair(name, reference, None, "refused" if self.is_refused else finding)
        value = finding.measurements.get(key)
        return Pair(name, reference, value, "withheld" if value is None else "measured")


def _taken_mask(reported: Mapping[str, Any], outlined: list[Finding]) -> Mask | None:
    """A report leaves each finding's point as it was, so that tells which mask is whose."""
    for index, finding in enumerate(outlined):
        apart = np.subtract(finding.point_lps or np.inf, reported["point_lps"] or np.nan)
        if finding.kind.name == reported["kind"] and np.abs(apart).max() < 0.01:
            return outlined.pop(index).mask
    return None
