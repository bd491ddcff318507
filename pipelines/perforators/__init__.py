"""Perforators of the anterolateral thigh, from CT angiography."""

from pathlib import Path

MODELS = Path(__file__).parent / "models"
