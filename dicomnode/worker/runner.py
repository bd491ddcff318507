"""Runs the job in a folder: imaging, `run`, `report`, results."""

import functools
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.instances import Frame, Instance, read_instance
from dicomnode.imaging.nifti import read_nifti
from dicomnode.imaging.selection import grid_objection
from dicomnode.imaging.stacks import Stack, stack_of
from dicomnode.imaging.volumes import load_volume
from dicomnode.results.folder import write_refusal, write_result
from dicomnode.results.result import Result
from dicomnode.results.store import read_findings, write_findings
from dicomnode.sdk import Case, Input, Model, Pipeline, Report, Volume
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.job import FINDINGS, RESULT, Job
from dicomnode.worker.revising import kept_findings, note_on
from dicomnode.worker.view import write_view

_SCALES = {"rescale": "the header's rescaled units", "philips": "Philips' floating-point units"}
Step = Callable[[str], None]
"""Told what a job is about to do. It may raise to cancel the job."""


@functools.cache
def load_model(folder: Path) -> Model:
    """A model, kept warm for later jobs."""
    from dicomnode.learning.inference import TrainedModel  # torch takes 2 s to import

    return TrainedModel.load(folder)


def run_job(
    folder: Path, step: Step = lambda _: None, pipeline: type[Pipeline] | None = None
) -> Path:
    """Add the folder of results, also for a refusal, and return it."""
    job = Job.read(folder)
    pipeline = pipeline or load_pipeline(job.pipeline)
    declared = declare(job.pipeline, pipeline)
    if job.revision and (job.version, job.models) != (declared.version, declared.models):
        raise UsageError(f"{job.pipeline} has changed since it made these findings. Run it anew.")
    frames = _frames(folder, job)
    series_uids = list(dict.fromkeys(some[0].instance.series_uid for some in frames.values()))
    result = Result(
        job.pipeline, declared.version, declared.models, declared.evidence, series_uids,
        job.warnings, Report([]), predecessor=job.predecessor,
    )  # fmt: skip
    partial = folder / f"{RESULT}.partial"
    partial.mkdir()
    try:
        if job.refusal:
            raise Refusal(job.refusal)
        _analyse(folder, partial, job, pipeline, frames, result, step)
    except Refusal as refusal:
        shutil.rmtree(partial)
        partial.mkdir()
        source = next((some[0] for some in frames.values()), None)
        write_refusal(partial, replace(result, reason=str(refusal)), source, job.output)
    return partial.rename(folder / RESULT)


def _frames(folder: Path, job: Job) -> dict[str, list[Frame]]:
    """The frames of each DICOM input. One file may serve several."""
    instances: dict[Path, Instance] = {}
    frames: dict[str, list[Frame]] = defaultdict(list)
    last = None
    for name, source in ((n, s) for n, some in job.inputs.items() for s in some if s.frames):
        if source.path not in instances:
            last = instances[source.path] = read_instance(folder / source.path, source.name, last)
        frames[name] += [instances[source.path].frames[number - 1] for number in source.frames]
    return frames


def _analyse(
    folder: Path,
    out: Path,
    job: Job,
    pipeline: type[Pipeline],
    frames: dict[str, list[Frame]],
    result: Result,
    step: Step,
) -> None:
    stacks = {name: stack_of(some) for name, some in frames.items()}
    case = _case(folder, job, pipeline, stacks, step)
    if any(stack.is_lossy for stack in stacks.values()):
        case.warn("The images have been through lossy compression, which can change measurements.")
    grid = case.volume(case.inputs[0]).grid
    analysis = pipeline()
    if job.revision:
        write_findings(out / FINDINGS, *kept_findings(folder, job.revision))
    else:
        write_findings(out / FINDINGS, analysis.run(case), case.warnings)
    step("drawing")
    # The second step sees only what was stored, so that it can be repeated without the first.
    findings, warnings = read_findings(out / FINDINGS)
    case = replace(case, warnings=warnings)
    report = analysis.report(case, findings)
    grids = {f.label: f.mask.grid for f in report.findings if f.mask}
    grids |= {name: one.volume.grid for name, one in report.maps.items()}
    if strays := [name for name, own in grids.items() if not own.coincides_with(grid)]:
        raise ValueError(f"{strays[0]!r} is not on the grid of the first input.")
    for name, stack in stacks.items():
        # A pipeline that asks for mapped values says for itself what they are.
        if stack.get("Modality") != "MR" or _input(pipeline, name).scale == "mapped":
            continue
        note = f"MR values of {name!r} are in {_SCALES[case.volume(name).acquisition['Scale']]}."
        report = replace(report, notes=[*report.notes, note])
    dropped = job.revision.dropped if job.revision else ()
    report = replace(report, notes=[*note_on(dropped, report.findings), *report.notes])
    step("writing")
    if stacks:
        write_view(folder, case.volume(case.inputs[0]), findings, report.findings, dropped)
    write_result(
        out,
        replace(result, report=report, warnings=case.warnings),
        grid,
        list(stacks.values()),
        job.output,
    )


def _case(
    folder: Path, job: Job, pipeline: type[Pipeline], stacks: dict[str, Stack], step: Step
) -> Case:
    @functools.cache
    def volume(name: str) -> Volume:
        step("reading")
        if name in stacks:
            return load_volume(stacks[name], _input(pipeline, name).scale)
        source, wanted = job.inputs[name][0], pipeline.inputs[name]
        image = read_nifti(folder / source.path, source.name)
        if objection := grid_objection(wanted, image.grid):
            raise Refusal(f"{source.name}: {objection}")
        return replace(image, acquisition={"Modality": _modality_of(image, wanted)})

    def model(name: str) -> Model:
        step(name)
        folders = pipeline.model_folders()
        if name not in folders:
            raise UsageError(f"{job.pipeline} has no model {name!r}. Put its folder in models/.")
        return load_model(folders[name])

    return Case(volume, model, tuple(job.inputs), job.options, list(job.warnings))


def _modality_of(nifti: Volume, wanted: Input) -> str:
    """NIfTI does not say. Air and fat are far below zero in HU, and never on magnitude MR."""
    likely = "CT" if (nifti.array[:, ::4, ::4] < -30).mean() > 0.02 else "MR"
    return likely if likely in wanted.modalities else wanted.modalities[0]


def _input(pipeline: type[Pipeline], name: str) -> Input:
    return pipeline.inputs[name.partition("/")[0]]
