"""Which earlier series of a patient serves a job as its prior. It is decided from headers alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from dicomnode.imaging.instances import PATIENT_KEYS
from dicomnode.imaging.selection import has_modality
from dicomnode.imaging.stacks import Stack
from dicomnode.worker.drafting import sources_of
from dicomnode.worker.job import Prior
from dicomnode.worker.picking import Pick, pick_for
from dicomnode.worker.planning import Plan

_DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")


@dataclass(frozen=True)
class When:
    """A study's date and time of day, as far as they are stated."""

    day: date | None
    clock: str

    @classmethod
    def of(cls, text_of: Callable[[str], str]) -> "When":
        """From header values, or from a peer's record."""
        days = (_day(text_of(keyword)) for keyword in _DATES)
        return cls(next(filter(None, days), None), text_of("StudyTime").replace(":", ""))

    @property
    def order(self) -> tuple[date, str]:
        """What has no date counts as oldest."""
        return self.day or date.min, self.clock


@dataclass(frozen=True)
class Offer:
    """The stacks of one study and patient, which may hold a prior."""

    stacks: Sequence[Stack]
    came_first: bool | None = None
    """Whether it reached the node before the image that needs it, if that is known."""


def untimely(scan: When, later: When, days: int, came_first: bool | None = None) -> str | None:
    """Why a scan is no prior for a later one, as the end of a sentence about it."""
    if scan.day and later.day and scan.day != later.day:
        age = (later.day - scan.day).days
        if age > days:
            return f"is {age} days older than this study, and the limit is {days}"
        return "is later than this study" if age < 0 else None
    if came_first:  # the clocks of two machines may differ
        return None
    if scan.day and later.day and scan.clock and later.clock:
        return "is later than this study" if scan.clock > later.clock else None
    return None if came_first is None else "arrived after this image, and is not dated earlier"


def has_prior(plan: Plan) -> bool:
    """Whether `with_prior` has found one."""
    return bool(plan.job and plan.job.prior_sources)


def with_prior(plan: Plan, offers: Sequence[Offer], by_hand: bool = False) -> Plan:
    """The plan with the newest prior that suits, or refused. Of equals, the first offer counts.

    What a person gave `by_hand` is taken with a warning, if only its date speaks against it.
    """
    assert plan.job
    assert plan.lacks
    (name, wanted), trigger, reasons = plan.lacks, plan.taken[0], list[str]()
    candidates = list(_candidates(plan, offers, by_hand))
    if by_hand:
        candidates.sort(key=lambda one: one.untimely is not None)
    for one in candidates:
        if not (one.objection or (one.untimely and not by_hand)):
            return _taking(plan, one, reasons, by_hand)
        reasons.append(one.objection or f"{one.title} {one.untimely}.")
    what = " or ".join(wanted.modalities)
    refusal = (
        f"No suitable {what} of this patient from the {wanted.prior_days} days before this study "
        f"was found. Send one with the same patient ID and birth date, then this {_noun(trigger)} "
        "again."
    )
    if not trigger.get("PatientID") and not by_hand:
        refusal = (
            f"This {_noun(trigger)} has no patient ID, so no earlier {what} can be matched to it. "
            "Enter the patient at the modality, and send it again."
        )
    prior = Prior(name=name, note=" ".join(reasons[:3]))
    changes = {"prior": prior, "refusal": None if wanted.optional else refusal}
    return replace(plan, job=plan.job.model_copy(update=changes), lacks=None)


@dataclass(frozen=True)
class _Candidate:
    """The best series of one study."""

    stack: Stack
    pick: Pick
    when: When
    other_patient: Sequence[str]
    untimely: str | None

    @property
    def title(self) -> str:
        return self.stack.title + (f" of {self.when.day}" if self.when.day else "")

    @property
    def objection(self) -> str | None:
        if self.other_patient:  # nothing of another patient's scan is quoted
            keys = " and ".join(self.other_patient)
            return f"A {self.stack.get('Modality')} was left out, as it differs in {keys}."
        return self.pick.refusal


def _candidates(plan: Plan, offers: Sequence[Offer], by_hand: bool) -> Iterator[_Candidate]:
    """Newest first."""
    assert plan.lacks
    (name, wanted), ours = plan.lacks, plan.taken[0].frames[0].tags.text
    if not (ours("PatientID") or by_hand):
        return
    own = {stack.series_uid for stack in plan.taken}
    for offer in sorted(offers, key=lambda one: _when(one.stacks[0]).order, reverse=True):
        stacks = [s for s in offer.stacks if has_modality(wanted, s) and s.series_uid not in own]
        pick = pick_for(name, wanted, stacks, {}, required=True)
        if pick.stack:
            theirs, when = pick.stack.frames[0].tags.text, _when(pick.stack)
            others = [key for key in PATIENT_KEYS if theirs(key) != ours(key)]
            why = untimely(when, When.of(ours), wanted.prior_days, offer.came_first)
            yield _Candidate(pick.stack, pick, when, others, why)


def _taking(plan: Plan, one: _Candidate, passed_over: Sequence[str], by_hand: bool) -> Plan:
    assert plan.job
    assert plan.lacks
    name, trigger = plan.lacks[0], plan.taken[0]
    why = "the best of those given" if by_hand else "this patient's newest that suits"
    note = " ".join([f"The prior is {one.title}, {why}.", *passed_over[:2]])
    changes = {
        "inputs": {**plan.job.inputs, name: sources_of(one.stack)},
        "prior": Prior(name=name, note=note, date=one.when.day),
        "warnings": (*plan.job.warnings, *one.pick.warnings, *_doubts(one, trigger)),
    }
    verdicts = {trigger: f"{plan.verdicts[trigger]} {note}", one.stack: f"Taken as {name!r}."}
    return replace(
        plan,
        job=plan.job.model_copy(update=changes),
        verdicts={**plan.verdicts, **verdicts},
        taken=(*plan.taken, one.stack),
        lacks=None,
    )


def _doubts(one: _Candidate, trigger: Stack) -> Iterator[str]:
    what = f"The {one.stack.get('Modality')}"
    if one.untimely:
        yield f"{what} {one.untimely}. The anatomy may have changed."
    elif not (one.when.day and _when(trigger).day):
        yield f"{what}'s age is unknown, as a study has no date. The anatomy may have changed."
    if not trigger.get("PatientID"):
        yield "The images have no patient ID. Check that they are all of one patient."
    elif len({stack.frames[0].instance.patient_name for stack in (one.stack, trigger)}) > 1:
        yield f"{what} has this patient's ID under another name. Check that it is the patient's."


def _noun(trigger: Stack) -> str:
    return "X-ray" if trigger.is_projection else "series"


def _when(stack: Stack) -> When:
    return When.of(stack.frames[0].tags.text)


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None
