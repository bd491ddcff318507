"""A synthetic upper abdomen in the portal venous phase, made of ellipsoids and tubes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Array, Grid, Mask, Triple, Volume
from pipelines.anatomy.lab.shapes import Space, patient_tags, scanned

_FAT, _MUSCLE, _LIVER, _BLOOD, _BONE = -100, 50, 110, 175, 600


@dataclass(frozen=True)
class Abdomen:
    """The scan, and what is in it by construction."""

    ct: Volume
    liver: Mask
    lesions: list[Mask]


def abdomen(seed: int = 0) -> Abdomen:
    """256 x 256 x 100, with two dark lesions of 36 and 18 mm."""
    grid = Grid.axial(
        np.array([[-191.25, -191.25, -135], [191.25, 191.25, 112.5]]), (2.5, 1.5, 1.5)
    )
    space = Space(grid)
    z, y, x, blob, column = space.z, space.y, space.x, space.blob, space.column

    def trunk(inset_mm: float) -> Array:
        inside = np.abs(x / (168 - inset_mm)) ** 2.4 + np.abs(y / (122 - inset_mm)) ** 2.4 < 1
        return np.broadcast_to(inside, grid.shape)

    def tube(start: Triple, end: Triple, radius: float) -> Array:
        mask = np.zeros(grid.shape, bool)
        for share in np.linspace(0, 1, 40):
            centre, reach = (
                np.add(start, share * np.subtract(end, start)),
                radius * (1 - 0.55 * share),
            )
            box = grid.box_around(np.array([centre - reach, centre + reach]))
            mask[box] |= (x[..., box[2]] - centre[0]) ** 2 + (y[:, box[1]] - centre[1]) ** 2 + (
                z[box[0]] - centre[2]
            ) ** 2 < reach**2
        return mask

    image = np.full(grid.shape, -1000, np.float32)
    cavity = trunk(28)
    image[trunk(0)] = _FAT
    image[trunk(13) & ~trunk(27)] = _MUSCLE
    image[
        trunk(17) & ~trunk(25) & ((z + 0.45 * y) % 30 < 11) & (z + 0.9 * y > -45) & (np.abs(x) > 25)
    ] = _BONE
    domes = 88 - 0.0055 * (np.abs(x) - 55) ** 2 - 0.006 * (y + 10) ** 2 - 12 * np.tanh(x / 40 + 1)
    image[cavity & (z > domes)] = -850
    image[blob((22, -35, 105), (58, 48, 42)) & cavity] = 150  # heart
    below = trunk(30) & (z < domes - 3)
    liver = blob((-78, -2, 20), (72, 96, 112)) | blob((-15, -48, 38), (98, 46, 52))
    liver &= below & (z > -42 + 0.62 * (x + 70) - 0.22 * y) & ~column(0, 55, 40)
    liver &= ~blob((-66, 52, -68), (38, 38, 62)) & ~blob((62, -8, 14), (46, 50, 56))
    liver = (ndimage.gaussian_filter(liver.astype(np.float32), (2, 3, 3)) > 0.5) & ~column(
        -24, 16, 13
    )
    image[blob((62, -8, 14), (39, 43, 49)) & below] = 85  # stomach
    image[blob((62, -8, 14), (33, 37, 43)) & below] = 15
    image[blob((105, 48, 15), (34, 44, 52)) & below & ~blob((72, 25, 5), (34, 38, 60))] = (
        125  # spleen
    )
    image[blob((25, -8, -45), (55, 12, 14))] = 100  # pancreas
    for side, top in ((-1, -72), (1, -62)):
        image[blob((66 * side, 52, top), (27, 28, 54))] = 190
        image[blob((56 * side, 46, top), (17, 10, 24))] = _FAT
        image[column(30 * side, 88, 21) | (column(34 * side, 55, 12) & (z < -50))] = _MUSCLE
    for centre in (
        (70, -50, -85),
        (25, -62, -100),
        (-25, -60, -112),
        (100, -5, -95),
        (-95, -15, -125),
    ):
        image[blob(centre, (17, 15, 28))] = 70  # bowel
    image[liver] = _LIVER
    image[blob((-58, -48, -38), (14, 22, 15)) & ~liver] = 10  # gallbladder
    image[column(0, 55, 20)] = 90
    image[(column(0, 55, 20) & (z % 32 < 26)) | (column(0, 82, 13) & ~column(0, 82, 8))] = _BONE / 2
    image[column(12, 22, 11)], image[column(-24, 16, 11)] = _BLOOD, 145
    hilum, cava = (-38, -12, 0), (-26, 12, 62)
    image[tube((-5, -8, -40), hilum, 9)] = _BLOOD
    for start, end in (
        (hilum, (-112, 30, 5)),
        (hilum, (-98, -48, 22)),
        (hilum, (8, -62, 35)),
        (cava, (-110, 35, 30)),
        (cava, (-62, -62, 15)),
        (cava, (25, -52, 52)),
    ):
        image[tube(start, end, 5) & liver] = _BLOOD
    lesions = [blob((-100, -8, 42), (18, 16, 16)), blob((-22, -66, 48), (9, 8, 8))]
    image[lesions[0] | lesions[1]] = 55
    masks = [Mask.from_array(mask, grid) for mask in (liver, *lesions)]
    return Abdomen(scanned(np.random.default_rng(seed), image, grid, 9), masks[0], masks[1:])


def write_study(folder: Path, seed: int = 0) -> None:
    """A liver CT."""
    tags = patient_tags("Liver", "CT of the liver")
    write_series(abdomen(seed).ct, folder, SeriesDescription="Liver portal venous", **tags)
