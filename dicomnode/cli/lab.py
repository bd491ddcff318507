"""`dicomnode train`"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.terminal import (
    progress,
    say,
    start_logging,
)
from dicomnode.errors import UsageError

Data = Annotated[Path, typer.Option(help="The folder of labelled scans, with splits.json.")]


def train(
    model: Annotated[str, typer.Argument(help="For example liver_coarse.")],
    data: Data,
    out: Annotated[
        Path, typer.Option(help="The model folder to write. An unfinished one is resumed.")
    ],
    preset: Annotated[
        str, typer.Option(help="compact trains on two cores; paper needs a GPU.")
    ] = "compact",
    steps: Annotated[
        int | None, typer.Option(min=1, help="By default, as the shipped model had.")
    ] = None,
    loss: Annotated[
        list[str] | None,
        typer.Option(help="For example focal. Repeat it to sum several. By default, the recipe's."),
    ] = None,
) -> None:
    """Train a model from its recipe."""
    from dicomnode.learning import training
    from dicomnode.learning.lab import installed_labs
    from dicomnode.learning.losses import LOSSES

    recipes = {
        name: recipe for lab in installed_labs().values() for name, recipe in lab.recipes.items()
    }
    if model not in recipes:
        raise UsageError(f"No model is called {model!r}. Use one of: {', '.join(recipes)}.")
    if unknown := [name for name in loss or () if name not in LOSSES]:
        raise UsageError(f"No loss is called {unknown[0]!r}. Use: {', '.join(LOSSES)}.")
    recipe = recipes[model]
    losses = tuple(dict.fromkeys(loss or recipe.losses))
    recipe = dataclasses.replace(recipe, steps=steps or recipe.steps, losses=losses)
    if preset not in recipe.presets:
        raise UsageError(f"{model} has no preset {preset!r}. Use: {', '.join(recipe.presets)}.")
    start_logging()
    with progress() as bars:
        task = bars.add_task(f"Training {model}", total=recipe.steps)
        score = training.train(
            recipe, preset, data, out, lambda step: bars.update(task, completed=step)
        )
    say(f"Wrote {out}. Validation Dice: {score:.3f}.")
