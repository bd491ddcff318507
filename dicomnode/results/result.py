"""A report with all that is said about it, ready for any writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from dicomnode import DISCLAIMER
from dicomnode.sdk.findings import Finding, Kind, Report
from dicomnode.sdk.pipeline import Evidence

_EVIDENCE = {
    "real": "real, labelled scans",
    "simulated": "simulation on real anatomy",
    "phantom": "phantoms",
}


class Predecessor(BaseModel):
    """An earlier result that reached a PACS, and that this one replaces."""

    created: str
    report_uids: tuple[str, str] | None = None
    """The series and instance UIDs of its SR, if that was sent."""


@dataclass(frozen=True)
class Result:
    """What a job came to. It was refused if there is a `reason`."""

    pipeline: str
    version: str
    models: Mapping[str, str]
    evidence: Evidence
    series_uids: Sequence[str]
    warnings: Sequence[str]
    report: Report
    reason: str | None = None
    predecessor: Predecessor | None = None
    kinds: Sequence[Kind] = ()
    """Those that the pipeline declares."""

    @property
    def findings(self) -> Sequence[Finding]:
        """Their ids count from 1 in this order."""
        return self.report.findings

    @property
    def segments(self) -> dict[int, int]:
        """For the id of each finding that has a mask, its number in the SEG."""
        ids = [n for n, finding in enumerate(self.findings, start=1) if finding.mask]
        return {finding_id: number for number, finding_id in enumerate(ids, start=1)}

    @property
    def replacement_note(self) -> list[str]:
        """A sentence, if an earlier result is replaced."""
        return [f"Replaces the result of {self.predecessor.created}."] if self.predecessor else []

    @property
    def statements(self) -> list[str]:
        """Every sentence that must travel with the numbers."""
        models = ", ".join(f"{name} {version}" for name, version in self.models.items())
        return [
            *self.replacement_note,
            *(f"Warning: {warning}" for warning in self.warnings),
            *self.report.notes,
            f"Evidence level: {self.evidence}. Tested on {_EVIDENCE[self.evidence]}; "
            "not clinically validated.",
            f"Pipeline {self.pipeline} {self.version}"
            + (f"; models: {models}." if models else "."),
            f"{DISCLAIMER}.",
        ]
