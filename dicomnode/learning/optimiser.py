"""Muon for convolution kernels, Adam for the rest.

Written here because torch's Muon takes matrices only and computes in bfloat16, which most CPUs
emulate slowly. Its whole state is named tensors, so a checkpoint needs no pickle.
"""

import torch
from torch import Tensor, nn

_MOMENTUM, _VARIANCE_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.99, 0.03
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Optimiser:
    """Updates a network's parameters from their gradients."""

    def __init__(self, network: nn.Module) -> None:
        self._parameters = dict(network.named_parameters())
        self.state = {
            f"{kind}.{name}": torch.zeros_like(value)
            for name, value in self._parameters.items()
            for kind in ("mean", "square")
        }

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Apply update `number`, counted from 1, and clear the gradients."""
        for name, value in self._parameters.items():
            gradient, value.grad = value.grad, None
            if gradient is None:
                continue
            mean = self.state[f"mean.{name}"].lerp_(gradient, 1 - _MOMENTUM)
            if value.ndim > 1 and min(value.shape[:2]) >= 8:
                update = _orthogonalised(gradient.lerp(mean, _MOMENTUM))
                value.mul_(1 - rate * _WEIGHT_DECAY)
            else:
                square = self.state[f"square.{name}"].lerp_(gradient**2, 1 - _VARIANCE_MOMENTUM)
                spread = (square / (1 - _VARIANCE_MOMENTUM**number)).sqrt() + 1e-8
                update = mean / (1 - _MOMENTUM**number) / spread
            value.sub_(update, alpha=rate)


def _orthogonalised(update: Tensor) -> Tensor:
    """The update with its singular values brought near 1, scaled to the size of Adam's."""
    matrix = update.reshape(len(update), -1)
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / (wide.norm() + 1e-12)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        wide = a * wide + (b * gram + c * gram @ gram) @ wide
    result: Tensor = (wide.T if tall else wide) * 0.2 * max(wide.shape) ** 0.5
    return result.reshape(update.shape)
