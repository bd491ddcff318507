"""From a liver CT's last image to its results in Orthanc, with the shipped settings."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.phantoms import as_new_patient, enlarged, files_in, small
from benchmarks.table import Row, medians, timed
from dicomnode.imaging.files import find
from tests.support.programs import Node, orthanc

_MOST_TURNS = 3
"""Each lasts the quiet period, which hardly varies."""
_PEERS_WAIT_SECONDS = 60
"""Orthanc's `StableAge` and mercure's `series_complete_trigger`, by default."""


def rows(source: Path | None, turns: int) -> Iterator[Row]:
    """Without a source, the phantom on 512 x 512 x 250."""
    with tempfile.TemporaryDirectory() as name:
        if source:
            files = [image.path for image in find([source], Path(name)).images]
        else:
            phantom = small("liver_lesions", Path(name, "small"))
            files = files_in(enlarged(phantom, Path(name, "large")))
        node = Node.shipped(Path(name))

        def after_last_image() -> float:
            with tempfile.TemporaryDirectory() as copy:
                study = as_new_patient(files, Path(copy, "study"), SeriesDescription="Liver")
                is_sent = node.send(*study, options=["-xt"])
                seconds = timed(node.finish)
            if not is_sent or set(node.standing()) != {"delivered"}:
                sys.exit(f"The liver CT was not delivered: {[j['reason'] for j in node.jobs()]}")
            return seconds

        with orthanc(Path(name, "orthanc"), node.pacs_port) as get, node.running():
            (seconds,) = medians(turns := min(turns, _MOST_TURNS), after_last_image)
            if json.loads(get("/statistics"))["CountStudies"] != turns:
                sys.exit("Orthanc lacks a study's results.")
    yield Row(
        "Last image received to results in the PACS, liver CT",
        seconds,
        "the wait of Orthanc and mercure before they start",
        _PEERS_WAIT_SECONDS,
        limit_seconds=25,
    )
