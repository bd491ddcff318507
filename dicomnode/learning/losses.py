"""Losses on one logit per output. A target of `IGNORE` is not scored."""

import torch
from torch import Tensor
from torch.nn import functional

IGNORE = -1.0
_LEAST_VOXELS = 15


def dice_and_cross_entropy(
    logits: Tensor, targets: Tensor, weights: Tensor, each_patch: bool = False
) -> Tensor:
    """Soft Dice over the batch plus cross-entropy, summed over outputs with `weights`.

    Targets may be fractions, for voxels that a structure fills in part. Over a batch, one large
    object drowns the small ones; `each_patch` adds the mean Dice of the patches that hold any.
    """
    logits = logits.float().contiguous()
    scored, truth = (targets >= 0).float(), targets.clamp(min=0)
    axes = (0, *range(2, logits.ndim))
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, scored, reduction="none")
    found = torch.sigmoid(logits) * scored
    overlap, total = (found * truth).sum(axes[1:]), (found + truth).sum(axes[1:])
    loss: Tensor = 1 - (2 * overlap.sum(0) + 10) / (total.sum(0) + 10)
    if each_patch:
        holds = truth.sum(axes[1:]) >= _LEAST_VOXELS
        own = 1 - 2 * overlap / total.clamp(min=1)
        loss = loss / 2 + (own * holds).sum(0) / holds.sum(0).clamp(min=1)
    return ((loss + 2 * entropy.sum(axes) / scored.sum(axes).clamp(min=1)) * weights).sum()
