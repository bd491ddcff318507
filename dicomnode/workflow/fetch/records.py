"""What a fetch has done, kept beside its results so that it can carry on."""

import csv
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dicomnode.errors import UsageError
from dicomnode.network.identifiers import Row
from dicomnode.results.files import as_cell
from dicomnode.workflow.disk import flush
from dicomnode.workflow.retrieval import differences

_RECORD, SUMMARY = "study.json", "studies.csv"
_NAMED_BY = ("AccessionNumber", "PatientID", "StudyDate", "StudyInstanceUID")


class Outcome(BaseModel):
    """What came of one job, or of a study that had none."""

    status: Literal["ok", "refused", "failed", "not taken", "not retrieved", "superseded"]
    pipeline: str = ""
    reason: str | None = None
    folder: str = ""
    """Within the study's."""


class Record(BaseModel):
    """One study."""

    study: dict[str, str] = {}
    """As the peer lists it."""
    done: str = ""
    """A hash of the work that needs no repeating."""
    sizes: dict[str, int] = {}
    """The instances in each series that this work could take."""
    outcomes: list[Outcome] = []
    earlier: list[Outcome] = []
    """The results of other work, which are still in the folder but are not sent."""
    sent: dict[str, list[str]] = {}
    """For each folder of results, the peers that have stored all of it."""

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """That of a study's folder, or a new one."""
        try:
            return cls.model_validate_json((folder / _RECORD).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise UsageError(
                f"{folder / _RECORD} is damaged. Delete it, and fetch again."
            ) from None

    def is_of_another_patient(self, study: Row) -> bool:
        """Whether the peer has corrected the study since."""
        return bool(differences(study, lambda key: self.study.get(key, "")))

    def renew(self, study: Row, outcomes: list[Outcome]) -> list[Outcome]:
        """Take new outcomes. Gives the earlier ones that they supersede."""
        made, redone = {one.folder for one in outcomes}, {one.pipeline for one in outcomes}
        self.earlier = [o for o in (*self.earlier, *self.outcomes) if o.folder not in {"", *made}]
        standing = [one for one in self.earlier if one.status != "superseded"]
        why = "It names another patient than the peer now does."
        if not self.is_of_another_patient(study):
            why = "Its pipeline was run again, with other images or settings."
            standing = [one for one in standing if one.pipeline in redone]
        for one in standing:
            one.status, one.reason = "superseded", why
        self.study, self.outcomes = dict(study), outcomes
        return standing

    def write(self, folder: Path) -> None:
        """It appears whole or not at all."""
        draft = folder / f".{_RECORD}"
        draft.write_text(self.model_dump_json(indent=2), encoding="utf-8")
        flush(draft)
        draft.replace(folder / _RECORD)


def write_summary(out: Path) -> None:
    """A row for each outcome of each study in a folder."""
    with (out / SUMMARY).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow([*_NAMED_BY, "pipeline", "status", "reason", "folder", "sent_to"])
        for path in sorted(out.glob(f"*/{_RECORD}")):
            record = Record.read(path.parent)
            for one in (*record.outcomes, *record.earlier):
                folder = one.folder and f"{path.parent.name}/{one.folder}"
                cells = [one.pipeline, one.status, one.reason or "", folder]
                names = [record.study.get(key, "") for key in _NAMED_BY]
                sent_to = " ".join(record.sent.get(one.folder, ()))
                writer.writerow(map(as_cell, [*names, *cells, sent_to]))
