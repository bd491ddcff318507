"""What the lesion network sees, the same in training and in use."""

import numpy as np

from dicomnode.learning.inference import scaled
from dicomnode.sdk.grid import Array

_CONTRAST_HU = 40.0


def lesion_channels(image: Array, window: tuple[float, float], liver_hu: float) -> list[Array]:
    """The CT, and its difference from ordinary liver, which a patch inside a tumour can't tell."""
    relative = (np.clip(image, *window) - min(liver_hu, window[1])) / _CONTRAST_HU
    return [scaled(image, window), np.clip(relative, -2.5, 2.5).astype(np.float32)]
