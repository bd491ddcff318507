"""Networks by name, so that a model folder never names code to import."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

from dicomnode.errors import UsageError

BOUNDARY_HEAD = "boundary"
"""A head of this name learns the edges of the targets."""


class Network(nn.Module):
    """Maps (batch, channel, slice, row, column) to one logit for each output and voxel."""

    multiple: tuple[int, int, int]
    """What each side of the input must be a multiple of."""

    def encode(self, inputs: Tensor) -> Tensor:
        """The encoder's deepest features, for another network to build on."""
        raise UsageError(f"{type(self).__name__} has no encoder to share.")

    def heads(self, inputs: Tensor) -> dict[str, tuple[Tensor, float]]:
        """Every output that training supervises, with its weight in the loss."""
        return {"final": (self(inputs), 1.0)}


N = TypeVar("N", bound=type[Network])
_known: dict[str, type[Network]] = {}


def architecture(name: str) -> Callable[[N], N]:
    """Class decorator: model folders may ask for this network by `name`."""

    def register(network: N) -> N:
        _known[name] = network
        return network

    return register


def build(name: str, inputs: int, outputs: int, arguments: Mapping[str, Any]) -> Network:
    """A network with fresh weights."""
    if name not in _known:
        raise UsageError(f"No network is called {name!r}. Known: {', '.join(sorted(_known))}.")
    return _known[name](inputs, outputs, **arguments)
