"""The recipe for a model that was trained elsewhere, and is only ever fine-tuned here."""

from functools import partial
from pathlib import Path
from typing import NoReturn

from dicomnode.errors import UsageError
from dicomnode.learning.folder import Spec
from dicomnode.learning.site_cases import SiteCases
from dicomnode.learning.training import Recipe


def tunable(folder: Path, patch: tuple[int, int, int]) -> Recipe:
    """For a network with one input, whose outputs are named as the pipeline's kinds are."""
    spec = Spec.model_validate_json((folder / "model.json").read_bytes())

    def cases(data: Path, _: Spec) -> NoReturn:
        raise UsageError(f"{folder.name} learns only from a site's cases, and {data} has none.")

    return Recipe(
        {"compact": spec},
        cases,
        folder / "card.md",
        steps=1,  # fine-tuning sets its own
        batch_size=4,
        site_cases=partial(SiteCases, patch=patch),
        needs=spec.outputs,
    )
