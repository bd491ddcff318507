"""`dicomnode evaluate`"""

from __future__ import annotations

import functools
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicomnode.cli.terminal import AsJson, make_folder, print_json, print_table, say, watched
from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.learning.lab import Split
    from dicomnode.validation.evaluation import Request


def evaluate(
    pipeline: Annotated[str, typer.Argument(help="For example liver_lesions.")],
    data: Annotated[
        Path, typer.Option(help="A folder with a folder for each case; or the public data.")
    ],
    reference: Annotated[
        Path | None, typer.Option(help="A CSV of measurements to score against, instead of labels.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model folder to score beside the shipped one, as DIR or NAME=DIR."),
    ] = None,
    against: Annotated[
        list[str] | None, typer.Option(help="A model folder to compare --model with instead.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(help="A pipeline's option, as name=value.")
    ] = None,
    split: Annotated[
        Literal["test", "validation", "train", "all"] | None,
        typer.Option(help="By default test if there is a splits.json, or else all."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report or plots.")] = Path(
        "evaluation"
    ),
    as_json: AsJson = False,
) -> None:
    """Score a pipeline as `run` runs it, and write a report. A refused scan counts as a miss."""
    from dicomnode.validation.evaluation import Request
    from dicomnode.validation.splits import is_public_data
    from dicomnode.worker.discovery import options_in

    if not is_public_data(data):
        options = options_in(option or [])
        request = Request(pipeline, data, split, reference, model or (), against or (), options)
        _on_site(request, out, as_json)
    elif reference or model or against or option or split == "all":
        raise UsageError(
            f"{data} is the public data, which scores the shipped models as they are. --reference, "
            "--model, --against, --option and --split all need a site's own folder of cases."
        )
    else:
        _on_public_data(pipeline, data, split or "test", out, as_json)


def _on_site(request: Request, out: Path, as_json: bool) -> None:
    from dicomnode import DISCLAIMER
    from dicomnode.validation import evaluation
    from dicomnode.validation.folder import case_names, check_outside
    from dicomnode.validation.report import PAGE, check_unused, in_words, write_report

    case_names(request.data)  # so that no --out is made for a mistyped --data
    check_outside(out, request.data)
    make_folder(out)
    check_unused(out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch is deleted
    done = evaluation.evaluate(request, lambda step: functools.partial(watched, what=step))
    document = write_report(out, done)
    if as_json:
        print_json(document)
        return
    for rows in filter(None, (document["figures"], document["between_readers"])):
        print_table(
            [
                {k: v if isinstance(v, str) else f"{in_words(v)}, {v['counts']}" for k, v in items}
                for items in (row.items() for row in rows)
            ]
        )
    for caution in document["cautions"]:
        say(f"Warning: {caution}")
    say(f"{DISCLAIMER}. The report is {out / PAGE}")


def _on_public_data(pipeline: str, data: Path, split: Split, out: Path, as_json: bool) -> None:
    from dicomnode.learning.lab import lab_of
    from dicomnode.results.pictures import write_png

    lab = lab_of(pipeline)
    tables = lab.evaluate(data, split, lambda scans: watched(scans, "Scoring"))
    if plots := lab.plots(tables):
        make_folder(out)
        write_png(out, plots)
    if as_json:
        print_json(tables)
        return
    for title, rows in tables.items():
        say(title)
        print_table(rows)
    if plots:
        say(f"The plots are in {out}")
