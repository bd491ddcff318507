"""Prints the hardware, and the two tables of docs/speed.md."""

import argparse
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks import interfaces
from benchmarks.table import markdown, print_rows

BESIDE_PEERS = (
    "ingest", "read_series", "segmentation", "liver_peer", "delivery", "commands", "drr"
)  # fmt: skip
"""Modules that have `rows(source, turns)`."""
PARTS = (*BESIDE_PEERS, *interfaces.PIPELINES)


def hardware() -> str:
    """What the figures depend on."""
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    features = [name for name in ("avx2", "avx512f", "avx512_bf16") if name in info.split()]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine} "
        f"({', '.join(features)}), {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"Python {sys.version.split()[0]}; load {os.getloadavg()[0]:.1f} at the start."
    )


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    parser.add_argument("--input", type=Path, help="a liver CT for the first table, not a phantom")
    parser.add_argument("--turns", type=int, default=5, help="in the first table (5)")
    parser.add_argument("--job-turns", type=int, default=1, help="in the second table (1)")
    arguments = parser.parse_args()
    if min(arguments.turns, arguments.job_turns) < 1:
        parser.error("there must be at least one turn")
    if arguments.input and not arguments.input.is_dir():
        parser.error(f"{arguments.input} is not a folder")
    return arguments


def main() -> None:
    """Each row is printed as soon as it is measured."""
    wanted = _arguments()
    print(hardware())
    if parts := [import_module(f"benchmarks.{n}") for n in BESIDE_PEERS if n in wanted.only]:
        print(f"\nMedians of {wanted.turns}, taken in turn.\n")
        print_rows(row for part in parts for row in part.rows(wanted.input, wanted.turns))
    if pipelines := [name for name in interfaces.PIPELINES if name in wanted.only]:
        print(f"\n{interfaces.__doc__}\nMedians of {wanted.job_turns}, and peak memory.\n")
        rows = (row for name in pipelines for row in interfaces.rows(name, wanted.job_turns))
        for line in markdown(interfaces.HEADINGS, rows):
            print(line, flush=True)


if __name__ == "__main__":
    main()
