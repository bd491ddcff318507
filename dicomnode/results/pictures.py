"""Pictures as secondary captures, with the sentences that must travel with them."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import highdicom as hd
import numpy as np
from PIL import Image

from dicomnode import DISCLAIMER
from dicomnode.results.result import Result
from dicomnode.results.study import Study, new_object, new_uid
from dicomnode.sdk.drawing import Sheet
from dicomnode.sdk.findings import Picture

_LINE_PX = 25


def pictures_of(result: Result) -> list[Picture]:
    """The pipeline's pictures, with every statement under the first; or one "not analysed"."""
    if result.reason:
        sheet = Sheet("Not analysed", 600)
        paragraphs = [
            result.reason,
            *result.replacement_note,
            f"Pipeline {result.pipeline} {result.version}.",
        ]
        sheet.text(0.015, 0.85, "\n\n".join(textwrap.fill(p, 85) for p in paragraphs), size=16)
        return [sheet.picture()]
    lines = [(line, text) for text in result.statements[:-1] for line in textwrap.wrap(text, 130)]
    height = _LINE_PX * len(lines) + 80
    sheet = Sheet("Read with these numbers" if result.report.pictures else result.pipeline, height)
    for row, (line, text) in enumerate(lines):
        urgent = text.startswith(("Warning", "Replaces"))
        sheet.text(
            0.015, 1 - (48 + row * _LINE_PX) / height, line, 11.5, "orange" if urgent else "white"
        )
    notes = sheet.picture()
    if not result.report.pictures:
        return [notes]
    first, *others = result.report.pictures
    width = max(first.pixels.shape[1], notes.pixels.shape[1])
    parts = [
        np.pad(p.pixels, ((0, 0), (0, width - p.pixels.shape[1]), (0, 0))) for p in (first, notes)
    ]
    return [Picture(first.title, np.concatenate(parts)), *others]


def write_png(folder: Path, pictures: Sequence[Picture]) -> None:
    """`picture_01.png` and so on."""
    for number, picture in enumerate(pictures, start=1):
        Image.fromarray(picture.pixels).save(folder / f"picture_{number:02}.png", compress_level=1)


def write_captures(
    folder: Path, pictures: Sequence[Picture], result: Result, study: Study
) -> list[str]:
    """One series of secondary captures; returns their file names."""
    series_uid, names = new_uid(), []
    for number, picture in enumerate(pictures, start=1):
        capture = hd.sc.SCImage(
            picture.pixels, "RGB", 8, "PATIENT", study.attributes.StudyInstanceUID,
            patient_orientation=("L", "P"), **new_object(9003, series_uid, number),
        )  # fmt: skip
        # A sheet of several views has no orientation or side; a viewer must not print one on it.
        capture.PatientOrientation, capture.Laterality = [], ""
        capture.BurnedInAnnotation, capture.ImageComments = "NO", f"{picture.title}. {DISCLAIMER}."
        names.append(f"picture_{number:02}.dcm")
        study.save(
            capture, result, "Not analysed" if result.reason else "Pictures", folder / names[-1]
        )
    return names
