"""The cross-modal transformer that gives a starting pose (the paper's sections 3.2 and 3.3)."""

import torch
from torch import Tensor, nn

from dicomnode.learning.architectures import Network, architecture


@architecture("matcher")
class Matcher(Network):
    """The X-ray's tokens and one of the C-arm's parameters attend to each other and to the CT's.

    The input is one row of tokens: the C-arm's, then `xray_tokens`, then the CT's.
    """

    multiple = (1, 1, 1)

    def __init__(
        self, inputs: int, outputs: int, xray_tokens: int, width: int, layers: int
    ) -> None:
        super().__init__()
        self._queries = 1 + xray_tokens
        self.carm, self.xray, self.ct = (
            nn.Sequential(
                nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width)
            )
            for _ in range(3)
        )
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, 4, 2 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.answer = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        tokens = inputs[:, :, 0, 0].transpose(1, 2)
        carm, ct = self.carm(tokens[:, :1]), self.ct(tokens[:, self._queries :])
        queries = torch.cat([carm, self.xray(tokens[:, 1 : self._queries]) + carm], dim=1)
        for layer in self.layers:
            queries = layer(queries, ct)
        answer: Tensor = self.answer(torch.cat([queries[:, 0], queries[:, 1:].mean(dim=1)], dim=1))
        return answer[..., None, None, None]
