"""The learned start that the paper compares with: a CNN on the X-ray beside one radiograph."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor, nn

from dicomnode.learning.architectures import Network, architecture
from dicomnode.learning.layers import block
from dicomnode.sdk import Array
from pipelines.tevar.guessing import SCREEN, centred, picture_of
from pipelines.tevar.matching import Detail
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame


@architecture("pose_cnn")
class PoseCNN(Network):
    """Strided convolutions, then two full layers."""

    multiple = (1, 1, 1)

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        side = SCREEN.shape[0] >> len(widths)
        self.layers = nn.Sequential(
            *(block(2, a, b, stride=2) for a, b in pairwise([inputs, *widths])),
            nn.Flatten(),
            nn.Linear(widths[-1] * side**2, 96),
            nn.ReLU(),
            nn.Linear(96, outputs),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        answer: Tensor = self.layers(inputs[:, :, 0])
        return answer[..., None, None, None]


def pair_of(scene: Scene, frame: Frame) -> Array:
    """The frame, and the CT's radiograph with the arch at the isocentre."""
    made = scene.cast(centred(frame, scene.arch_lps), SCREEN)[0]
    detail = Detail(np.ones(SCREEN.shape), SCREEN.pixel_mm[0])
    return np.array([picture_of(frame, np.eye(2)), detail(made) / 2.5], np.float32)[:, None]
