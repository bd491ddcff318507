"""The chest phantom as a CT angiogram, and on the operating table a week later."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Array, Volume
from pipelines.anatomy.lab.phantom import WINDPIPE_MM, thorax
from pipelines.anatomy.lab.shapes import patient_tags, scanned
from pipelines.tevar.camera import Pose, Screen, axes_at
from pipelines.tevar.drr import Caster
from pipelines.tevar.lab.arches import Angiogram, enhanced
from pipelines.tevar.lab.exposure import WATER_PER_MM, View, devices, exposed
from pipelines.tevar.lab.xrays import write_view

_PIXELS, _FIELD_MM = 384, 250.0
_STEP = np.array([8.0, -22.0, 15.0, 0.02, -0.03, 0.02])
VIEW = View(
    35.0, 0.0, 1100.0, Screen.square(_PIXELS, _FIELD_MM / _PIXELS), _STEP,
    Pose(axes_at(35, 0), np.array([15.0, 5.0, 60.0]), 780.0).moved(_STEP),
)  # fmt: skip
"""LAO 35, with the patient a little askew."""


@dataclass(frozen=True)
class Operation:
    """The angiogram with its truth, and the X-ray that `VIEW` gives."""

    angiogram: Angiogram
    ct: Volume
    xray: Array


def operation(seed: int = 0) -> Operation:
    """The X-ray has no contrast, but a wire or a stent. The pipeline's own ray caster makes it,
    so it shows the pipeline at work and says nothing of its accuracy."""
    rng = np.random.default_rng(1 + seed)
    chest = thorax(rng, (2.0, 1.5, 1.5))
    plain = Volume(chest.hu, chest.grid)
    cta = enhanced(rng, chest.aorta, np.array(WINDPIPE_MM), plain, chest.bone, "usual")
    per_mm = (1 + (chest.hu + np.maximum(chest.hu - 100, 0)) / 1000) * WATER_PER_MM
    integral = Caster(Volume(per_mm, chest.grid)).cast(VIEW.pose, VIEW.screen)[0]
    integral = integral + devices(rng, VIEW, chest.aorta.points_lps)
    xray = exposed(rng, integral, VIEW.screen.pixel_mm[0])
    return Operation(cta, scanned(rng, cta.ct.array, chest.grid, 12), xray)


def write_study(folder: Path, seed: int = 0) -> None:
    """The CT's study, and then the X-ray's."""
    made = operation(seed)
    before, during = patient_tags("Aorta", "CTA of the aorta", 7), patient_tags("Aorta", "TEVAR")
    write_series(made.ct, folder / "ct", SeriesDescription="CTA aorta", **before)
    write_view(VIEW, made.xray[None], folder / "xa/0000.dcm", SeriesDescription="Arch", **during)
