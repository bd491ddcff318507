"""What a pipeline declares, and what it is given."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from dicomnode.sdk.findings import Finding, Kind, Report
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.projection import Projection
from dicomnode.sdk.volume import Mask, Volume

Evidence = Literal["real", "simulated", "phantom"]
Scale = Literal["rescale", "comparable", "mapped"]
"""MR values after the public rescale; or, to compare Philips series, after its private scale; or
after the real-world value mapping where there is one, with its unit in `acquisition["Units"]`."""
Match = Mapping[str, Any]
"""Conditions by DICOM keyword, written as a route's `match` is."""


@dataclass(frozen=True)
class Input:
    """One volume or X-ray that a pipeline needs, and how to choose it from a study."""

    modality: str | tuple[str, ...]
    """With both CT and MR, a NIfTI file is taken for CT if it has values well below zero."""
    max_slice_mm: float | None = None
    min_slices: int = 2
    match: Match = field(default_factory=dict)
    refuse: Mapping[str, Sequence[Match]] = field(default_factory=dict)
    """For each reason, the kinds of series that it rules out."""
    prefer: Sequence[Sequence[Match]] = ()
    """Wishes, the weightiest first. A wish is met by any one of its matches."""
    enough_mm: float = 0.0
    """Longer series rank higher, up to this length."""
    repeats: Literal["refuse", "first", "last"] = "refuse"
    """Which to take when one series holds several equal volumes, such as phases or echoes."""
    optional: bool = False
    scale: Scale = "rescale"
    names: Sequence[Match] = ()
    """With `Together`: how scanners name this set, the surest way first."""
    each: str = ""
    """With `Together`: takes a set for each value of this keyword. See `Case.volumes`."""
    unless: str = ""
    """With `Together`: left out of a job that has this other input."""
    prior_days: int = 0
    """If set, this input is a prior: the patient's newest series that suits, from the same study
    or one at most this many days earlier. Such a series is also a job by itself, without the
    other inputs, whose findings `Case.stored` hands to the later jobs. A pipeline may have one."""

    @property
    def modalities(self) -> tuple[str, ...]:
        """Each modality that will do, in capitals."""
        listed = (self.modality,) if isinstance(self.modality, str) else self.modality
        return tuple(modality.upper() for modality in listed)


@dataclass(frozen=True)
class Together:
    """Says that a pipeline's inputs are image sets of one acquisition, any of which may be absent.

    A mapping counts the sets that an acquisition must have of some inputs.
    """

    each_with: Sequence[Mapping[str, int]]
    """Each acquisition that meets one of these is a job."""
    else_first_with: Sequence[Mapping[str, int]]
    """If none does, one job takes the first acquisition that meets the earliest of these."""
    expected: Sequence[Sequence[str]]
    """The sets that a node waits for, each as the inputs that would do."""


@dataclass(frozen=True)
class Option:
    """A setting that a route or `run --option` may change. Its type is the default's."""

    default: bool | float | str
    low: float | None = None
    high: float | None = None
    above: str = ""
    """Another option, which this one must exceed."""


class Model(Protocol):
    """A trained network with its preprocessing."""

    threshold: float
    window: tuple[float, float]

    def segment(self, volume: Volume) -> Mask:
        """The first output as a mask on the scan's own grid."""

    def predict(self, volume: Volume) -> dict[str, Volume]:
        """Each output's logit over a whole scan, on the network's grid."""

    def grid_over(self, scan: Grid, bounds_lps: Array | None = None) -> Grid:
        """The grid that the network sees, over a scan or the part of it within bounds."""

    def read(self, volume: Volume, grid: Grid) -> Array:
        """A scan as the network takes it: on `grid`, clipped and scaled."""

    def logits(self, channels: Sequence[Array], grid: Grid, head: str = ...) -> dict[str, Volume]:
        """Each output's logit, for prepared input channels on `grid`."""

    def each(self, patches: Sequence[Sequence[Array]] | Array, encode: bool = ...) -> Array:
        """The logits of small patches of one size, as (patch, output, slice, row, column).

        With `encode`, the encoder's deepest features take the place of the outputs.
        """


def _no_projection(name: str) -> Projection:
    raise KeyError(name)


@dataclass(frozen=True)
class Case:
    """One job as a pipeline sees it: volumes and models by name, and no patient identity."""

    volume: Callable[[str], Volume]
    model: Callable[[str], Model]
    inputs: tuple[str, ...]
    """The names of the inputs that are present."""
    options: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    projection: Callable[[str], Projection] = _no_projection
    """For an input whose modality is XA, RF or DX."""
    stored: Mapping[str, Sequence[Finding]] = field(default_factory=dict)
    """For each prior that had a job of its own with the same models, that job's findings."""
    dates: Mapping[str, date] = field(default_factory=dict)
    """When each prior was scanned, where its header says."""

    def volumes(self, name: str) -> list[Volume]:
        """Every volume of an input that takes several."""
        return [self.volume(one) for one in self.inputs if one.startswith(f"{name}/")]

    def warn(self, sentence: str) -> None:
        """Tell every reader of the result, for example why a number was withheld."""
        if sentence not in self.warnings:
            self.warnings.append(sentence)


class Pipeline(ABC):
    """An analysis. Name its class under the entry-point group `dicomnode.pipelines`."""

    inputs: ClassVar[Mapping[str, Input]]
    """The first is the one that a route's `match` picks, and that results are drawn on."""
    together: ClassVar[Together | None] = None
    """If set, `match` may pick any input, and results are drawn on the first that is present."""
    kinds: ClassVar[Sequence[Kind]] = ()
    """Those that have masks. Their order fixes their values in `labels.nii.gz`, from 1."""
    options: ClassVar[Mapping[str, Option]] = {}
    version: ClassVar[str] = "1.0"
    shared_models: ClassVar[Mapping[str, Path]] = {}
    evidence: ClassVar[Evidence] = "phantom"
    """Used only if there is no model; otherwise the weakest model's level is reported."""

    @classmethod
    def model_folders(cls) -> dict[str, Path]:
        """`shared_models`, and each folder in `models/` beside the pipeline's module."""
        own = sorted((Path(inspect.getfile(cls)).parent / "models").glob("*/model.json"))
        return {**cls.shared_models, **{path.parent.name: path.parent for path in own}}

    @abstractmethod
    def run(self, case: Case) -> list[Finding]:
        """Find and measure, or raise `Refusal`."""

    def report(self, case: Case, findings: Sequence[Finding]) -> Report:
        """Totals and pictures from the findings that are kept. By default, one overview."""
        from dicomnode.sdk.drawing import overview  # matplotlib takes 0.4 s to import

        if not findings:
            volume = case.volume(case.inputs[0])
            return Report([], [f"None detected in the {volume.grid.slab_mm.sum():.0f} mm scanned."])
        return Report(
            findings, pictures=[overview("Overview", case.volume(case.inputs[0]), findings)]
        )
