"""Scores one model, or two side by side, on a site's cases."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dicomnode.errors import Refusal, UsageError
from dicomnode.learning.lab import Watch
from dicomnode.results.files import label_values
from dicomnode.sdk import Picture
from dicomnode.validation import cautions, figures, intervals, overlap, pairing
from dicomnode.validation.folder import Reader, SiteCase
from dicomnode.validation.plots import agreement_plot
from dicomnode.validation.reference import Known, Reference
from dicomnode.validation.runs import Run
from dicomnode.validation.scores import Score, Share
from dicomnode.validation.splits import SPLITS
from dicomnode.validation.vocabulary import Vocabulary
from dicomnode.validation.worst import fault_picture, worst_of
from dicomnode.worker.discovery import Declaration, with_models

Runs = Mapping[str, Mapping[str, Run]]
"""By case and model."""
_JOBS = "Each case was run as a whole job, as `dicomnode run` runs it, with every gate on."


@dataclass(frozen=True)
class Request:
    """What `dicomnode evaluate` was asked. `models` and `against` are folders, as typed."""

    pipeline: str
    data: Path
    split: str | None = None
    reference: Path | None = None
    models: Sequence[str] = ()
    against: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Evaluation:
    """All that a report shows."""

    request: Request
    split: str
    sides: Mapping[str, Declaration]
    """The models that were scored, by what the report calls them."""
    cases: Sequence[SiteCase] = ()
    runs: Runs = field(default_factory=dict)
    scores: figures.Scores = field(default_factory=dict)
    between_readers: Sequence[Score] = ()
    cautions: list[str] = field(default_factory=list)
    method: list[str] = field(default_factory=lambda: [_JOBS])
    plots: Sequence[Picture] = ()
    worst: Sequence[Picture] = ()


def evaluate(request: Request, watch: Callable[[str], Watch] = lambda _: iter) -> Evaluation:
    """`watch` shows progress through each named step."""
    reader = Reader(request.data, request.pipeline)
    reader.declared.settings(request.options)
    split, names = _chosen(reader, request.split)
    done = Evaluation(request, split, _sides(reader.declared, request))
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        work = _Work(reader, done, Path(scratch), watch)
        if request.reference:
            work.against_reference(request.reference, names)
        else:
            work.against_masks(names)
        done.worst = list(work.worst_pictures())
    for side, scores in done.scores.items():
        for case, score in zip(done.cases, scores, strict=True):
            refused = Share(done.runs[case.name][side].is_refused, 1, "rate")
            score.shares = {("cases", "refused"): refused, **score.shares}
    done.cautions += cautions.of_cases(done.cases, split)
    done.method += [*figures.METHOD, *intervals.METHOD, *figures.OF_TWO * (len(done.sides) > 1)]
    done.plots = list(_plots(done.scores))
    return done


@dataclass
class _Work:
    reader: Reader
    done: Evaluation
    scratch: Path
    watch: Callable[[str], Watch]

    def against_masks(self, names: Sequence[str]) -> None:
        reader, done = self.reader, self.done
        if not reader.pipeline.kinds:  # only its findings can tell what a label may hold
            self._run(self._read(names, labelled=False))
            reader.vocabulary = _as_found(reader.declared.name, done.runs)
        cases, scored = self._read(names, labelled=True), reader.vocabulary.scored
        wanted = [one.name for one in scored]
        if blank := [case.name for case in cases if set(wanted).isdisjoint(case.structures)]:
            raise Refusal(
                f"These cases have no label for {' or '.join(wanted)}: {cautions.named(blank)}."
            )
        known = self._run(cases)
        sized = [kind for kind, keys in known.measurements.items() if "volume_ml" in keys]
        scorer, scores = overlap.Scorer(scored, sized), {side: list[Score]() for side in done.sides}
        for case in self.watch("Scoring")(cases):
            labels = case.masks()
            for side, run in done.runs[case.name].items():
                scores[side].append(scorer.score(run, labels))
        done.scores = scores
        done.cautions += cautions.of_labels(cases, wanted, scores)
        done.method += overlap.METHOD

    def against_reference(self, path: Path, names: Sequence[str]) -> None:
        done, reference = self.done, Reference(path, self.reader.names, self.reader.vocabulary)
        if not (listed := [name for name in names if name in reference.cases]):
            raise Refusal(f"{path} has no row for any {done.split} case.")
        known = self._run(self._read(listed, labelled=False))
        rows = [row for row in reference.rows(known) if row.case in listed]
        if not any(row.values or row.point_lps for row in rows):
            raise Refusal(
                f"{path} has no measurements for these cases. Head each column with a key and its "
                f"unit, as result.json does: {', '.join(known.keys) or 'volume_ml, for example'}."
            )
        targets, readers = pairing.targets_of(rows), sorted({row.reader for row in rows})
        done.scores = {
            side: [pairing.score_against(done.runs[c][side], targets[c], readers) for c in listed]
            for side in done.sides
        }
        done.between_readers = [pairing.between_readers(targets[case]) for case in listed]
        if unlisted := [name for name in names if name not in listed]:
            done.cautions.append(f"Not in the reference, so not run: {cautions.named(unlisted)}.")
        if ignored := reference.ignored(known):
            done.cautions.append(f"These columns were not used: {', '.join(map(repr, ignored))}.")
        done.cautions += cautions.of_reference(rows, known, done.scores)
        done.method += pairing.METHOD

    def worst_pictures(self) -> Iterator[Picture]:
        """By the scores of the last model, which is the one on trial."""
        cases = {case.name: case for case in self.done.cases}
        scores = dict(zip(cases, list(self.done.scores.values())[-1], strict=True))
        structures = {s.kind.name: s for s in self.reader.vocabulary.scored if s.kind}
        for name, fault in self.watch("Drawing")(worst_of(scores)):
            case, one = cases[name], structures.get(fault.kind)
            truth = case.masks()[one.name] if one and case.structures else None
            runs, kind = self.done.runs[name], one.kind if one else None
            yield fault_picture(name, fault, case.image(), truth, runs, kind)

    def _read(self, names: Sequence[str], labelled: bool) -> list[SiteCase]:
        every = self.reader.read(names if labelled else (), watch=self.watch("Checking"))
        self.done.cases = cases = [case for case in every if case.name in names]
        return cases

    def _run(self, cases: Sequence[SiteCase]) -> Known:
        done = self.done
        if not done.runs:
            own = {f: name for side in done.sides.values() for name, f in side.site_models.items()}
            done.cautions += cautions.of_training(cases, own)
            done.runs = {case.name: self._run_case(case) for case in self.watch("Running")(cases)}
        return Known.of(run.result for some in done.runs.values() for run in some.values())

    def _run_case(self, case: SiteCase) -> dict[str, Run]:
        run = functools.partial(Run.make, self.reader.folder / case.name)
        return {
            side: run(declared, self.done.request.options, self.scratch / side / case.name)
            for side, declared in self.done.sides.items()
        }


def _chosen(reader: Reader, split: str | None) -> tuple[str, list[str]]:
    split = split or ("test" if reader.splits else "all")
    if split == "all":
        return split, reader.names
    if not (reader.splits and reader.splits[split]):
        raise UsageError(
            f"No {SPLITS} in {reader.folder} lists {split} cases. List some, or use --split all."
        )
    return split, sorted(reader.splits[split])


def _sides(declared: Declaration, request: Request) -> dict[str, Declaration]:
    if request.against and not request.models:
        raise UsageError("--against needs --model, which names the model on trial.")
    first = {"baseline" if request.against else "shipped": with_models(declared, request.against)}
    return first | ({"candidate": with_models(declared, request.models)} if request.models else {})


def _as_found(pipeline: str, runs: Runs) -> Vocabulary:
    """Label values mean nothing if they changed from one case's result to another's."""
    every = [run for some in runs.values() for run in some.values()]
    every.sort(key=lambda run: -len(run.result["labels"]))
    kinds = [kind for run in every for kind in run.kinds]
    if not kinds:
        raise Refusal(f"{pipeline} outlined nothing in any case, and declares no `kinds` to score.")
    found, values = Vocabulary.of(pipeline, kinds), label_values(kinds).items()
    is_fixed = all(run.result["labels"].items() <= values for run in every)
    return found if is_fixed else Vocabulary(found.structures, {})


def _plots(scores: figures.Scores) -> Iterator[Picture]:
    for subject in figures.subjects_of(scores):
        pairs = {
            side: [pair for score in some for pair in score.pairs.get(subject, ())]
            for side, some in scores.items()
        }
        if any(pair.found is not None for some in pairs.values() for pair in some):
            yield agreement_plot(subject, pairs)
