"""Hands a pipeline its volumes, X-rays, models and a prior's findings, each read when asked for."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dicomnode.errors import Refusal, Unsound
from dicomnode.imaging.nifti import read_nifti
from dicomnode.imaging.projections import load_projection
from dicomnode.imaging.selection import grid_objection
from dicomnode.imaging.stacks import Stack
from dicomnode.imaging.volumes import load_volume
from dicomnode.sdk import Case, Input, Model, Pipeline, Projection, Volume
from dicomnode.worker.job import PRIOR_FINDINGS, Job, Prior, Source
from dicomnode.worker.revising import kept_findings

Step = Callable[[str], None]
"""Told what a job is about to do. It may raise to cancel the job."""


def case_of(
    folder: Path,
    job: Job,
    pipeline: type[Pipeline],
    stacks: dict[str, Stack],
    load: Callable[[str], Model],
    step: Step,
) -> Case:
    """`stacks` are the job's DICOM inputs."""

    def begin_reading(name: str) -> None:
        if name not in job.inputs:
            raise Unsound(f"It reads {name!r}, but `case.inputs` has only {', '.join(job.inputs)}.")
        step("reading")

    @functools.cache
    def volume(name: str) -> Volume:
        begin_reading(name)
        source, wanted = job.inputs[name][0], input_of(pipeline, name)
        return volume_of_input(folder, source, wanted, stacks.get(name))

    @functools.cache
    def projection(name: str) -> Projection:
        begin_reading(name)
        if name not in stacks:
            raise Refusal(f"{job.inputs[name][0].name} is NIfTI. Give the X-ray as DICOM.")
        return load_projection(stacks[name])

    def model(name: str) -> Model:
        step(name)
        return load(name)

    case = Case(volume, model, tuple(job.inputs), job.options, list(job.warnings), projection)
    return _with_prior(case, folder, job.prior) if job.prior else case


def volume_of_input(folder: Path, source: Source, wanted: Input, stack: Stack | None) -> Volume:
    """An input's stack, or else its NIfTI file."""
    if stack:
        return load_volume(stack, wanted.scale)
    image = read_nifti(folder / source.path, source.name)
    if objection := grid_objection(wanted, image.grid):
        raise Refusal(f"{source.name}: {objection}")
    return replace(image, acquisition={"Modality": _modality_of(image, wanted)})


def _with_prior(case: Case, folder: Path, prior: Prior) -> Case:
    if prior.date:
        case = replace(case, dates={prior.name: prior.date})
    if not prior.stored:
        return case
    findings, warnings = kept_findings(folder / PRIOR_FINDINGS, prior.stored)
    for warning in warnings:
        case.warn(warning)
    return replace(case, stored={prior.name: findings})


def _modality_of(nifti: Volume, wanted: Input) -> str:
    """NIfTI does not say. Air and fat are far below zero in HU, and never on magnitude MR."""
    likely = "CT" if (nifti.array[:, ::4, ::4] < -30).mean() > 0.02 else "MR"
    return likely if likely in wanted.modalities else wanted.modalities[0]


def input_of(pipeline: type[Pipeline], name: str) -> Input:
    """The declaration of one of a job's inputs, which may be one of several (`echoes/2`)."""
    return pipeline.inputs[name.partition("/")[0]]
