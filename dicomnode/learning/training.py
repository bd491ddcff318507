"""The one training loop. A recipe says what to learn; nothing here knows an organ."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.optim.swa_utils import update_bn
from torch.utils.data import DataLoader

from dicomnode.errors import UsageError
from dicomnode.learning.architectures import BOUNDARY_HEAD, Network
from dicomnode.learning.folder import Spec, read_folder, write_folder
from dicomnode.learning.inference import TrainedModel, best_device, fast_precision, place
from dicomnode.learning.losses import USUAL, boundary_of, loss_of, pooled
from dicomnode.learning.optimiser import Optimiser
from dicomnode.learning.site import CHECKPOINT, Site
from dicomnode.sdk.grid import Array

log = logging.getLogger(__name__)
_CHECKPOINT_STEPS = 100
_SETTLED_SHARE = 0.75
_SETTLING_BATCHES = 40


class Cases(Protocol):
    """Training and validation data, ready in memory."""

    def sample(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One augmented patch: input channels and a target for each output."""

    def validate(self, model: TrainedModel) -> float:
        """The mean Dice on cases that are never sampled."""


@dataclass(frozen=True)
class Recipe:
    """How one model is made."""

    presets: Mapping[str, Spec]
    cases: Callable[[Path, Spec], Cases]
    """Loads the data folder."""
    card: Path
    """The shipped card. A new model's repeats what stands before "## Training" in it."""
    steps: int
    batch_size: int
    learning_rate: float = 5e-3
    output_weights: tuple[float, ...] = (1.0,)
    losses: tuple[str, ...] = USUAL
    """Names in `losses.LOSSES`, which are summed."""
    polish_share: float = 0.0
    """The last part of the steps, in which each patch counts alike, however small its object."""
    validations: int = 8
    seed: int = 0
    site_cases: Callable[[Site, TrainedModel], Cases] | None = None
    """Loads a site's cases, for the model that is to be tuned. Without it, none can be."""
    needs: tuple[str, ...] = ()
    """The structures that each of a site's cases must have labelled."""
    frozen: tuple[str, ...] = ()
    """How the names of parameters start that fine-tuning leaves, since another model reads them."""

    @property
    def main_steps(self) -> int:
        """The steps before polishing."""
        return self.steps - round(self.polish_share * self.steps)


@dataclass(frozen=True)
class Course:
    """One run of the loop."""

    recipe: Recipe
    spec: Spec
    cases: Callable[[], Cases]
    card: Callable[[int, float, TrainedModel], str]
    """From the step, its validation score and its model."""
    start: Path | None = None
    """A model folder whose weights are tuned. Its batch normalisation stays as it is."""
    settings: str = ""
    """What else a resumed run must share with the one that left the checkpoint."""


def train(
    recipe: Recipe, preset: str, data: Path, out: Path, on_step: Callable[[int], None]
) -> float:
    """Train from nothing into the model folder `out`; returns the validation score."""
    spec = recipe.presets[preset]

    def card(step: int, score: float, _: TrainedModel) -> str:
        return (
            f"{about(recipe.card)}\n\n## Training\n\n"
            f"Version {spec.version}, evidence level `{spec.evidence}`, preset `{preset}`. "
            f"These are the weights after {progress_of(recipe, step)}, "
            f"with a validation score of {score:.3f}.\n"
        )

    return fit(Course(recipe, spec, partial(recipe.cases, data, spec), card), out, on_step)


def about(card: Path) -> str:
    """What a card says of a model's design, data and limits."""
    return card.read_text(encoding="utf-8").partition("## Training\n")[0].strip()


def progress_of(recipe: Recipe, step: int) -> str:
    """For a card."""
    return (
        f"step {step} of {recipe.steps} ({recipe.batch_size} patches a step, "
        f"seed {recipe.seed}, losses {', '.join(recipe.losses)})"
    )


def fit(course: Course, out: Path, on_step: Callable[[int], None]) -> float:
    """Learn into the model folder `out`, resuming its checkpoint; returns the validation score.

    The last weights are kept: the rate falls to nothing, and a few validation scans rank
    checkpoints by luck. Each step seeds its own patches, so a resumed run equals an unbroken one.
    """
    recipe, spec = course.recipe, course.spec
    if (out / "model.json").exists() and not (out / CHECKPOINT).exists():
        raise UsageError(f"{out} holds a finished model. Choose another folder with --out.")
    network = place(_first_network(course), best_device())
    optimiser = Optimiser(network)
    reached = torch.zeros(2, dtype=torch.float64)  # the step, and the last validation score
    state = {**network.state_dict(), **optimiser.state, "reached": reached}
    settings = {"settings": f"{progress_of(recipe, 0)} {course.settings}"}
    _restore(out / CHECKPOINT, state, settings)
    cases = course.cases()
    out.mkdir(parents=True, exist_ok=True)
    checks = {round(recipe.steps * (n + 1) / recipe.validations) for n in range(recipe.validations)}
    settled = 0 if course.start else int(_SETTLED_SHARE * recipe.main_steps) + 1
    steps = range(int(reached[0]) + 1, recipe.steps + 1)
    for step, batch in zip(steps, _batches(recipe, cases, steps), strict=True):
        if step == settled:
            _settle(network, recipe, cases)
        loss = _learn(network.train(step < settled), recipe, batch, step)
        optimiser.step(step, recipe.learning_rate * _rate_share(step, recipe))
        reached[0] = step
        if step in checks:
            model = TrainedModel(spec, network)
            reached[1] = score = cases.validate(model)
            log.info("step %d: loss %.3f, validation score %.4f", step, loss, score)
            write_folder(out, spec, network, course.card(step, score, model))
        if step in checks or step == 1 or step % _CHECKPOINT_STEPS == 0:
            _save(out / CHECKPOINT, state, settings)
        on_step(step)
    (out / CHECKPOINT).unlink()
    return float(reached[1])


def _first_network(course: Course) -> Network:
    torch.manual_seed(course.recipe.seed)
    if course.start is None:
        return course.spec.network()
    _, network = read_folder(course.start)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(not name.startswith(course.recipe.frozen))
    return network


def _batch(recipe: Recipe, cases: Cases, number: int) -> list[torch.Tensor]:
    """Inputs and targets."""
    rng = np.random.default_rng([recipe.seed, number])
    patches = [cases.sample(rng) for _ in range(recipe.batch_size)]
    return [
        torch.from_numpy(np.stack(arrays, dtype=np.float32))
        for arrays in zip(*patches, strict=True)
    ]


def _batches(recipe: Recipe, cases: Cases, numbers: Any) -> Iterator[list[torch.Tensor]]:
    """Batches by number, made ahead in other processes: to feed a GPU, on every core but one."""
    device = best_device()
    loader: Iterable[list[torch.Tensor]] = DataLoader(
        numbers,
        batch_size=None,
        collate_fn=partial(_batch, recipe, cases),
        num_workers=max(len(os.sched_getaffinity(0)) - 1, 1) if device.type == "cuda" else 1,
        multiprocessing_context="fork",
        pin_memory=device.type == "cuda",
    )
    for batch in loader:
        inputs, targets = (one.to(device, non_blocking=True) for one in batch)
        yield [inputs.to(memory_format=torch.channels_last_3d), targets]


def _settle(network: Network, recipe: Recipe, cases: Cases) -> None:
    """Fix batch normalisation at its long-run statistics.

    Batches are so small that a network learns to lean on their statistics, which it won't have in
    use. The last steps are therefore trained as the network will run.
    """
    first = recipe.main_steps + 1
    numbers = range(first, first + min(_SETTLING_BATCHES, recipe.steps))
    update_bn(_batches(recipe, cases, numbers), network)


def _learn(network: Network, recipe: Recipe, batch: list[torch.Tensor], step: int) -> float:
    """Leave the gradients of one batch on the network."""
    inputs, targets = batch
    device = inputs.device
    with fast_precision(device):
        heads = network.heads(inputs)
    weights = torch.tensor(recipe.output_weights, device=device)
    each_patch = step > recipe.main_steps
    loss = torch.stack(
        [
            share * loss_of(USUAL, logits, boundary_of(targets), weights)
            if name == BOUNDARY_HEAD
            else share
            * loss_of(recipe.losses, logits, pooled(targets, logits), weights, each_patch)
            for name, (logits, share) in heads.items()
        ]
    ).sum()
    torch.autograd.backward(loss)
    torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True)
    return loss.item()


def _rate_share(step: int, recipe: Recipe) -> float:
    """A short warm-up, a plateau, and a straight fall over the last 70 %; lower again to polish."""
    steps, peak = recipe.main_steps, 1.0
    if step > steps:
        step, steps, peak = step - steps, recipe.steps - steps, 0.2
    return peak * min(step / 40, 1.0, (steps - step + 1) / (0.7 * steps))


def _save(path: Path, state: Mapping[str, torch.Tensor], settings: dict[str, str]) -> None:
    unfinished = path.with_suffix(".partial")
    save_file({n: value.cpu().contiguous() for n, value in state.items()}, unfinished, settings)
    unfinished.replace(path)


def _restore(path: Path, state: Mapping[str, torch.Tensor], settings: dict[str, str]) -> None:
    if not path.exists():
        return
    saved = load_file(path)
    with safe_open(path, "pt") as file:
        is_same_run = file.metadata() in (settings, None)
    if {n: v.shape for n, v in saved.items()} != {n: v.shape for n, v in state.items()}:
        raise UsageError(f"{path} belongs to another network. Choose another folder with --out.")
    if not is_same_run:
        raise UsageError(
            f"{path} is from a run with other cases or settings. "
            "Repeat that command to resume it, or choose another folder with --out."
        )
    for name, value in state.items():
        value.copy_(saved[name])
