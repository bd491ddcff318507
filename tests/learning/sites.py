"""A site's folder for each pipeline, made from its phantom."""

import numpy as np

from dicomnode.imaging.nifti import write_nifti
from dicomnode.sdk import Grid, Volume, union
from pipelines.anatomy.lab.shapes import Space
from pipelines.liver_lesions.lab.phantom import abdomen
from pipelines.lung_nodules.lab.phantom import NODULES, chest_ct
from pipelines.perforators.lab.phantom import phantom
from pipelines.perforators.lab.phantom_study import part_of
from pipelines.tevar.lab.phantom import operation


def write_case(folder, images, labels):
    (folder / "labels").mkdir(parents=True)
    for name, image in images.items():
        write_nifti(folder / f"{name}.nii", image.array, image.grid)
    for name, label in labels.items():
        write_nifti(folder / "labels" / f"{name}.nii", label.astype(np.uint8), image.grid)


def _coarsened(ct, spacing_mm):
    return ct.on(Grid.axial(ct.grid.bounds_lps, spacing_mm))


def _liver():
    made = abdomen()
    ct = _coarsened(made.ct, (4, 2.5, 2.5))
    liver, lesion = (
        mask.share_on(ct.grid) > 0.5 for mask in (made.liver, union(made.lesions, made.ct.grid))
    )
    at = np.indices(liver.shape)
    octant = sum(2**n * (at[n] > at[n][liver].mean()) for n in range(3))
    segments = {f"segment_{n + 1}": liver & (octant == n) for n in range(8)}
    return {"image": ct}, {"liver": liver, "lesion": lesion, **segments}


def _dixon():
    images, labels = _liver()
    hu, grid = images["image"].array, images["image"].grid
    fat = np.interp(hu, (-300, -100, 30), (0, 900, 40))
    water = np.interp(hu, (-100, 30, 200, 400), (20, 300, 600, 100))
    sets = {"water": Volume(water, grid), "fat": Volume(fat, grid)}
    return sets, {"liver": labels["liver"]}


def _chest(is_ct):
    ct = _coarsened(chest_ct(np.random.default_rng(0)), (3, 2.5, 2.5))
    space = Space(ct.grid)
    nodule = np.any([space.blob(at, (mm / 2,) * 3) for at, mm in NODULES.items()], axis=0)
    lungs = ((ct.array < -600) & (ct.array > -930)) | nodule
    is_left = np.arange(lungs.shape[2]) > lungs.shape[2] / 2
    signal = np.interp(ct.array, (-800, -100, 40), (30, 800, 450))
    labels = {"nodule": nodule, "right_lung": lungs & ~is_left, "left_lung": lungs & is_left}
    return {"image": ct if is_ct else Volume(signal, ct.grid)}, labels


def _thigh():
    made = phantom(np.random.default_rng(7), 35)
    middle = made.body.grid.bounds_lps[:, 2].mean()
    scan = part_of(made, (-np.inf, 0), (middle, middle + 45))
    return {"image": scan.ct}, {"artery": scan.arteries.full()}


def _aorta():
    made = operation()
    return {"image": made.ct}, {"aorta": made.angiogram.aorta > 0.5}


MAKERS = {
    "liver": _liver,
    "dixon": _dixon,
    "chest_ct": lambda: _chest(True),
    "chest_mr": lambda: _chest(False),
    "thigh": _thigh,
    "aorta": _aorta,
}


def write_site(folder, kind):
    """Two cases, which differ by their noise."""
    images, labels = MAKERS[kind]()
    for number in range(2):
        rng = np.random.default_rng(number)
        noisy = {
            name: Volume((one.array + rng.integers(0, 4, one.grid.shape)).astype("i2"), one.grid)
            for name, one in images.items()
        }
        write_case(folder / f"case_{number}", noisy, labels)
    return folder
