"""What is too dense for the networks, which see nothing above 160 HU.

To them a small embolisation deposit looks like a vessel, and barium in the colon like a deposit.
"""

from collections.abc import Sequence

import numpy as np

from dicomnode.sdk import Mask, Volume, union

_DENSE_HU = 400.0
_LEAST_ML = 0.05
_CLIP_HU, _CLIP_ML = 1500.0, 1.0


def sort_dense(ct: Volume, liver: Mask, blood_hu: float) -> tuple[Mask, list[Mask]]:
    """The liver without the ribs, bowel and clips that it took in, and its deposits' cores."""
    box = ct.grid.box_around(liver.bounds_lps(15))
    dense = Mask.from_array(ct.array[box] > max(_DENSE_HU, 1.3 * blood_hu), ct.grid, box)
    bodies = dense.components(touching=liver, least_ml=_LEAST_ML)
    inside = [
        body
        for body in bodies
        if (body & liver).volume_ml > body.volume_ml / 2
        and not (body.volume_ml < _CLIP_ML and ct.values(body).max() >= _CLIP_HU)
    ]
    foreign = [(body & liver).grown(1.5) for body in bodies if body not in inside]
    return liver - union(foreign, ct.grid), inside


def with_deposits(
    lesions: list[Mask], cores: Sequence[Mask], ct: Volume, liver_hu: float
) -> list[Mask]:
    """Add deposits, outlined at half their height: a rim of liver would cost hundreds of HU."""
    for core in cores:
        half = (float(np.median(ct.values(core))) + liver_hu) / 2
        around = core.grown(2.0)
        deposit = Mask.from_array(around.array & (ct.array[around.box] > half), ct.grid, around.box)
        halo, merged = deposit.grown(3.0), deposit
        for lesion in [lesion for lesion in lesions if lesion & halo]:
            lesions = [other for other in lesions if other is not lesion]
            # More than a thin rim beyond the deposit is tumour that took up none of it.
            has_more = (lesion - halo).volume_ml > 0.15 * lesion.volume_ml
            if has_more or (ct.values(lesion - deposit) > half).any():
                merged = merged | lesion
        lesions = [*lesions, merged]
    return lesions
