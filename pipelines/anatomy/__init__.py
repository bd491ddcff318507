"""Structures that several pipelines need."""

from pathlib import Path

MODELS = Path(__file__).parent / "models"
