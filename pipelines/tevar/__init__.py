"""Registers a pre-operative CT to the X-ray of a TEVAR, and draws the aorta on it."""

from pathlib import Path

MODELS = Path(__file__).parent / "models"
