"""Losses on one logit per output. A target of `IGNORE` is not scored.

Targets may be fractions, for voxels that a structure fills in part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

IGNORE = -1.0
USUAL = ("dice", "cross_entropy")
_LEAST_VOXELS = 15
_SMOOTHING_VOXELS = 10


@dataclass(frozen=True)
class _Batch:
    """Tensors of (patch, output, voxels...). Each loss gives one value for each output."""

    logits: Tensor
    truth: Tensor
    scored: Tensor
    each_patch: bool

    @cached_property
    def found(self) -> Tensor:
        return torch.sigmoid(self.logits) * self.scored

    @cached_property
    def entropy(self) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            self.logits, self.truth, self.scored, reduction="none"
        )


def _in_patch(values: Tensor) -> Tensor:
    return values.flatten(2).sum(2)


def _total(values: Tensor) -> Tensor:
    return _in_patch(values).sum(0)


def _soft_dice(found: Tensor, truth: Tensor) -> Tensor:
    shared, both = _total(found * truth), _total(found + truth)
    return torch.rsub((2 * shared + _SMOOTHING_VOXELS) / (both + _SMOOTHING_VOXELS), 1)


def _cross_entropy(batch: _Batch) -> Tensor:
    return 2 * _total(batch.entropy) / _total(batch.scored).clamp(min=1)


def _dice(batch: _Batch) -> Tensor:
    loss = _soft_dice(batch.found, batch.truth)
    if not batch.each_patch:
        return loss
    holds = _in_patch(batch.truth) >= _LEAST_VOXELS
    both = _in_patch(batch.found + batch.truth).clamp(min=1)
    own: Tensor = 1 - 2 * _in_patch(batch.found * batch.truth) / both
    return loss / 2 + (own * holds).sum(0) / holds.sum(0).clamp(min=1)


def _generalised_dice(batch: _Batch) -> Tensor:
    """Object and background, each weighted by one over its volume squared (Sudre et al. 2017)."""
    shared, both = [], []
    for found, truth in (
        (batch.found, batch.truth),
        (batch.scored - batch.found, batch.scored - batch.truth),
    ):
        weight = _total(truth).clamp(min=1).pow(-2)
        shared.append(weight * _total(found * truth))
        both.append(weight * _total(found + truth))
    return torch.rsub(2 * (shared[0] + shared[1]) / (both[0] + both[1]).clamp(min=1e-12), 1)


def _sensitivity_specificity(batch: _Batch) -> Tensor:
    """Squared error in the object and outside it, weighted 0.05 and 0.95 (Brosch et al. 2015)."""
    error, outside = (batch.found - batch.truth).square(), batch.scored - batch.truth
    missed = _total(error * batch.truth) / _total(batch.truth).clamp(min=1)
    return 0.05 * missed + 0.95 * _total(error * outside) / _total(outside).clamp(min=1)


def _focal(batch: _Batch) -> Tensor:
    """Cross-entropy times the squared error, per voxel of the object (Lin et al. 2017)."""
    hardness = (batch.found - batch.truth).square()
    return _total(hardness * batch.entropy) / _total(batch.truth).clamp(min=_LEAST_VOXELS)


def _boundary(batch: _Batch) -> Tensor:
    """How far the edges of the answer are from the true ones."""
    found, truth = _edges(batch.found), _edges(batch.truth)
    squares = _total(found.square() + truth.square()) + _SMOOTHING_VOXELS
    return _total((found - truth).square()) / squares


def _edges(shares: Tensor) -> Tensor:
    """The steepest step to a face neighbour."""
    edges = torch.zeros_like(shares)
    for axis in range(2, shares.ndim):
        before, after = [0] * 2 * (shares.ndim - 2), [0] * 2 * (shares.ndim - 2)
        before[2 * (shares.ndim - 1 - axis)] = after[2 * (shares.ndim - 1 - axis) + 1] = 1
        step = shares.diff(dim=axis).abs()
        edges = edges.maximum(functional.pad(step, before)).maximum(functional.pad(step, after))
    return edges


LOSSES: dict[str, Callable[[_Batch], Tensor]] = {
    "cross_entropy": _cross_entropy,
    "dice": _dice,
    "generalised_dice": _generalised_dice,
    "sensitivity_specificity": _sensitivity_specificity,
    "focal": _focal,
    "boundary": _boundary,
}


def boundary_of(targets: Tensor) -> Tensor:
    """Targets for a head that marks edges."""
    return torch.where(targets >= 0, _edges((targets > 0.5).float()), IGNORE)


def pooled(targets: Tensor, logits: Tensor) -> Tensor:
    """Targets for a head that may answer at a lower resolution."""
    if logits.shape == targets.shape:
        return targets
    return functional.avg_pool3d(targets, targets.shape[-1] // logits.shape[-1]).clamp(min=0)


def loss_of(
    names: Sequence[str], logits: Tensor, targets: Tensor, weights: Tensor, each_patch: bool = False
) -> Tensor:
    """The sum of some `LOSSES`, summed over outputs with `weights`.

    Over a batch, one large object drowns the small ones in Dice; `each_patch` adds the mean Dice
    of the patches that hold any.
    """
    scored = (targets >= 0).float()
    batch = _Batch(logits.float().contiguous(), targets.clamp(min=0), scored, each_patch)
    return (torch.stack([LOSSES[name](batch) for name in names]) * weights).sum()
