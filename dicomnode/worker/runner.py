"""Runs the job in a folder: imaging, `run`, `report`, results."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Frame, Instance, read_instance
from dicomnode.imaging.selection import takes_projections
from dicomnode.imaging.stacks import Stack, is_projection, stack_of
from dicomnode.results.folder import write_refusal, write_result
from dicomnode.results.result import Result
from dicomnode.results.store import read_findings, write_findings
from dicomnode.sdk import Case, Pipeline, Report
from dicomnode.worker.cases import Step, case_of, input_of
from dicomnode.worker.discovery import load_pipeline
from dicomnode.worker.disguise import disguised
from dicomnode.worker.job import EARLIER_FINDINGS, FINDINGS, RESULT, Job, Prior
from dicomnode.worker.kit import Kit
from dicomnode.worker.revising import kept_findings, note_on
from dicomnode.worker.soundness import blaming, check_report, sound_findings
from dicomnode.worker.view import write_view

_SCALES = {"rescale": "the header's rescaled units", "philips": "Philips' floating-point units"}


def run_job(
    folder: Path, step: Step = lambda _: None, pipeline: type[Pipeline] | None = None
) -> Path:
    """Add the folder of results, also for a refusal, and return it."""
    job = Job.read(folder)
    pipeline = pipeline or load_pipeline(job.pipeline)
    kit = Kit(folder, job, pipeline)
    frames = _frames(folder, job)
    series_uids = list(dict.fromkeys(some[0].instance.series_uid for some in frames.values()))
    result = Result(
        job.pipeline, job.version, job.models, kit.evidence, series_uids,
        job.warnings, Report([]), predecessor=job.predecessor, kinds=pipeline.kinds,
    )  # fmt: skip
    partial = folder / f"{RESULT}.partial"
    partial.mkdir()
    try:
        if job.refusal:
            raise Refusal(" ".join([job.refusal, *_prior_notes(job.prior)]))
        with blaming(job.pipeline):
            _analyse(folder, partial, job, kit, frames, result, step)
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
            last = read_instance(folder / source.path, source.name, last)
            instances[source.path] = disguised(last, job.disguise)
        frames[name] += [instances[source.path].frames[number - 1] for number in source.frames]
    return frames


def _analyse(
    folder: Path,
    out: Path,
    job: Job,
    kit: Kit,
    frames: dict[str, list[Frame]],
    result: Result,
    step: Step,
) -> None:
    pipeline, stacks = kit.pipeline, {name: _stack(some) for name, some in frames.items()}
    case = case_of(folder, job, pipeline, stacks, kit.model, step)
    if any(stack.is_lossy for stack in stacks.values()):
        case.warn("The images have been through lossy compression, which can change measurements.")
    volumes = [name for name in case.inputs if not takes_projections(input_of(pipeline, name))]
    scan = case.volume(volumes[0]) if volumes else None
    grid, first = scan.grid if scan else None, next(iter(stacks.values()), None)
    analysis = pipeline()
    if job.revision:
        write_findings(out / FINDINGS, *kept_findings(folder / EARLIER_FINDINGS, job.revision))
    else:
        found = sound_findings(analysis.run(case), "run", grid, first)
        write_findings(out / FINDINGS, found, case.warnings)
    step("drawing")
    # The second step sees only what was stored, so that it can be repeated without the first.
    findings, warnings = read_findings(out / FINDINGS)
    case = replace(case, warnings=warnings)
    report = analysis.report(case, findings)
    check_report(report, grid, first)
    dropped = job.revision.dropped if job.revision else ()
    notes = [*note_on(dropped, report.findings), *report.notes, *_prior_notes(job.prior)]
    report = replace(report, notes=[*notes, *_scale_notes(case, pipeline, stacks)])
    step("writing")
    if stacks:
        sliced = scan if case.inputs[0] in volumes else None
        write_view(folder, sliced, findings, report.findings, dropped)
    write_result(
        out,
        replace(result, report=report, warnings=case.warnings),
        grid,
        list(stacks.values()),
        job.output,
    )


def _stack(frames: list[Frame]) -> Stack:
    return Stack(tuple(frames)) if is_projection(frames[0]) else stack_of(frames)


def _prior_notes(prior: Prior | None) -> list[str]:
    dropped = prior.stored.dropped if prior and prior.stored else ()
    return [prior.note, *note_on(dropped, ())] if prior and prior.note else []


def _scale_notes(case: Case, pipeline: type[Pipeline], stacks: dict[str, Stack]) -> list[str]:
    """A pipeline that asks for mapped values says for itself what they are."""
    return [
        f"MR values of {name!r} are in {_SCALES[case.volume(name).acquisition['Scale']]}."
        for name, stack in stacks.items()
        if stack.get("Modality") == "MR" and input_of(pipeline, name).scale != "mapped"
    ]
