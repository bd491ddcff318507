"""Findings on disk, between a job's two steps: `findings.json` and `arrays.npz`."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.sdk.codes import Code
from dicomnode.sdk.findings import Attribute, Finding, Kind, Measurement
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Mask

_FORMAT = 1
_TYPES: dict[str, Any] = {
    t.__name__: t for t in (Finding, Kind, Code, Measurement, Attribute, Mask, Grid)
}


def write_findings(folder: Path, findings: Sequence[Finding], warnings: Sequence[str]) -> None:
    """Store all that `report` needs besides the images."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            if value.dtype == bool:  # as bits, a large mask is compressed in a fraction of the time
                arrays[name] = np.packbits(value)
                return {"type": "bits", "name": name, "shape": value.shape}
            arrays[name] = value
            return {"type": "array", "name": name}
        if isinstance(value, slice):
            return {"type": "slice", "ends": [int(value.start), int(value.stop)]}
        if isinstance(value, np.generic):
            return value.item()
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}

    text = json.dumps(
        {"format": _FORMAT, "findings": findings, "warnings": warnings}, default=encode
    )
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / "arrays.npz", **arrays)
    (folder / "findings.json").write_text(text, encoding="utf-8")


def read_findings(folder: Path) -> tuple[list[Finding], list[str]]:
    """The findings and warnings that were stored."""
    with np.load(folder / "arrays.npz") as archive:
        arrays: dict[str, Array] = dict(archive)

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def decode(item: dict[str, Any]) -> Any:
        match item.pop("type", None):
            case None:
                return item
            case "array":
                return arrays[item["name"]]
            case "bits":
                bits = np.unpackbits(arrays[item["name"]], count=math.prod(item["shape"]))
                return bits.view(bool).reshape(item["shape"])
            case "slice":
                return slice(*item["ends"])
            case name:
                return _TYPES[name](**{key: frozen(value) for key, value in item.items()})

    stored = json.loads((folder / "findings.json").read_bytes(), object_hook=decode)
    return stored["findings"], stored["warnings"]
