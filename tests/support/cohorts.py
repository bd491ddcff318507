"""Many small studies, and what `run` makes of them."""

import csv
import gzip

from dicomnode.sdk import Volume
from tests.support.programs import call, tool
from tests.support.scans import lopsided, series, upright


def studies(folder, count, first=0, **tags):
    """Each has its own patient, folder and attenuation. Gives each one's files."""
    grid = upright(6)
    return [
        series(
            folder / f"{n:04}",
            Volume(lopsided(grid).array + n % 100, grid),
            PatientID=f"ID{n}",
            **tags,
        )
        for n in range(first, first + count)
    ]


def rows_of(out):
    with (out / "cohort.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def showing(out, *markers):
    """The files and folders whose name, bytes or unpacked text hold any marker."""
    found = []
    for path in out.rglob("*"):
        data = path.read_bytes() if path.is_file() else b""
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        data += call(tool("pdftotext"), path, "-").stdout.encode() if path.suffix == ".pdf" else b""
        data = (str(path.relative_to(out)).encode() + data).lower()
        found += [(path, marker) for marker in markers if marker.lower().encode() in data]
    return found
