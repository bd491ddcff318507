"""`dicomnode train`"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.terminal import make_folder, print_table, progress, say, start_logging, watched
from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.learning.site import Site
    from dicomnode.learning.training import Recipe

_SITE_SHARE = 0.25


def train(
    model: Annotated[str, typer.Argument(help="For example lesions.")],
    data: Annotated[
        Path,
        typer.Option(help="A site's labelled cases, to fine-tune; or the public data, to train."),
    ],
    out: Annotated[
        Path, typer.Option(help="The model folder to write. An unfinished one is resumed.")
    ],
    mix: Annotated[
        Path | None,
        typer.Option(help="Other data to fine-tune on too: the public data, or another site's."),
    ] = None,
    ratio: Annotated[
        float | None,
        typer.Option(help=f"With --mix, the site's share of the patches. By default {_SITE_SHARE}"),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(help="The model folder to fine-tune. By default, the shipped.")
    ] = None,
    preset: Annotated[
        str, typer.Option(help="compact trains on two cores; paper needs a GPU.")
    ] = "compact",
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="By default 600 to fine-tune, else as the shipped model had."),
    ] = None,
    loss: Annotated[
        list[str] | None,
        typer.Option(help="For example focal. Repeat it to sum several. By default, the recipe's."),
    ] = None,
) -> None:
    """Fine-tune a model on a site's cases, or train it from its recipe."""
    from dicomnode.learning import fine_tuning, training
    from dicomnode.learning.lab import recipe_of
    from dicomnode.validation.splits import is_public_data
    from dicomnode.worker.models import site_label

    pipeline, recipe = recipe_of(model)
    model = model.rpartition("/")[2]
    start_logging()
    if is_public_data(data):
        if mix or start or ratio is not None:
            raise UsageError("--mix, --ratio and --start need a site's own cases as --data.")
        if preset not in recipe.presets:
            raise UsageError(f"{model} has no preset {preset!r}. Use: {', '.join(recipe.presets)}.")
        recipe = _changed(recipe, steps, loss)
        with _watching(model, recipe, out) as on_step:
            score = training.train(recipe, preset, data, out, on_step)
        say(f"Wrote {out}. Validation Dice: {score:.3f}.")
        return
    if recipe.site_cases is None:
        raise UsageError(f"{model} can't be fine-tuned: its recipe has no site_cases.")
    if preset != "compact":
        raise UsageError("Fine-tuning keeps a model's size. Name a larger model with --start.")
    recipe, share = _changed(fine_tuning.for_tuning(recipe), steps, loss), _share(ratio, mix)
    if start:
        site_label(start)  # refuses an unfinished folder
    site, other = _sources(data, mix, out, pipeline, recipe)
    tuning = fine_tuning.Tuning(model, recipe, start or recipe.card.parent, site, other, share)
    with _watching(model, recipe, out) as on_step:
        scores = fine_tuning.fine_tune(tuning, out, on_step)
    print_table([{"validation": n, "before": a, "after": b} for n, (a, b) in scores.items()])
    say(f"Wrote {out}. Before you use it: dicomnode evaluate {pipeline} --data ... --model {out}")


def _changed(recipe: "Recipe", steps: int | None, losses: list[str] | None) -> "Recipe":
    from dicomnode.learning.losses import LOSSES

    if unknown := [name for name in losses or () if name not in LOSSES]:
        raise UsageError(f"No loss is called {unknown[0]!r}. Use: {', '.join(LOSSES)}.")
    names = tuple(dict.fromkeys(losses or recipe.losses))
    return dataclasses.replace(recipe, steps=steps or recipe.steps, losses=names)


def _share(ratio: float | None, mix: Path | None) -> float:
    if ratio is None:
        return _SITE_SHARE if mix else 1.0
    if not (mix and 0 < ratio < 1):
        raise UsageError("--ratio is the site's share, between 0 and 1, and needs --mix.")
    return ratio


def _sources(
    data: Path, mix: Path | None, out: Path, pipeline: str, recipe: "Recipe"
) -> "tuple[Site, Site | Path | None]":
    from dicomnode.validation.folder import SiteFolder, check_outside, for_training
    from dicomnode.validation.splits import is_public_data

    def read(folder: Path) -> SiteFolder:
        check_outside(out, folder)
        return for_training(folder, pipeline, recipe.needs, lambda some: watched(some, "Checking"))

    site = read(data)
    if mix is None or is_public_data(mix):
        return site, mix
    other = read(mix)
    site.check_unseen_in(other)
    other.check_unseen_in(site)
    return site, other


@contextmanager
def _watching(model: str, recipe: "Recipe", out: Path) -> Iterator[Callable[[int], None]]:
    make_folder(out)
    with progress() as bars:
        task = bars.add_task(f"Training {model}", total=recipe.steps)
        yield lambda step: bars.update(task, completed=step)
