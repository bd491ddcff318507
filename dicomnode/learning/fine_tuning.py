"""Tunes a trained model to a site's cases, mixed with others so that it does not forget."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.random import Generator

from dicomnode.errors import UsageError
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.site import CASES, Site
from dicomnode.learning.training import Cases, Course, Recipe, about, fit, progress_of
from dicomnode.sdk.grid import Array

STEPS = 600
_MOST_PATCHES = 6
_RATE_SHARE = 0.1
_SITE, _OTHER = "The site's", "The other data's"


@dataclass(frozen=True)
class Tuning:
    """What is tuned, and on what."""

    name: str
    recipe: Recipe
    start: Path
    site: Site
    other: Site | Path | None
    """Another site's cases, or the folder that the recipe reads."""
    site_share: float
    """Of the patches."""


@dataclass(frozen=True)
class Mixed:
    """Implements `Cases`. It is validated on the site's alone."""

    site: Cases
    other: Cases
    site_share: float

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        return (self.site if rng.random() < self.site_share else self.other).sample(rng)

    def validate(self, model: TrainedModel) -> float:
        return self.site.validate(model)


def for_tuning(recipe: Recipe) -> Recipe:
    """Few steps, small batches and a low rate."""
    return replace(
        recipe,
        steps=STEPS,
        batch_size=min(recipe.batch_size, _MOST_PATCHES),
        learning_rate=recipe.learning_rate * _RATE_SHARE,
        polish_share=0.0,
        validations=2,
    )


def fine_tune(
    tuning: Tuning, out: Path, on_step: Callable[[int], None]
) -> dict[str, tuple[float, float]]:
    """Write the model folder `out`; returns each data's validation score before and after."""
    first = TrainedModel.load(tuning.start)
    spec = _spec_of(tuning, first.spec)
    learnt = _fingerprints(tuning)

    @functools.cache
    def loaded() -> dict[str, tuple[Cases, float]]:
        sources = {_SITE: tuning.site, _OTHER: tuning.other}
        found = {name: _cases(tuning, data, first) for name, data in sources.items() if data}
        return {name: (cases, cases.validate(first)) for name, cases in found.items()}

    def mixed() -> Cases:
        site, *other = (cases for cases, _ in loaded().values())
        return Mixed(site, other[0], tuning.site_share) if other else site

    scores: dict[str, tuple[float, float]] = {}

    def card(step: int, score: float, model: TrainedModel) -> str:
        for name, (cases, before) in loaded().items():
            scores[name] = before, score if name == _SITE else cases.validate(model)
        (out / CASES).write_text(json.dumps(learnt) + "\n", encoding="utf-8")
        return _card(tuning, spec, step, scores)

    settings = f"{first.version} {bool(tuning.other)} {tuning.site_share} {learnt}"
    fit(Course(tuning.recipe, spec, mixed, card, tuning.start, settings), out, on_step)
    return scores


def _spec_of(tuning: Tuning, first: Spec) -> Spec:
    shipped = tuning.recipe.presets["compact"]
    is_named_otherwise = first.name not in (None, tuning.name)
    if is_named_otherwise or (first.inputs, first.outputs) != (shipped.inputs, shipped.outputs):
        raise UsageError(f"{tuning.start} does not hold a model for {tuning.name}.")
    version = f"{first.version.partition('+')[0]}+site"
    return first.model_copy(update={"name": tuning.name, "version": version})


def _cases(tuning: Tuning, data: Site | Path, first: TrainedModel) -> Cases:
    if isinstance(data, Path):
        return tuning.recipe.cases(data, first.spec)
    assert tuning.recipe.site_cases
    return tuning.recipe.site_cases(data, first)


def _fingerprints(tuning: Tuning) -> list[str]:
    """Also those that the model had learnt from before."""
    sites = [data for data in (tuning.site, tuning.other) if isinstance(data, Site)]
    earlier = json.loads(path.read_bytes()) if (path := tuning.start / CASES).exists() else []
    return sorted({*earlier, *(case.fingerprint for site in sites for case in site.train)})


def _card(tuning: Tuning, spec: Spec, step: int, scores: Mapping[str, tuple[float, float]]) -> str:
    """It names no case, since a folder's name may identify a patient."""
    site, other = tuning.site, tuning.other
    mix = "No other data was mixed in, so it may have got worse on other sites' scans."
    if other:
        source = f"{len(other.train)} other cases" if isinstance(other, Site) else "the data above"
        mix = f"They gave {tuning.site_share:.0%} of the patches, and {source} the rest."
    rows = "".join(f"| {name} | {a:.3f} | {b:.3f} |\n" for name, (a, b) in scores.items())
    first = own if (own := tuning.start / "card.md").exists() else tuning.recipe.card
    return (
        f"{about(first)}\n\n## Fine-tuning\n\n"
        f"Tuned on {len(site.train)} of a site's own cases, with {len(site.validation)} set aside "
        f"for validation. {mix} The terms of all that data apply to these weights.\n\n"
        f"## Training\n\nVersion {spec.version}, evidence level `{spec.evidence}`. "
        f"These are the weights after {progress_of(tuning.recipe, step)}.\n\n"
        f"| Validation cases | Score before | After |\n|---|---|---|\n{rows}\n"
        "These scores are of this stage alone. The first model's test figures do not hold for "
        "these weights: score whole jobs with `dicomnode evaluate --model`.\n"
    )
