"""The paper's networks: a plain 3D U-Net, a residual classifier, and RUNet."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode.learning.architectures import BOUNDARY_HEAD, Network, architecture
from dicomnode.learning.layers import block, classifier, convolution, normalisation

_BOUNDARY_WEIGHT = 0.5


class _Residual(nn.Module):
    """Convolutions whose input is added to their output."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        inner = [block(3, width, width) for _ in range(depth - 1)]
        self.body = nn.Sequential(*inner, convolution(3, width, width), normalisation(3, width))

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


def _descent(widths: Sequence[int], depth: int) -> list[nn.Module]:
    return [
        nn.Sequential(block(3, narrow, wide, stride=2), _Residual(wide, depth))
        for narrow, wide in pairwise(widths)
    ]


@architecture("plain_unet")
class PlainUNet(Network):
    """Çiçek et al. (2016): pairs of convolutions, max pooling, and concatenated skips."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        self.down = nn.ModuleList(
            nn.Sequential(block(3, before, width // 2), block(3, width // 2, width))
            for before, width in pairwise([inputs, *widths])
        )
        self.up = nn.ModuleList(
            nn.Sequential(block(3, narrow + wide, narrow), block(3, narrow, narrow))
            for narrow, wide in pairwise(widths)
        )
        self.classify = classifier(3, widths[0], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(down(functional.max_pool3d(skips[-1], 2) if skips else inputs))
        features = skips.pop()
        for up in self.up[::-1]:
            wider = functional.interpolate(features, scale_factor=2)
            features = up(torch.cat([wider, skips.pop()], 1))
        logits: Tensor = self.classify(features)
        return logits


@architecture("resnet3d")
class ResNet(Network):
    """Gives one voxel for a whole patch, from the features at its middle and their mean."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], depth: int) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        self.features = nn.Sequential(block(3, inputs, widths[0]), *_descent(widths, depth))
        self.classify = convolution(3, 2 * widths[-1], outputs, kernel=1, bias=True)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs)
        middle = features[:, :, *(slice(n // 2, n // 2 + 1) for n in features.shape[2:])]
        logits: Tensor = self.classify(torch.cat([middle, features.mean((2, 3, 4), True)], 1))
        return logits


@architecture("runet")
class RUNet(Network):
    """Section 2.3: residual blocks, skips that are added, and edges sensed at every level."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], depth: int) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        self.stem = block(3, inputs, widths[0])
        self.down = nn.ModuleList(_descent(widths, depth))
        self.narrow = nn.ModuleList(block(3, wide, narrow, 1) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(_Residual(width, depth) for width in widths[:-1])
        self.classify = classifier(3, widths[0], outputs)
        self.sense = nn.ModuleList(convolution(3, w, outputs, 1, bias=True) for w in widths[:-1])

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.classify(self._levels(inputs)[0])
        return logits

    def heads(self, inputs: Tensor) -> dict[str, tuple[Tensor, float]]:
        levels = self._levels(inputs)
        edges = [
            functional.interpolate(sense(level).float(), inputs.shape[2:], mode="trilinear")
            for sense, level in zip(self.sense, levels, strict=True)
        ]
        return {
            "final": (self.classify(levels[0]), 1.0),
            BOUNDARY_HEAD: (torch.stack(edges).sum(0) - 3, _BOUNDARY_WEIGHT),
        }

    def _levels(self, inputs: Tensor) -> list[Tensor]:
        """The decoder's features, the finest first."""
        skips = [self.stem(inputs)]
        for down in self.down:
            skips.append(down(skips[-1]))
        levels = [skips.pop()]
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            wider = functional.interpolate(narrow(levels[0]), scale_factor=2)
            levels.insert(0, up(wider + skips.pop()))
        return levels[:-1]
