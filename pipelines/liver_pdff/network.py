"""V-Net (Milletari et al., 2016), with one input channel for each image set."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import classifier, convolution, normalisation


def _activated(layer: nn.Module, channels: int, prelu: bool) -> nn.Module:
    activation = nn.PReLU(channels) if prelu else nn.ReLU(inplace=True)
    return nn.Sequential(layer, normalisation(3, channels), activation)


def _stage(inputs: int, width: int, depth: int, kernel: int, prelu: bool) -> nn.Module:
    sizes = [inputs, *[width] * depth]
    return nn.Sequential(
        *(_activated(convolution(3, a, b, kernel), b, prelu) for a, b in pairwise(sizes))
    )


@architecture("vnet")
class VNet(Network):
    """Residual stages, strided convolutions down and up, and skips joined by concatenation.

    `widths`, `depths` and `kernels` have one entry for each resolution, the finest first.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        depths: Sequence[int],
        kernels: Sequence[int],
        prelu: bool = True,
    ) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        levels = list(zip(widths, depths, kernels, strict=True))
        self.enter = nn.ModuleList(
            _activated(layer, width, prelu)
            for layer, width in [
                (convolution(3, inputs, widths[0], 1), widths[0]),
                *((nn.Conv3d(a, b, 2, 2, bias=False), b) for a, b in pairwise(widths)),
            ]
        )
        self.compress = nn.ModuleList(_stage(w, w, d, k, prelu) for w, d, k in levels)
        self.up = nn.ModuleList(
            _activated(nn.ConvTranspose3d(b, a, 2, 2, bias=False), a, prelu)
            for a, b in pairwise(widths)
        )
        self.expand = nn.ModuleList(_stage(2 * w, w, d, k, prelu) for w, d, k in levels[:-1])
        self.classify = classifier(3, widths[0], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        features, skips = inputs, []
        for enter, stage in zip(self.enter, self.compress, strict=True):
            features = enter(features)
            features = features + stage(features)
            skips.append(features)
        for up, stage, skip in zip(self.up[::-1], self.expand[::-1], skips[-2::-1], strict=True):
            features = up(features).contiguous(memory_format=torch.channels_last_3d)
            features = features + stage(torch.cat([features, skip], 1))
        logits: Tensor = self.classify(features)
        return logits
