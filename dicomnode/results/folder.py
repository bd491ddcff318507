"""Writes every form of a result into one folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from dicomnode.config import Output
from dicomnode.imaging.instances import Frame
from dicomnode.imaging.stacks import Stack
from dicomnode.results import files
from dicomnode.results.parametric_map import write_parametric_map
from dicomnode.results.pdf import write_encapsulated, write_pdf
from dicomnode.results.pictures import pictures_of, write_captures, write_png
from dicomnode.results.result import Result
from dicomnode.results.segmentation import why_no_seg, write_segmentation
from dicomnode.results.structured_report import write_structured_report
from dicomnode.results.study import Study, new_uid
from dicomnode.sdk.grid import Grid


def write_result(
    folder: Path, result: Result, grid: Grid | None, stacks: Sequence[Stack], output: Output
) -> None:
    """`stacks` are the DICOM inputs, if any; results are filed with the first.

    Masks lie on `grid`, which is the first stack's unless that is an X-ray.
    """
    study = Study.of(stacks[0].frames[0], output.character_set) if stacks else None
    has_slices = bool(stacks) and not stacks[0].is_projection
    no_seg = why_no_seg(stacks[0]) if has_slices and result.segments else None
    may_overlay = has_slices and not no_seg
    result = replace(
        result,
        warnings=[*result.warnings, *(study.notes if study else ()), *filter(None, [no_seg])],
    )
    objects, compressing = [], []
    with ThreadPoolExecutor(1) as beside:  # compression releases the GIL
        if grid:
            labels = folder / "labels.nii.gz"
            compressing.append(beside.submit(files.write_labels, labels, result, grid))
        pictures = pictures_of(result)
        compressing.append(beside.submit(write_png, folder, pictures))
        write_pdf(folder / "report.pdf", result, study, pictures)
        for name, one in result.report.maps.items():
            compressing.append(beside.submit(files.write_map, folder / f"{name}_map.nii.gz", one))
        if study:
            tracking_uids, seg = [new_uid() for _ in result.findings], None
            if result.segments and may_overlay:
                seg = write_segmentation(
                    folder / "seg.dcm",
                    result,
                    study,
                    stacks[0],
                    tracking_uids,
                    output.omit_empty_frames,
                )
                objects.append("seg.dcm")
            write_structured_report(folder / "sr.dcm", result, study, stacks, seg, tracking_uids)
            write_encapsulated(folder / "report.dcm", folder / "report.pdf", result, study)
            objects += ["sr.dcm", *write_captures(folder, pictures, result, study), "report.dcm"]
            for number, (name, one) in enumerate(result.report.maps.items() if may_overlay else ()):
                objects.append(f"{name}_map.dcm")
                write_parametric_map(folder / objects[-1], one, number, result, study, stacks[0])
        for task in compressing:
            task.result()
    for name, mesh in result.report.meshes.items():
        files.write_stl(folder / f"{name}.stl", mesh)
    files.write_csv(folder / "measurements.csv", result)
    files.write_json(folder / "result.json", result, objects)


def write_refusal(folder: Path, result: Result, source: Frame | None, output: Output) -> None:
    """`result.json`, and one "not analysed" picture for the source's study where that is wanted."""
    objects = []
    if source and output.refusal_picture:
        objects = write_captures(
            folder, pictures_of(result), result, Study.of(source, output.character_set)
        )
    files.write_json(folder / "result.json", result, objects)
