"""The attenuation of a liver's ordinary tissue."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk.grid import Array

_LOWEST_HU, _HIGHEST_HU = -60, 260


def parenchyma_hu(image: Array, liver: Array) -> float:
    """The commonest attenuation in the liver, which vessels and even large tumours hardly move."""
    values = ndimage.uniform_filter(image[::2], (1, 3, 3), output=np.float32)[liver[::2]]
    counts, edges = np.histogram(values, _HIGHEST_HU - _LOWEST_HU, (_LOWEST_HU, _HIGHEST_HU))
    return float(edges[np.argmax(ndimage.gaussian_filter1d(counts.astype(float), 4))] + 0.5)
