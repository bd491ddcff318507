"""Dixon scans simulated from a validation patient, and `liver_pdff` without files."""

import functools

import numpy as np

from dicomnode.sdk import Case, Volume
from dicomnode.worker.models import load_model
from pipelines.anatomy.lab.datasets import Scan
from pipelines.liver_pdff.lab.body import labelled_body
from pipelines.liver_pdff.lab.simulation import simulate
from pipelines.liver_pdff.lab.vendors import PROTOCOL
from pipelines.liver_pdff.pipeline import LiverPdff


@functools.cache
def _body(data):
    return labelled_body(Scan(data / "organs_ct" / "btcv_22"))


@functools.cache
def patient(data, pdff_percent=14, r2star_per_s=50, noise=0.015):
    """Always on the same grid."""
    return simulate(np.random.default_rng(0), *_body(data), pdff_percent, noise, r2star_per_s)


def sets_of(scan, *names, **acquisition):
    """Some or all of the sets, with the paper's protocol unless `acquisition` says otherwise."""
    sets = scan.sets(np.random.default_rng(1))
    stated = {key: value for key, value in (PROTOCOL | acquisition).items() if value is not None}
    return {name: Volume(sets[name].array, scan.grid, stated) for name in names or sets}


def model(name):
    return load_model(LiverPdff.model_folders()[name])


def case_of(sets):
    options = {name: option.default for name, option in LiverPdff.options.items()}
    return Case(sets.__getitem__, model, tuple(sets), options)


def analyse(sets):
    """The findings of `run`, and its warnings as one text."""
    case = case_of(sets)
    return LiverPdff().run(case), " ".join(case.warnings)


def errors(findings, scan):
    """Each ROI's PDFF less the truth."""
    truth = Volume(scan.tissue.pdff_percent, scan.grid)
    return np.array(
        [f.measurement("pdff_percent").value - truth.values(f.mask).mean() for f in findings[1:]]
    )
