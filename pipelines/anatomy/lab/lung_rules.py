"""Lungs by threshold and shape. These are the labels that the lung network learns from."""

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops
from skimage.segmentation import watershed

from dicomnode.sdk import Array

RIGHT, LEFT = 1, 2
_AIR_HU = -450
_LEAST_ML = 100


def body_of(hu: Array) -> Array:
    """The largest solid piece, without the holes in each slice."""
    solid = ndimage.binary_opening(hu > _AIR_HU, np.ones((1, 3, 3)))
    labels, _ = ndimage.label(solid)
    largest = labels == np.bincount(labels[solid]).argmax()
    return np.array([ndimage.binary_fill_holes(plane) for plane in largest])


def sides_of(hu: Array, body: Array, tumours: Array, step_mm: float) -> Array:
    """`RIGHT`, `LEFT` or 0 on an upright cubic grid, for a CT that shows both lungs or neither."""
    air = ((hu < _AIR_HU) & body) | tumours
    depth_mm = ndimage.distance_transform_edt(air, step_mm)
    # Lungs touch in front of the heart and join at the trachea, but only by thin bridges.
    for erosion_mm in (5, 7, 9, 12):
        cores, _ = ndimage.label(depth_mm > erosion_mm)
        sizes = np.bincount(cores[cores > 0], minlength=3)
        pair = np.argsort(sizes)[-2:]
        if sizes[pair[0]] * step_mm**3 > _LEAST_ML * 1000:
            break
    else:
        return np.zeros(hu.shape, np.uint8)
    pair = pair[np.argsort([np.nonzero(cores == core)[2].mean() for core in pair])]
    markers = np.select([cores == pair[0], cores == pair[1]], [RIGHT, LEFT], 0)
    columns = [np.nonzero(markers == side)[2].mean() for side in (RIGHT, LEFT)]
    for plane, marks, values in zip(air, markers, hu, strict=True):
        for part in regionprops(ndimage.label(plane)[0], values):
            off_middle_mm = abs(part.centroid[1] - np.mean(columns)) * step_mm
            is_airway = part.area * step_mm**2 < 700 and part.intensity_min < -930
            if is_airway and off_middle_mm < 22 and not marks[*part.coords.T].any():
                marks[*part.coords.T] = LEFT + 1
    regions = watershed(hu, markers, mask=air)
    sides = np.zeros(hu.shape, np.uint8)
    for side in (RIGHT, LEFT):
        lung = np.pad(regions == side, 3, mode="edge")
        closed = ndimage.binary_closing(lung, iterations=3)[3:-3, 3:-3, 3:-3]
        sides[np.array([ndimage.binary_fill_holes(plane) for plane in closed])] = side
    return sides
