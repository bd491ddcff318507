"""`dicomnode evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dicomnode.cli.lab import Data
from dicomnode.cli.terminal import AsJson, make_folder, print_json, print_table, say, watched


def evaluate(
    pipeline: Annotated[str, typer.Argument(help="For example liver_lesions.")],
    data: Data,
    split: Annotated[Literal["test", "validation", "train"], typer.Option()] = "test",
    out: Annotated[Path, typer.Option(help="The folder for plots, if there are any.")] = Path(
        "evaluation"
    ),
    as_json: AsJson = False,
) -> None:
    """Score a pipeline as `run` runs it. A refused scan counts as a miss."""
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
