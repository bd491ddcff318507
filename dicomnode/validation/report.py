"""An evaluation as files: a page that needs no other, JSON, and tables by case and by pair."""

import base64
import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dicomnode import DISCLAIMER, __version__
from dicomnode.errors import UsageError
from dicomnode.results.files import as_cell
from dicomnode.sdk import Picture
from dicomnode.validation.evaluation import Evaluation
from dicomnode.validation.figures import Entry, Figure, figures_of

PAGE = "validation.html"
_JSON, _CASES, _PAIRS = "validation.json", "cases.csv", "pairs.csv"
Row = dict[str, Any]


def check_unused(out: Path) -> None:
    """A report is a record, so none is ever replaced."""
    if there := [name for name in (PAGE, _JSON, _CASES, _PAIRS) if (out / name).exists()]:
        raise UsageError(f"{out} already holds {there[0]}. Choose another folder with --out.")


def write_report(out: Path, done: Evaluation) -> dict[str, Any]:
    """Write every file, and return what the JSON holds."""
    document = _document(done)
    pages = Environment(
        loader=PackageLoader("dicomnode.validation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(png=_png, words=in_words)
    texts = {
        _CASES: _csv(document["cases"]),
        _PAIRS: _csv(list(_pairs(done))),
        _JSON: json.dumps(document, indent=2, allow_nan=False) + "\n",
        PAGE: pages.get_template("report.html").render(
            document, plots=done.plots, worst=done.worst
        ),
    }
    check_unused(out)
    for name, text in texts.items():
        with (out / name).open("x", encoding="utf-8", errors="replace", newline="") as file:
            file.write(text)
    return document


def in_words(entry: Mapping[str, Any]) -> str:
    """A figure of the JSON with its interval."""
    if entry["value"] is None:
        return "none"
    size = max(abs(entry[key] or 0) for key in ("value", "low", "high"))
    form = "z.0f" if size >= 1000 else "z.1f" if size >= 10 else "z.2f" if size > 1 else "z.3f"
    span = "" if entry["low"] is None else f" ({entry['low']:{form}} to {entry['high']:{form}})"
    return f"{entry['value']:{form}}{span}"


def _document(done: Evaluation) -> dict[str, Any]:
    request, first = done.request, next(iter(done.sides.values()))
    readers = figures_of({"readers": done.between_readers})
    return {
        "pipeline": first.name,
        "pipeline_version": first.version,
        "options": first.settings(request.options),
        "dicomnode": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "use": DISCLAIMER,
        "data": str(request.data.absolute()),
        "split": done.split,
        "reference": str(request.reference.absolute()) if request.reference else None,
        "case_count": len(done.cases),
        "models": {
            side: {
                "versions": declared.models,
                "folders": {name: str(folder) for name, folder in declared.site_models.items()},
                "evidence": declared.evidence,
            }
            for side, declared in done.sides.items()
        },
        "cautions": done.cautions,
        "figures": [_figure(one) for one in figures_of(done.scores)],
        "between_readers": [_figure(one) for one in readers if one.name != "measured"],
        "cases": list(_cases(done)),
        "method": done.method,
    }


def _figure(figure: Figure) -> Row:
    def plain(entry: Entry) -> Row:
        unknown = dict.fromkeys(("value", "low", "high"))
        return {**(asdict(entry.estimate) if entry.estimate else unknown), "counts": entry.counts}

    entries = {**figure.entries, **({"difference": figure.difference} if figure.difference else {})}
    return {"subject": figure.subject, "figure": figure.name} | {
        side: plain(entry) for side, entry in entries.items()
    }


def _cases(done: Evaluation) -> Iterator[Row]:
    for index, case in enumerate(done.cases):
        for side, run in done.runs[case.name].items():
            row = {"case": case.name, "model": side, "status": run.result["status"]}
            for (subject, name), share in done.scores[side][index].shares.items():
                if share.of and subject != "cases":
                    row[f"{subject}: {name}"] = round(share.total, 4)
                    row |= {f"{subject}: {name}, out of": share.of} if share.form == "rate" else {}
            said = [*filter(None, [run.result["reason"]]), *run.result["warnings"]]
            yield row | {"remarks": " ".join(said)}


def _pairs(done: Evaluation) -> Iterator[Row]:
    for side, scores in done.scores.items():
        for case, score in zip(done.cases, scores, strict=True):
            for subject, pairs in score.pairs.items():
                about = {"case": case.name, "model": side, "subject": subject}
                yield from (about | asdict(pair) for pair in pairs)


def _csv(rows: Sequence[Row]) -> str:
    text, keys = io.StringIO(), dict.fromkeys(key for row in rows for key in row)
    writer = csv.DictWriter(text, [*sorted(keys, key=lambda key: key == "remarks"), "use"])
    writer.writeheader()
    for row in rows:
        cells = {key: as_cell(v) if isinstance(v, str) else v for key, v in row.items()}
        writer.writerow(cells | {"use": DISCLAIMER})
    return text.getvalue()


def _png(picture: Picture) -> str:
    data = io.BytesIO()
    Image.fromarray(picture.pixels).save(data, "png")
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
