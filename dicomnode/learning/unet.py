"""A small general U-Net."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import block, classifier


@architecture("unet")
class UNet(Network):
    """Skips are added, not concatenated, which halves the cost of the decoder.

    With `refines`, the last input channel is an earlier stage's logit (scaled to about -1..1),
    and the network learns a correction to it. With two `dimensions`, it takes one slice.
    `depth` counts the convolutions of each level of the encoder but the first.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        refines: bool = False,
        dimensions: int = 3,
        depth: int = 2,
    ) -> None:
        super().__init__()
        side, unit = 2 ** (len(widths) - 1), partial(block, dimensions)
        self.multiple = (side if dimensions == 3 else 1, side, side)
        self.refines, self.is_flat = refines, dimensions == 2
        self.stem = unit(inputs, widths[0])
        self.down = nn.ModuleList(
            nn.Sequential(
                unit(narrow, wide, stride=2), *(unit(wide, wide) for _ in range(1, depth))
            )
            for narrow, wide in pairwise(widths)
        )
        self.narrow = nn.ModuleList(unit(wide, narrow, 1) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(unit(width, width) for width in widths[:-1])
        self.classify = classifier(dimensions, widths[0], outputs)

    def _skips(self, inputs: Tensor) -> list[Tensor]:
        skips = [self.stem(inputs[:, :, 0] if self.is_flat else inputs)]
        for down in self.down:
            skips.append(down(skips[-1]))
        return skips

    def encode(self, inputs: Tensor) -> Tensor:
        deepest = self._skips(inputs)[-1]
        return deepest[:, :, None] if self.is_flat else deepest

    def forward(self, inputs: Tensor) -> Tensor:
        skips = self._skips(inputs)
        features = skips.pop()
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2) + skips.pop())
        logits: Tensor = self.classify(features)
        logits = logits[:, :, None] if self.is_flat else logits
        return logits + 3 * (inputs[:, -1:] + 1) if self.refines else logits
