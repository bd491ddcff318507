"""What phantoms are made of, and whose they are said to be."""

from datetime import date, timedelta

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Triple, Volume


class Space:
    """The LPS coordinates of an upright grid, shaped to broadcast against each other."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.z, self.y, self.x = (
            index.astype(np.float32) * step + start
            for index, step, start in zip(
                np.indices(grid.shape, sparse=True),
                grid.spacing_mm,
                grid.origin_lps[::-1].tolist(),
                strict=True,
            )
        )

    def blob(self, centre: Triple, radii: Triple) -> Array:
        """An ellipsoid."""
        (cx, cy, cz), (rx, ry, rz) = centre, radii
        flat = ((self.x - cx) / rx) ** 2 + ((self.y - cy) / ry) ** 2
        return np.asarray(flat < 1 - ((self.z - cz) / rz) ** 2)

    def column(self, cx: float, cy: float, radius: float) -> Array:
        """A cylinder from head to feet."""
        return self.blob((cx, cy, 0), (radius, radius, 1e4))


def scanned(rng: Generator, hu: Array, grid: Grid, noise_hu: float) -> Volume:
    """Sharp shapes as a CT, with a scanner's blur and noise."""
    noise = rng.standard_normal(grid.shape, np.float32) * noise_hu
    values = np.maximum(ndimage.gaussian_filter(hu, (0.4, 0.6, 0.6)) + noise, -1024).round()
    return Volume(values.astype(np.int16), grid, {"Modality": "CT"})


def patient_tags(name: str, study: str, days_ago: int = 0) -> dict[str, str]:
    """Those that tell one phantom's study from another's."""
    return {
        "PatientName": f"Phantom^{name}",
        "PatientID": f"PHANTOM-{name.upper()}",
        "StudyDescription": study,
        "StudyDate": f"{date.today() - timedelta(days_ago):%Y%m%d}",
    }
