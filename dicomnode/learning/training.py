"""The one training loop. A recipe says what to learn; nothing here knows an organ."""

import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.optim.swa_utils import update_bn

from dicomnode.errors import UsageError
from dicomnode.learning.architectures import BOUNDARY_HEAD, Network
from dicomnode.learning.folder import Spec, write_folder
from dicomnode.learning.inference import TrainedModel, best_device, fast_precision, place
from dicomnode.learning.losses import USUAL, boundary_of, loss_of, pooled
from dicomnode.learning.optimiser import Optimiser
from dicomnode.sdk.grid import Array

log = logging.getLogger(__name__)
CHECKPOINT = "checkpoint.safetensors"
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

    @property
    def main_steps(self) -> int:
        """The steps before polishing."""
        return self.steps - round(self.polish_share * self.steps)


def train(
    recipe: Recipe, preset: str, data: Path, out: Path, on_step: Callable[[int], None]
) -> float:
    """Train into the model folder `out`, resuming its checkpoint; returns the validation score.

    The last weights are kept: the rate falls to nothing, and a few validation scans rank
    checkpoints by luck. Each step seeds its own patches, so a resumed run equals an unbroken one.
    """
    spec, device = recipe.presets[preset], best_device()
    if (out / "model.json").exists() and not (out / CHECKPOINT).exists():
        raise UsageError(f"{out} holds a finished model. Choose another folder with --out.")
    cases = recipe.cases(data, spec)
    torch.manual_seed(recipe.seed)
    network = place(spec.network(), device)
    optimiser = Optimiser(network)
    reached = torch.zeros(2, dtype=torch.float64)  # the step, and the last validation score
    state = {**network.state_dict(), **optimiser.state, "reached": reached}
    out.mkdir(parents=True, exist_ok=True)
    _restore(out / CHECKPOINT, state)
    checks = {round(recipe.steps * (n + 1) / recipe.validations) for n in range(recipe.validations)}
    settled = int(_SETTLED_SHARE * recipe.main_steps) + 1
    steps = range(int(reached[0]) + 1, recipe.steps + 1)
    for step, batch in zip(steps, _made_ahead(network, recipe, cases, steps), strict=True):
        if step == settled:
            _settle(network, recipe, cases)
        loss = _learn(network.train(step < settled), recipe, batch, step)
        optimiser.step(step, recipe.learning_rate * _rate_share(step, recipe))
        reached[0] = step
        if step in checks:
            score = cases.validate(TrainedModel(spec, network))
            log.info("step %d: loss %.3f, validation score %.4f", step, loss, score)
            reached[1] = score
            write_folder(out, spec, network, _card(recipe, spec, preset, step, score))
        if step in checks or step == 1 or step % _CHECKPOINT_STEPS == 0:
            partial = out / f"{CHECKPOINT}.partial"
            save_file({name: value.cpu().contiguous() for name, value in state.items()}, partial)
            partial.replace(out / CHECKPOINT)
        on_step(step)
    (out / CHECKPOINT).unlink()
    return float(reached[1])


def _batch(network: Network, recipe: Recipe, cases: Cases, number: int) -> list[torch.Tensor]:
    """Inputs and targets."""
    rng = np.random.default_rng([recipe.seed, number])
    patches = [cases.sample(rng) for _ in range(recipe.batch_size)]
    inputs, targets = (
        torch.from_numpy(np.stack(arrays, dtype=np.float32)).to(next(network.parameters()).device)
        for arrays in zip(*patches, strict=True)
    )
    return [inputs.to(memory_format=torch.channels_last_3d), targets]


def _made_ahead(
    network: Network, recipe: Recipe, cases: Cases, steps: range
) -> Iterator[list[torch.Tensor]]:
    """Each step's batch, made in a thread while the step before is learnt."""
    with ThreadPoolExecutor(1) as beside:
        coming = (beside.submit(_batch, network, recipe, cases, step) for step in steps)
        for batch, _ in pairwise(chain(coming, [None])):
            assert batch
            yield batch.result()


def _settle(network: Network, recipe: Recipe, cases: Cases) -> None:
    """Fix batch normalisation at its long-run statistics.

    Batches are so small that a network learns to lean on their statistics, which it won't have in
    use. The last steps are therefore trained as the network will run.
    """
    first = recipe.main_steps + 1
    numbers = range(first, first + min(_SETTLING_BATCHES, recipe.steps))
    update_bn((_batch(network, recipe, cases, number) for number in numbers), network)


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


def _restore(path: Path, state: Mapping[str, torch.Tensor]) -> None:
    if not path.exists():
        return
    saved = load_file(path)
    if {n: v.shape for n, v in saved.items()} != {n: v.shape for n, v in state.items()}:
        raise UsageError(f"{path} belongs to another network. Choose another folder with --out.")
    for name, value in state.items():
        value.copy_(saved[name])


def _card(recipe: Recipe, spec: Spec, preset: str, step: int, score: float) -> str:
    about = recipe.card.read_text(encoding="utf-8").partition("## Training\n")[0].strip()
    return (
        f"{about}\n\n## Training\n\n"
        f"Version {spec.version}, evidence level `{spec.evidence}`, preset `{preset}`. "
        f"These are the weights after step {step} of {recipe.steps} "
        f"({recipe.batch_size} patches a step, seed {recipe.seed}, "
        f"losses {', '.join(recipe.losses)}), "
        f"with a validation score of {score:.3f}.\n"
    )
