"""The attenuation of a liver's ordinary tissue."""

import numpy as np
from scipy import ndimage

from dicomnode.sdk.grid import Array

_LOWEST_HU, _HIGHEST_HU = -60, 260
_CLEAR_PEAK = 0.3


def parenchyma_hu(image: Array, liver: Array) -> float:
    """The peak of the liver's histogram; of two clear peaks, the brighter.

    A tumour can fill more of the liver than its ordinary tissue does, and is then the darker.
    """
    values = ndimage.uniform_filter(image[::2], (1, 3, 3), output=np.float32)[liver[::2]]
    counts, edges = np.histogram(values, _HIGHEST_HU - _LOWEST_HU, (_LOWEST_HU, _HIGHEST_HU))
    heights = ndimage.gaussian_filter1d(counts.astype(float), 4)
    is_peak = (heights == ndimage.maximum_filter1d(heights, 31)) & (
        heights > _CLEAR_PEAK * heights.max()
    )
    # In clipped data, vessels pile up at the highest value.
    peaks = np.flatnonzero(is_peak & (edges[:-1] < values.max(initial=_LOWEST_HU) - 8))
    return float(edges[peaks.max(initial=heights.argmax())] + 0.5)
