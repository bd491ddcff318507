"""Model folders: what each says of itself, and which model a site's own may stand in for."""

import functools
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from dicomnode.errors import UsageError
from dicomnode.learning.site import CHECKPOINT
from dicomnode.sdk.pipeline import Evidence, Model

FILES = ("model.json", "weights.safetensors")
"""All of a folder that a job needs."""
_MOST_WARM = 24


class Label(BaseModel, frozen=True):
    """The part of `model.json` that planning needs, read without torch."""

    name: str | None = None
    version: str
    evidence: Evidence
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def label_of(folder: Path) -> Label:
    """What a folder says of itself."""
    try:
        return Label.model_validate_json(_read(folder, FILES[0]).decode("utf-8-sig", "replace"))
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise UsageError(f"{folder / FILES[0]} is damaged: {why}.") from None


def site_label(folder: Path) -> Label:
    """That of a site's folder, whose version ends in a hash of what the folder holds just now."""
    if os.path.exists(folder / CHECKPOINT):  # noqa: PTH110, Path.exists raises if it may not look
        raise UsageError(
            f"{folder} is unfinished: {CHECKPOINT} is still in it. Run the same `dicomnode train` "
            "again to finish it."
        )
    label = label_of(folder)
    joint = "." if "+" in label.version else "+"
    return label.model_copy(update={"version": f"{label.version}{joint}{_hash(folder)[:12]}"})


def stand_in(name: str | None, folder: Path, shipped: Mapping[str, Label]) -> tuple[str, Label]:
    """The model whose place a site's folder takes, and the folder's label."""
    label, known = site_label(folder), f"The pipeline's models: {', '.join(shipped) or 'none'}."
    name = name and next((one for one in shipped if one.lower() == name.lower()), name)
    if name and label.name and name != label.name:
        raise UsageError(f"{folder} holds the model {label.name!r}, not {name!r}.")
    if not (name := name or label.name):
        raise UsageError(f"{folder} does not say which model it is. Write NAME={folder}. {known}")
    if name not in shipped:
        raise UsageError(f"{folder} is for a model {name!r}, which is not used here. {known}")
    for side in ("inputs", "outputs"):
        if (has := getattr(label, side)) != (needed := getattr(shipped[name], side)):
            raise UsageError(
                f"{folder} can't take the place of {name!r}: its {side} are {', '.join(has)}, "
                f"not {', '.join(needed)}."
            )
    return name, label


def load_model(folder: Path) -> Model:
    """A model, kept warm by its content for later jobs."""
    return _warm(_Content(_hash(folder), folder))


@dataclass(frozen=True)
class _Content:
    hashed: str
    folder: Path = field(compare=False)


@functools.lru_cache(_MOST_WARM)
def _warm(content: _Content) -> Model:
    from dicomnode.learning.inference import TrainedModel  # torch takes 2 s to import

    try:
        model = TrainedModel.load(content.folder)
    except (TypeError, ValueError) as error:  # arguments that the network does not take
        raise UsageError(f"{content.folder} is not a usable model folder: {error}") from error
    weights = model.network.state_dict().values()
    if not all(np.isfinite(some.float().cpu().numpy()).all() for some in weights):
        raise UsageError(f"{content.folder} is damaged: some of its weights are not numbers.")
    return model


def _hash(folder: Path) -> str:
    return hashlib.sha256(b"".join(_read(folder, name) for name in FILES)).hexdigest()


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise UsageError(f"{folder} is not a model folder: {name}: {error.strerror}.") from None
