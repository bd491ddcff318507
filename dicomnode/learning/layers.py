"""Building blocks for 2D and 3D networks."""

from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

Size = int | Sequence[int]


def convolution(
    dimensions: int,
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: Size = 1,
    bias: bool = False,
) -> nn.Module:
    """A convolution that keeps the size, apart from its stride."""
    kind: Any = nn.Conv2d if dimensions == 2 else nn.Conv3d
    layer: nn.Module = kind(inputs, outputs, kernel, stride, padding=kernel // 2, bias=bias)
    return layer


def normalisation(dimensions: int, channels: int) -> nn.Module:
    """Batch normalisation, with which a voxel's result does not depend on how a scan is tiled."""
    return (nn.BatchNorm2d if dimensions == 2 else nn.BatchNorm3d)(channels)


def block(
    dimensions: int, inputs: int, outputs: int, kernel: int = 3, stride: Size = 1
) -> nn.Module:
    """Convolution, normalisation, ReLU."""
    return nn.Sequential(
        convolution(dimensions, inputs, outputs, kernel, stride),
        normalisation(dimensions, outputs),
        nn.ReLU(inplace=True),
    )


def fold_normalisation(network: nn.Module) -> None:
    """Make each `block` of a trained network one convolution, which saves a tenth of its time."""
    for layers in [one for one in network.modules() if isinstance(one, nn.Sequential)]:
        match list(layers):
            case [
                nn.Conv2d() | nn.Conv3d() as first,
                nn.BatchNorm2d() | nn.BatchNorm3d() as norm,
                *_,
            ]:
                layers[0], layers[1] = fuse_conv_bn_eval(first, norm), nn.Identity()


def classifier(dimensions: int, inputs: int, outputs: int) -> nn.Module:
    """Features to logits, starting from "mostly background" so that early steps are not wasted."""
    layer = convolution(dimensions, inputs, outputs, kernel=1, bias=True)
    nn.init.constant_(layer.get_parameter("bias"), -3.0)
    return layer
