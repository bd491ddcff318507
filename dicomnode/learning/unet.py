"""A small general 3D U-Net."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import block, classifier


@architecture("unet")
class UNet(Network):
    """Skips are added, not concatenated, which halves the cost of the decoder.

    With `refines`, the last input channel is an earlier stage's logit (scaled to about -1..1),
    and the network learns a correction to it.
    """

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], refines: bool = False
    ) -> None:
        super().__init__()
        side = 2 ** (len(widths) - 1)
        self.multiple = (side, side, side)
        self.refines = refines
        self.stem = block(3, inputs, widths[0])
        self.down = nn.ModuleList(
            nn.Sequential(block(3, narrow, wide, stride=2), block(3, wide, wide))
            for narrow, wide in pairwise(widths)
        )
        self.narrow = nn.ModuleList(block(3, wide, narrow, 1) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(block(3, width, width) for width in widths[:-1])
        self.classify = classifier(3, widths[0], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        skips = [self.stem(inputs)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2) + skips.pop())
        logits: Tensor = self.classify(features)
        return logits + 3 * (inputs[:, -1:] + 1) if self.refines else logits
