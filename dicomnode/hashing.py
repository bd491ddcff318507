"""Hashes that name work and its inputs."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
