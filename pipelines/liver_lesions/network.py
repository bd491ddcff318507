"""H-DenseUNet: a 2D DenseUNet on adjacent slices, a 3D DenseUNet, and hybrid feature fusion."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import block, classifier, convolution, normalisation


class DenseBlock(nn.Module):
    """Each layer reads all earlier features through a bottleneck and adds `growth` of its own."""

    def __init__(
        self, dimensions: int, inputs: int, layers: int, growth: int, bottleneck: int
    ) -> None:
        super().__init__()
        self.outputs = inputs + layers * growth
        self.layers = nn.ModuleList(
            nn.Sequential(
                block(dimensions, width, bottleneck, 1), block(dimensions, bottleneck, growth)
            )
            for width in range(inputs, self.outputs, growth)
        )

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        return features


class DenseUNet(nn.Module):
    """A DenseNet encoder and a decoder with summed skips, in 2D or 3D; returns features.

    `strides` has the stem's stride, then that of the pooling before each dense block. `decoder`
    has a width for each step back up, deepest first.
    """

    def __init__(
        self,
        dimensions: int,
        inputs: int,
        *,
        stem: int,
        stem_kernel: int,
        blocks: Sequence[int],
        growth: int,
        bottleneck: int,
        strides: Sequence[Sequence[int]],
        decoder: Sequence[int],
    ) -> None:
        super().__init__()
        self.strides = [tuple(stride) for stride in strides]
        self.pool = functional.avg_pool2d if dimensions == 2 else functional.avg_pool3d
        self.stem = block(dimensions, inputs, stem, stem_kernel, self.strides[0])
        self.transitions, self.blocks = nn.ModuleList(), nn.ModuleList()
        widths = [stem]
        for layers in blocks:
            kept = stem if len(widths) == 1 else widths[-1] // 2
            self.transitions.append(
                nn.Identity() if len(widths) == 1 else block(dimensions, widths[-1], kept, 1)
            )
            dense = DenseBlock(dimensions, kept, layers, growth, bottleneck)
            self.blocks.append(dense)
            widths.append(dense.outputs)
        self.narrow, self.skips, self.up = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        below = widths.pop()
        for skip, width in zip([*widths[::-1], inputs], decoder, strict=False):
            self.narrow.append(convolution(dimensions, below, width, 1))
            self.skips.append(convolution(dimensions, skip, width, 1))
            self.up.append(
                nn.Sequential(
                    normalisation(dimensions, width),
                    nn.ReLU(inplace=True),
                    block(dimensions, width, width),
                )
            )
            below = width

    def forward(self, inputs: Tensor) -> Tensor:
        levels = [inputs, self.stem(inputs)]
        for stride, transition, dense in zip(
            self.strides[1:], self.transitions, self.blocks, strict=True
        ):
            levels.append(dense(self.pool(transition(levels[-1]), stride)))
        features = levels.pop()
        for narrow, skip, up in zip(self.narrow, self.skips, self.up, strict=True):
            level = levels.pop()
            features = up(functional.interpolate(narrow(features), level.shape[2:]) + skip(level))
        return features


@architecture("h_dense_unet")
class HDenseUNet(Network):
    """The 3D network reads the scan and the 2D network's answer; their features are then summed.

    Both decoders must end at the same width and in-plane size. Where that size is below the
    input's, the logits are interpolated up.
    """

    def __init__(
        self, inputs: int, outputs: int, planar: Mapping[str, Any], spatial: Mapping[str, Any]
    ) -> None:
        super().__init__()
        width = planar["decoder"][-1]
        across, down, along = torch.tensor(spatial["strides"]).prod(dim=0).tolist()
        side = int(torch.tensor(planar["strides"]).prod(dim=0).max())
        self.multiple = (across, max(down, side), max(along, side))
        self.planar = DenseUNet(2, 3 * inputs, **planar)
        self.classify_planar = classifier(2, width, outputs)
        self.spatial = DenseUNet(3, inputs + outputs, **spatial)
        self.classify_spatial = classifier(3, width, outputs)
        self.fusion = nn.Sequential(block(3, width, width), classifier(3, width, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.heads(inputs)["final"][0]

    def heads(self, inputs: Tensor) -> dict[str, tuple[Tensor, float]]:
        batch, _, depth, rows, columns = inputs.shape

        def stacked(planes: Tensor) -> Tensor:
            return torch.unflatten(planes, 0, (batch, depth)).transpose(1, 2)

        def enlarged(logits: Tensor) -> Tensor:
            planes = functional.interpolate(logits.flatten(1, 2), (rows, columns), mode="bilinear")
            return torch.unflatten(planes, 1, (-1, depth))

        padded = torch.cat([inputs[:, :, :1], inputs, inputs[:, :, -1:]], dim=2)
        triplets = torch.cat([padded[:, :, n : n + depth] for n in range(3)], dim=1)
        planes = (
            triplets.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        )
        within = self.planar(planes)
        planar = enlarged(stacked(self.classify_planar(within)))
        context = torch.cat([inputs, torch.sigmoid(planar.detach())], dim=1)
        between = self.spatial(context.contiguous(memory_format=torch.channels_last_3d))
        return {
            "2d": (planar, 0.4),
            "3d": (enlarged(self.classify_spatial(between)), 0.2),
            "final": (enlarged(self.fusion(between + stacked(within))), 1.0),
        }
