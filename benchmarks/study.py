"""The study that the node's benchmarks send."""

import tempfile
from pathlib import Path

from pydicom import dcmread, uid

from benchmarks.read_series import make_series, source_slice


def new_study(scans: Path | None, folder: Path) -> Path:
    """500 uncompressed slices under new UIDs. No route takes them, so no job disturbs a timing."""
    with tempfile.TemporaryDirectory() as name:
        image = dcmread(source_slice(scans, Path(name)))
        image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
        image.SeriesDescription = "Benchmark"
        image.save_as(Path(name, "source.dcm"))
        make_series(Path(name, "source.dcm"), folder, uid.ExplicitVRLittleEndian)
    return folder
