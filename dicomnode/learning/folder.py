"""A model folder: `model.json`, `weights.safetensors` and `card.md`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from dicomnode.errors import UsageError
from dicomnode.learning import unet as unet  # registers the general network
from dicomnode.learning.architectures import Network, build


class Spec(BaseModel):
    """What `model.json` holds: all that is needed to rebuild a network and prepare its input."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    name: str | None = None
    """The shipped model whose place it can take. `train` sets it."""
    version: str
    evidence: Literal["real", "simulated", "phantom"]
    architecture: str
    arguments: dict[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    spacing_mm: tuple[float, float, float]
    """Between slices, rows and columns of the upright grid that the network sees."""
    window: tuple[float, float]
    """The values that become -1 and 1. Those beyond are clipped."""
    threshold: float = 0.5

    def network(self) -> Network:
        """The network, untrained."""
        return build(self.architecture, len(self.inputs), len(self.outputs), self.arguments)


def write_folder(folder: Path, spec: Spec, network: Network, card: str) -> None:
    """Save a model, with its weights in half precision."""
    weights = {
        name: (value.half() if value.is_floating_point() else value).cpu().contiguous()
        for name, value in network.state_dict().items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "weights.safetensors").write_bytes(save(weights))
    (folder / "model.json").write_text(spec.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (folder / "card.md").write_text(card, encoding="utf-8")


def read_folder(folder: Path) -> tuple[Spec, Network]:
    """Load a model."""
    try:
        spec = Spec.model_validate_json((folder / "model.json").read_bytes())
        network = spec.network()
        network.load_state_dict(load_file(folder / "weights.safetensors"))
    except (OSError, ValidationError, SafetensorError, RuntimeError) as error:
        raise UsageError(f"{folder} is not a usable model folder: {error}") from error
    return spec, network
