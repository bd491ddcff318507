"""Losses on one logit per output. A target of `IGNORE` is not scored."""

import torch
from torch import Tensor
from torch.nn import functional

IGNORE = -1.0


def dice_and_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Soft Dice over the batch plus cross-entropy, summed over outputs with `weights`.

    Targets may be fractions, for voxels that a structure fills in part.
    """
    logits = logits.float().contiguous()
    scored, truth = (targets >= 0).float(), targets.clamp(min=0)
    axes = (0, *range(2, logits.ndim))
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, scored, reduction="none")
    found = torch.sigmoid(logits) * scored
    dice = (2 * (found * truth).sum(axes) + 10) / (found.sum(axes) + truth.sum(axes) + 10)
    return ((1 - dice + 2 * entropy.sum(axes) / scored.sum(axes).clamp(min=1)) * weights).sum()
