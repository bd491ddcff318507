"""Finds a patient's earlier studies at a peer, and retrieves them until one holds a prior."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dicomnode.imaging.files import why_skipped
from dicomnode.imaging.instances import Instance
from dicomnode.imaging.series import stacks_of
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import Search, find_studies, list_series, series_rows, sizes_of
from dicomnode.rules import Rule
from dicomnode.sdk import Input
from dicomnode.worker.planning import Plan, by_study
from dicomnode.worker.priors import Offer, When, has_prior, untimely, with_prior
from dicomnode.workflow.retrieval import Retriever, differences


def retrieve_priors(
    retriever: Retriever, plan: Plan, known: Sequence[Offer], folder: Path
) -> Iterator[list[Instance]]:
    """The images of one study after another, newest first. Raises `Unreachable`.

    A series of the `known` ones has been judged, and is not retrieved again.
    """
    assert plan.lacks
    held: dict[str, set[str]] = defaultdict(set)
    for stack in (stack for offer in known for stack in offer.stacks):
        held[stack.series_uid].update(frame.instance.uid for frame in stack.frames)
    for study in _earlier_studies(retriever.archive, plan):
        if images := _retrieve(retriever, study, plan.lacks[1], held, folder):
            suits = has_prior(with_prior(plan, offers_in(images)))
            yield images
            if suits:
                return


def offers_in(images: Sequence[Instance]) -> list[Offer]:
    """For images that have no order of arrival."""
    return [Offer(stacks) for stacks in by_study(stacks_of(images))]


def _earlier_studies(archive: Archive, plan: Plan) -> list[Row]:
    assert plan.lacks
    wanted, ours = plan.lacks[1], plan.taken[0].frames[0].tags.text

    def when(study: Row) -> When:
        return When.of(lambda key: study.get(key, ""))

    def may_serve(study: Row) -> bool:
        modalities = study.get("ModalitiesInStudy", "").upper().split("\\")
        return (
            not {"", *wanted.modalities}.isdisjoint(modalities)
            and not differences(study, ours)
            and not untimely(when(study), When.of(ours), wanted.prior_days)
        )

    if not ours("PatientID"):
        return []
    studies = find_studies(archive, Search({"PatientID": ours("PatientID")})).rows
    return sorted(filter(may_serve, studies), key=lambda study: when(study).order, reverse=True)


def _retrieve(
    retriever: Retriever, study: Row, wanted: Input, held: Mapping[str, set[str]], folder: Path
) -> list[Instance]:
    archive, uid = retriever.archive, study["StudyInstanceUID"]

    def rows() -> list[Row]:
        return [row for row in series_rows(archive, study) if _may_suit(wanted, row)]

    sizes = sizes_of(archive, uid, before := rows())
    listed = [list_series(archive, uid, row) for row in before]
    new = [one for one in listed if one.uid not in held or one.lacks(held[one.uid])]
    images = retriever.study(study, new, folder / uid)
    if images and sizes_of(archive, uid, rows()) != sizes:  # a series without its end looks whole
        raise Unreachable("is still receiving the patient's earlier study")
    return [image for image in images if not why_skipped(image)]


def _may_suit(wanted: Input, series: Row) -> bool:
    """A peer lists few values of a series, so only a refusal that needs no other can apply."""
    rules = [Rule.parse(match) for matches in wanted.refuse.values() for match in matches]
    known = [rule for rule in rules if all(series.get(key) for key, _, _ in rule.conditions)]
    has_modality = series.get("Modality", "").upper() in ("", *wanted.modalities)
    return has_modality and not any(rule.holds(series.get) for rule in known)
