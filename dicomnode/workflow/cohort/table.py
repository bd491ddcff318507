"""`cohort.csv`: a row for each job."""

import csv
import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dicomnode import DISCLAIMER
from dicomnode.results.files import as_cell
from dicomnode.worker.discovery import Declaration
from dicomnode.workflow.cohort.tasks import Task

TABLE = "cohort.csv"
_FIRST = (
    "folder", "status", "reason", "patient_id", "accession", "study_date", "study_uid",
    "series_uids", "file", "modality", "manufacturer", "scanner", "pipeline", "version", "models",
    "evidence", "warnings",
)  # fmt: skip


class Table:
    """Rows wait on disk, since the columns are known only at the end."""

    def __init__(self, pipeline: Declaration) -> None:
        self._rows = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._values: set[str] = set()
        self._common = {
            "pipeline": pipeline.name,
            "version": pipeline.version,
            "models": "; ".join(f"{name} {version}" for name, version in pipeline.models.items()),
            "evidence": pipeline.evidence,
            "use": DISCLAIMER,
        }

    def close(self) -> None:
        """Forget the rows."""
        self._rows.close()

    def add(self, task: Task, result: Mapping[str, Any]) -> None:
        """`result` is a `result.json`, or a failure's status and reason."""
        values = _values(result.get("findings", ()))
        self._values |= values.keys()
        row = {
            **task.about,
            "folder": task.name,
            "status": result["status"],
            "reason": result["reason"],
            "series_uids": " ".join(result.get("series_uids", ())),
            "warnings": " ".join(result.get("warnings", ())),
        }
        print(json.dumps({**values, **row}), file=self._rows)

    def write(self, out: Path) -> None:
        """It appears whole or not at all."""
        values = sorted(self._values - {*_FIRST})
        none_found = {column: 0 for column in values if column.endswith(".count")}
        self._rows.seek(0)
        with (draft := out / f".{TABLE}").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, [*_FIRST, *values, "use"])
            writer.writeheader()
            for row in map(json.loads, self._rows):
                row = {**(none_found if row["status"] == "ok" else {}), **row, **self._common}
                writer.writerow(
                    {k: as_cell(v) if isinstance(v, str) else v for k, v in row.items()}
                )
        draft.replace(out / TABLE)


def _values(findings: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    """Several findings of a kind share a cell, in their order."""
    kinds: dict[str, list[dict[str, object]]] = defaultdict(list)
    for finding in findings:
        kinds[finding["kind"]].append({**finding["attributes"], **finding["measurements"]})
    cells: dict[str, object] = {}
    for kind, some in kinds.items():
        for key in {key for one in some for key in one}:
            each = [one.get(key, "") for one in some]
            cells[f"{kind}.{key}"] = each[0] if len(each) == 1 else "; ".join(map(str, each))
        cells[f"{kind}.count"] = len(some)
    return cells
