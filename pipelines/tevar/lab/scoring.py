"""Scores `tevar`: whole jobs with gates on, and each way of registering by itself."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.errors import Refusal
from dicomnode.learning.lab import Split, Tables, Watch
from dicomnode.sdk import Array, Finding
from dicomnode.testing import run_pipeline, write_series
from pipelines.anatomy.lab.datasets import Scan, scans
from pipelines.anatomy.lab.rows import Row
from pipelines.tevar import terms
from pipelines.tevar.camera import Pose, pose_of
from pipelines.tevar.lab.arch_scoring import arch_rows
from pipelines.tevar.lab.comparison import Methods
from pipelines.tevar.lab.exposure import View
from pipelines.tevar.lab.sketches import AORTAS
from pipelines.tevar.lab.xrays import PIXELS, Patient, write_view

GROSS_MM = 10.0
_XRAYS_A_PATIENT, _XRAYS_A_BREATH = 34, 3
_COMPARED_EVERY, _CROSSED_EVERY = 3, 4


@dataclass(frozen=True)
class _Prepared:
    """A CT as DICOM, and the findings of its own job."""

    scan: Scan
    folder: Path
    findings: list[Finding]

    def pose(self, xray: Path, view: View) -> Pose | None:
        """By a whole job; None if it was refused."""
        stored = {"ct": self.findings} if self.findings else {}
        found = run_pipeline("tevar", self.folder, xray, stored=stored).findings
        fits = [one for one in found if one.kind == terms.REGISTRATION]
        return pose_of(fits[0].projection, view.screen, view.pose.source_mm) if fits else None


def errors_of(pose: Pose | None, view: View, patient: Patient) -> Row:
    """In the picture at the top of the arch, in 3D over the arch, and of the viewing direction."""
    if pose is None:
        return dict.fromkeys(("plane_mm", "mtre_mm", "turn_deg"), np.inf)
    true, top, course = view.pose, patient.arch_lps, patient.aorta.points_lps
    arch = course[course[:, 2] > top[2] - 60]
    scale = (top - true.source_lps) @ true.axes[2] / true.source_mm

    def placed(one: Pose) -> Array:
        return np.asarray((arch - one.source_lps) @ one.axes.T)

    return {
        "plane_mm": float(np.linalg.norm(pose.flat_mm(top) - true.flat_mm(top)) * scale),
        "mtre_mm": float(np.linalg.norm(placed(pose) - placed(true), axis=1).mean()),
        "turn_deg": float(np.degrees(np.arccos(min(pose.axes[2] @ true.axes[2], 1)))),
    }


def evaluate(data: Path, split: Split, watch: Watch) -> Tables:
    """Each X-ray against its own CT, some against another patient's, and some by each method."""
    rng = np.random.default_rng(0)
    jobs, crossed, compared = list[Row](), list[bool](), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        cts = []
        for scan in (one for one in scans(data, split, "lung_ct") if one.folder.name in AORTAS):
            folder = write_series(scan.image(), Path(name, scan.folder.name))[0].parent
            cts.append(_Prepared(scan, folder, run_pipeline("tevar", folder).findings))
        for own in watch(cts):
            ct, others = own.scan.image(), [one for one in cts if one is not own]
            methods = Methods.of(ct, own.findings) if own.findings else None
            for n in range(_XRAYS_A_PATIENT):
                if n % _XRAYS_A_BREATH == 0:
                    patient = Patient.of(rng, own.scan.folder.name, ct)
                view = View.random(rng, patient.arch_lps, PIXELS, wide=True)
                pixels, sign = patient.xray(rng, view)
                path = write_view(view, pixels[None], Path(name, "xray.dcm"))
                jobs.append(errors_of(own.pose(path, view), view, patient))
                if others and n % _CROSSED_EVERY == 0:
                    crossed.append(
                        others[n // _CROSSED_EVERY % len(others)].pose(path, view) is None
                    )
                if methods and n % _COMPARED_EVERY == 0:
                    for title, method in methods.each(view.frame(pixels), sign).items():
                        start = time.process_time()
                        try:
                            pose = method()
                        except Refusal:
                            pose = None
                        seconds = time.process_time() - start
                        compared[title].append(
                            errors_of(pose, view, patient) | {"core_seconds": seconds}
                        )
    return {
        "Registration, whole jobs": [_summary(jobs)],
        "With another patient's CT": [{"xrays": len(crossed), "refused": sum(crossed)}],
        "Each method by itself": [
            {"method": title} | _summary(rows) for title, rows in compared.items()
        ],
        "The aorta and its branches": list(arch_rows(data, split)),
    }


def _summary(rows: Sequence[Row]) -> Row:
    """Medians, in which a refusal counts as the worst error."""
    errors = np.array([row["plane_mm"] for row in rows])
    medians = {key: float(np.median([row[key] for row in rows])) for key in rows[0]}
    return {
        "xrays": len(rows),
        "refused": int(np.isinf(errors).sum()),
        "accepted_over_10_mm": int((np.isfinite(errors) & (errors > GROSS_MM)).sum()),
        "worst_accepted_mm": float(errors[np.isfinite(errors)].max(initial=0)),
    } | {key: value if np.isfinite(value) else None for key, value in medians.items()}
