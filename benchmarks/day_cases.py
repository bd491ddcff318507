"""The studies of the mixed day, and how each should end."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from benchmarks.phantoms import as_new_patient, files_in, small
from dicomnode.imaging.writer import write_series
from dicomnode.sdk import Grid, Volume
from pipelines.lung_nodules.lab.phantom import chest_ct

_VARIANTS = 3
_T2_BY_HU = (-860, -400, -100, 40, 150, 400), (30, 200, 900, 420, 350, 120)


@dataclass(frozen=True)
class Kind:
    """`files` picks among a phantom's, and `tags` are set in each."""

    name: str
    ending: str
    phantom: str
    files: Callable[[list[Path]], list[Path]] = list
    tags: Mapping[str, Any] = field(default_factory=dict)


def _named(description: str) -> dict[str, str]:
    return {"SeriesDescription": description}


_LIVER = Kind("Liver CT", "delivered", "liver_lesions")
_DIXON = Kind("Dixon MR", "delivered", "liver_pdff")
_CHEST = Kind("Chest CT", "delivered", "lung_nodules")
_OTHER_CT = Kind("CT that no route wants", "skipped", "perforators", tags=_named("Femur"))
_OTHER_MR = Kind("MR that no route wants", "skipped", "chest_mr", tags=_named("Shoulder T2"))
_ROUND = (
    _LIVER,
    Kind("Liver CT with a hole", "refused", "liver_lesions", lambda f: f[:50] + f[56:]),
    _DIXON,
    _CHEST,
    _OTHER_CT,
    Kind("Thigh CTA", "held", "perforators"),
    Kind("Aortic CTA", "delivered", "tevar", lambda files: files[:-1]),
    Kind("Chest MR", "held", "chest_mr"),
    Kind("X-ray of that aorta", "delivered", "tevar", lambda files: files[-1:]),
    Kind("Chest CT in 6 mm slices", "refused", "lung_nodules", lambda files: files[::3]),
    _OTHER_MR,
    Kind("Thigh named as a liver", "refused", "perforators", tags=_named("Liver")),
    Kind("X-ray that no route wants", "skipped", "tevar", lambda f: f[-1:], _named("Coronary")),
    _LIVER, _CHEST, _DIXON, _OTHER_CT, _LIVER, _CHEST, _OTHER_MR,
)  # fmt: skip


@dataclass(frozen=True)
class Arrival:
    """One study. Those of a round that share a phantom of the aorta share their patient."""

    kind: Kind
    files: list[Path]
    patient_id: str
    study_uid: str = field(default_factory=uid.generate_uid)

    def send(self, sender: Callable[..., bool]) -> None:
        """Under UIDs of its own."""
        own = {"PatientID": self.patient_id, "StudyInstanceUID": self.study_uid, **self.kind.tags}
        with tempfile.TemporaryDirectory() as name:
            if not sender(*as_new_patient(self.files, Path(name, "study"), **own)):
                raise RuntimeError(f"The node did not store a study: {self.kind.name}.")


def _write_chest_mr(folder: Path, seed: int) -> None:
    """Tissues are told apart by their attenuation, which is enough to show a held result."""
    ct = chest_ct(rng := np.random.default_rng(seed))
    signal = Volume(np.interp(ct.array, *_T2_BY_HU).astype(np.float32), ct.grid)
    thick = signal.on(Grid.axial(ct.grid.bounds_lps, (5.0, 1.5, 1.5)))
    noisy = np.abs(thick.array + rng.normal(0, 20, thick.grid.shape))
    write_series(Volume(noisy, thick.grid), folder, Modality="MR", **_named("Lung T2"))


def arrivals(folder: Path, count: int) -> list[Arrival]:
    """Rounds of twenty studies. Each round has the next variant of the phantoms."""

    @functools.cache
    def phantom(name: str, seed: int) -> list[Path]:
        write = _write_chest_mr if name == "chest_mr" else functools.partial(small, name)
        write(folder / f"{name}{seed}", seed)
        return files_in(folder / f"{name}{seed}")

    day = []
    for number, kind in enumerate(itertools.islice(itertools.cycle(_ROUND), count)):
        round_ = number // len(_ROUND)
        patient_id = f"AORTA{round_}" if kind.phantom == "tevar" else f"DAY{number}"
        day.append(Arrival(kind, kind.files(phantom(kind.phantom, round_ % _VARIANTS)), patient_id))
    return day
