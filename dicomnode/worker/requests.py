"""Paths as a person names them, to jobs. `run` and `dicomnode.testing` both start here."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dicomnode.config import Route
from dicomnode.errors import UsageError
from dicomnode.imaging.files import Found, Named, Rename, find, is_nifti, printable
from dicomnode.imaging.selection import takes_projections
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.stacks import Stack
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.drafting import nifti_job, refused_job
from dicomnode.worker.gathering import gather
from dicomnode.worker.job import Job, Prior, Source
from dicomnode.worker.planning import Plan, by_study, plans
from dicomnode.worker.priors import Offer, with_prior


def jobs_for(
    arguments: Sequence[str | Path],
    pipeline: Declaration,
    options: Mapping[str, Any],
    scratch: Path,
    watch: Callable[[list[Named]], Iterable[Named]] = iter,
    rename: Rename = str,
) -> list[Job]:
    """One job for each study, acquisition, X-ray and lone NIfTI file, or for `input=PATH`s."""
    pipeline.settings(options)
    pairs = [str(a).split("=", 1) for a in arguments if is_named(a)]
    named = {name.strip().lower(): Path(os.path.expanduser(path)) for name, path in pairs}
    if named and _takes_xrays(pipeline) and named.keys() <= pipeline.inputs.keys():
        # Such files tell for themselves which input they are.
        bare = [a for a in arguments if str(a).split("=", 1) not in pairs]
        paths = [Path(os.path.expanduser(path)) for _, path in pairs]
        return jobs_for([*bare, *paths], pipeline, options, scratch, watch, rename)
    if named and len(named) < len(arguments):
        raise UsageError("Name every file once, as input=FILE, or name none.")
    if named and not (pipeline.together and not any(is_nifti(p.name) for p in named.values())):
        for path in named.values():
            if not (path.is_file() and is_nifti(path.name)):
                raise UsageError(
                    f"{path} does not exist or is not NIfTI. Give DICOM without a name."
                )
        files = {n: (path, rename(printable(path.name))) for n, path in named.items()}
        return [nifti_job(files, pipeline, options)]
    found = find(list(named.values()) or [Path(a) for a in arguments], scratch, watch, rename)
    return jobs_in(found, pipeline, options, named)


def is_named(argument: str | Path) -> bool:
    """Whether it is `input=PATH`, and no mere path."""
    return "=" in str(argument) and not Path(argument).exists()


def jobs_in(
    found: Found, pipeline: Declaration, options: Mapping[str, Any], named: Mapping[str, Path] = {}
) -> list[Job]:
    """At least one, which may only say why there is nothing to do."""
    route = Route(pipeline=pipeline.name, options=dict(options), refusal_picture=False)
    stacks = stacks_of(found.images)
    roles = _roles(stacks, named, pipeline)
    made = [
        one
        for study in by_study(stacks)
        for one in plans(study, route, pipeline, {s: roles[s] for s in study if s in roles})
    ]
    # Beside an image that takes a prior, the rest was given only to be that prior.
    later = [one for one in made if one.lacks or one.is_whole] if pipeline.prior else []
    made = [_completed(one, stacks, found.nifti) for one in later] or made
    jobs = [_told_of(found.unreadable, one.job) for one in made if one.job]
    jobs += [] if later else _nifti_jobs(found.nifti, pipeline, options)
    why = (
        "; ".join(f"{name} {reason}" for name, reason in found.skipped[:3]) or "there are no files"
    )
    return jobs or [
        refused_job(
            f"No scan was found: {why}. Give DICOM images or a NIfTI file.", pipeline, options
        )
    ]


def _takes_xrays(pipeline: Declaration) -> bool:
    return takes_projections(next(iter(pipeline.inputs.values())))


def _completed(plan: Plan, stacks: Sequence[Stack], nifti: Sequence[Named]) -> Plan:
    """The plan with the prior that was given."""
    if not (plan.job and plan.lacks):
        return plan
    if not nifti:
        return with_prior(plan, [Offer(study) for study in by_study(stacks)], by_hand=True)
    if len(nifti) > 1:
        raise UsageError(f"Give one NIfTI file as the input {plan.lacks[0]!r}, not {len(nifti)}.")
    ((path, name),), job = nifti, plan.job.model_copy(deep=True)
    job.inputs[plan.lacks[0]] = (Source(path=path, name=name),)
    job.prior = Prior(name=plan.lacks[0], note="The prior is the NIfTI file that was given.")
    job.warnings += ("NIfTI names no patient and no date. Check that the scan is this patient's.",)
    return replace(plan, job=job, lacks=None)


def _roles(
    stacks: Sequence[Stack], named: Mapping[str, Path], pipeline: Declaration
) -> dict[Stack, str]:
    """The image sets that a person has named by their folders."""
    pipeline.check_sets(named)
    roles: dict[Stack, str] = {}
    for name, path in named.items():
        within = [stack for stack in stacks if not stack.aside and _lies_in(stack, path)]
        if (
            not within
            or (len(within) > 1 and not pipeline.inputs[name].each)
            or roles.keys() & within
        ):
            raise UsageError(
                f"Give {name} a folder or file that holds that image set and no other."
            )
        roles |= dict.fromkeys(within, name)
    if len(gather(roles, pipeline.inputs)) > 1:
        raise UsageError(
            "These sets differ in place, time or protocol. Give those of one acquisition."
        )
    return roles


def _lies_in(stack: Stack, path: Path) -> bool:
    return stack.frames[0].instance.path.resolve().is_relative_to(path.resolve())


def _nifti_jobs(
    files: Sequence[Named], pipeline: Declaration, options: Mapping[str, Any]
) -> list[Job]:
    """Image sets are known by their file names, and those of one folder make one job."""
    if not pipeline.together:
        pipeline = pipeline.only(prior=True) if pipeline.prior else pipeline
        return [nifti_job({next(iter(pipeline.inputs)): file}, pipeline, options) for file in files]
    folders: dict[tuple[Path, Path], dict[str, Named]] = defaultdict(dict)
    for path, name in files:
        stem = Path(name).name.lower().partition(".nii")[0]
        folders[path.parent, Path(name).parent][stem] = (path, name)
    return [nifti_job(sets, pipeline, options) for sets in folders.values()]


def _told_of(unreadable: Sequence[str], job: Job) -> Job:
    """A file too damaged to name its series may be the very slice that a job lacks."""
    if not unreadable:
        return job
    sentence = f"Not used: {'; '.join(unreadable[:3])}."
    if job.refusal:
        return job.model_copy(update={"refusal": f"{job.refusal} {sentence}"})
    return job.model_copy(update={"warnings": (*job.warnings, sentence)})
