"""DA-UNet (the paper's section 2.2), and the fusion of its answers at several resolutions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import block, classifier, convolution

_SIDE_SHARE = 0.15


class _Excitation(nn.Module):
    """Weights each channel by what the whole patch holds (equations 4 to 6)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(width // 4, 4)
        self.weigh = nn.Sequential(
            nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        weights: Tensor = self.weigh(features.mean((2, 3, 4)))
        return features * weights[..., None, None, None]


class _Up(nn.Module):
    """One level of the decoder. The deeper features gate the skip (equation 7)."""

    def __init__(self, deep: int, width: int, convolutions: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(block(3, deep, width, 1), _Excitation(width))
        self.from_skip = nn.Conv3d(width, width, 2, stride=2, bias=False)
        self.attend = nn.Sequential(nn.ReLU(), convolution(3, width, 1, 1, bias=True), nn.Sigmoid())
        self.mix = nn.Sequential(*(block(3, width, width) for _ in range(convolutions)))

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        deep = self.narrow(deep)
        attention = functional.interpolate(self.attend(self.from_skip(skip) + deep), scale_factor=2)
        mixed: Tensor = self.mix(functional.interpolate(deep, scale_factor=2) + skip * attention)
        return mixed


@architecture("da_unet")
class DAUNet(Network):
    """A U-Net with squeeze-and-excitation, attention gates and an answer at every level.

    The answer is a learned sum of those of the levels (equation 8). `full_size` counts the
    convolutions on each side of the top level, where they cost most.
    """

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], full_size: int) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        top = [inputs, *[widths[0]] * full_size]
        self.stem = nn.Sequential(*(block(3, a, b) for a, b in pairwise(top)))
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.MaxPool3d(2) if n or full_size > 1 else nn.Identity(),
                block(3, narrow, wide, stride=1 if n or full_size > 1 else 2),
                block(3, wide, wide),
            )
            for n, (narrow, wide) in enumerate(pairwise(widths))
        )
        self.up = nn.ModuleList(
            _Up(wide, narrow, full_size) for narrow, wide in list(pairwise(widths))[::-1]
        )
        self.classify = nn.ModuleList(classifier(3, width, outputs) for width in widths[-2::-1])
        self.shares = nn.Parameter(torch.full((len(widths) - 2, outputs, 1, 1, 1), 0.1))

    def _levels(self, inputs: Tensor) -> list[Tensor]:
        """Each level's logits at its own size, the deepest first."""
        skips = [self.stem(inputs)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features, levels = skips.pop(), []
        for up, classify in zip(self.up, self.classify, strict=True):
            features = up(features, skips.pop())
            levels.append(classify(features))
        return levels

    def _summed(self, levels: list[Tensor]) -> Tensor:
        total = torch.zeros_like(levels[0])
        for level, share in zip(levels[:-1], self.shares, strict=True):
            total = functional.interpolate(total + share * level, scale_factor=2)
        return total + levels[-1]

    def forward(self, inputs: Tensor) -> Tensor:
        return self._summed(self._levels(inputs))

    def heads(self, inputs: Tensor) -> dict[str, tuple[Tensor, float]]:
        levels = self._levels(inputs)
        sides = {f"level {n}": (level, _SIDE_SHARE) for n, level in enumerate(levels[:-1])}
        return {"final": (self._summed(levels), 1.0), **sides}


@architecture("fusion")
class Fusion(Network):
    """A weighted sum, with a bias, of each resolution's logits (equation 3).

    The first inputs are the finest, one for each output; it starts from those alone.
    """

    multiple = (1, 1, 1)

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.eye(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return torch.einsum("oi,bizyx->bozyx", self.weights, inputs) + self.bias
