"""A pseudonymised cohort of small studies is killed part-way, and resumed.

python -m benchmarks.cohort [STUDIES]
"""

import secrets
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tests.conftest  # noqa: F401 - puts the model-free pipelines on the path
from tests.support.cohorts import rows_of, showing, studies
from tests.support.programs import BIN, background

MARKER = "Zebedee"


def watch(command: list[object], out: Path, kill_at: int | None) -> list[tuple[float, float]]:
    """Run until so many results are there. Gives the MB of `run` and its workers, each second."""
    samples = []
    with background(*command, log=out.with_suffix(".log")) as process:
        while process.poll() is None:
            if kill_at and len(list(out.glob("job_*"))) >= kill_at:
                process.kill()
                break
            try:
                own = psutil.Process(process.pid)
                sizes = [one.memory_info().rss / 2**20 for one in (own, *own.children())]
                samples.append((sizes[0], sum(sizes[1:])))
            except psutil.NoSuchProcess:
                continue
            time.sleep(1)
    return samples


def main() -> None:
    """Print what was doubled, lost, rewritten or disclosed, and the memory over the second run."""
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as name:
        scans, out, key = Path(name, "in"), Path(name, "out"), Path(name, "key")
        studies(scans / MARKER, count, PatientName=MARKER, SeriesDescription=MARKER)
        key.write_text(secrets.token_hex(32))
        command = ["env", f"TMPDIR={name}", BIN / "dicomnode", "run", "bright", scans]
        command += ["--out", out, "--pseudonymise", "--key", key]
        start = time.monotonic()
        watch(command, out, kill_at=count // 4)
        before = {path: path.stat().st_mtime_ns for path in out.glob("job_*/*")}
        samples = watch(command, out, kill_at=None)
        print(f"Both runs took {time.monotonic() - start:.0f} s")
        rows, folders = rows_of(out), len(list(out.glob("job_*")))
        distinct = len({row["study_uid"] for row in rows if row["status"] == "ok"})
        rewritten = sum(path.stat().st_mtime_ns != at for path, at in before.items())
        shown = showing(out, MARKER)
    print(f"{count} studies: {len(rows)} rows, {distinct} distinct and ok, {folders} folders")
    print(f"{rewritten} of {len(before)} earlier files rewritten; {len(shown)} show the marker")
    for column, who in enumerate(("run", "workers")):
        fifths = [samples[len(samples) * n // 5 : len(samples) * (n + 1) // 5] for n in range(5)]
        peaks = [max((sample[column] for sample in fifth), default=0) for fifth in fifths]
        print(f"Peak memory of {who} in each fifth, MB:", *(f"{peak:.0f}" for peak in peaks))
    sys.exit({len(rows), distinct, folders} != {count} or bool(rewritten or shown))


if __name__ == "__main__":
    main()
