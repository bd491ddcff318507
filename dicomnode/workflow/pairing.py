"""Gives a study's jobs their priors from the spool, and keeps them in step with those."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import exists, or_, select, update
from sqlalchemy.orm import Session

from dicomnode.imaging.selection import has_modality
from dicomnode.worker.planning import Plan
from dicomnode.worker.priors import Offer, has_prior, with_prior
from dicomnode.workflow.holds import Contents
from dicomnode.workflow.shelf import Stored, patient_ids_of
from dicomnode.workflow.tables import JobRow, LabelRow, StudyRow

ARRIVAL, SEARCH = "arrival", "search"
"""What a prior may wait for."""


@dataclass(frozen=True)
class Pairing:
    """One study, and all that decides which priors it gets."""

    study: StudyRow
    contents: Contents
    jobs: Sequence[JobRow]
    """Its jobs that have had a prior and have not been superseded, the latest first."""
    stored: Sequence[Stored]
    arriving: Collection[str]
    """Those of `stored` that more slices may yet reach."""

    def paired(self, plan: Plan) -> tuple[Plan, str | None]:
        """The plan with its prior or refused, and what it waits for first, if anything."""
        if not plan.lacks:
            return plan, None
        former = next((job for job in self.jobs if {*job.lineage} & {*plan.lineage}), None)
        stands = former is not None and _stands(former)
        own = [one for one in self.stored if former and one.study.uid == former.prior_uid]
        # A result that stands keeps to its prior's study, whatever else has come since.
        chosen, among = self._chosen(plan, own), own
        if not (stands and has_prior(chosen)):
            chosen, among = self._chosen(plan, self.stored), list(self.stored)
        is_orphan = former and not own and self._is_unchanged(plan, former)
        if is_orphan and (stands or not has_prior(chosen)):
            return replace(plan, job=None, lacks=None), None  # retention has deleted its prior
        wait = self._wait(plan, among, has_prior(chosen))
        return replace(chosen, gathering=wait is not None), wait

    def offers(self, plan: Plan, among: Sequence[Stored]) -> list[Offer]:
        """What some studies offer to a plan."""
        return [offer for one in among for offer in one.offers(self._came_at(plan) or None)]

    def _chosen(self, plan: Plan, among: Sequence[Stored]) -> Plan:
        chosen = with_prior(plan, self.offers(plan, among))
        assert chosen.job
        assert chosen.job.prior
        prior, uids = chosen.job.prior, [source.uid for source in chosen.job.prior_sources]
        if uids:
            holder = next(one for one in among if chosen.taken[-1] in one.stacks)
            prior.study, prior.content = holder.study.uid, holder.contents.fingerprint(uids)
        elif self.study.sought:
            prior.note = f"{prior.note} {self.study.sought['trouble']}".strip()
        return chosen

    def _wait(self, plan: Plan, among: Sequence[Stored], is_found: bool) -> str | None:
        assert plan.lacks
        coming = [s for one in among if one.study.uid in self.arriving for s in one.stacks]
        if any(has_modality(plan.lacks[1], stack) for stack in coming):
            return ARRIVAL
        was_sought = self.study.sought and self.study.sought["at"] > self._came_at(plan)
        return None if is_found or was_sought or not plan.taken[0].get("PatientID") else SEARCH

    def _came_at(self, plan: Plan) -> float:
        return self.contents.last_came(plan.taken[0].frames[0].instance.uid)

    def _is_unchanged(self, plan: Plan, job: JobRow) -> bool:
        """Whether a job was on the very images that a plan takes from this study."""
        assert plan.job
        content = self.contents.essence if job.purged else self.contents.fingerprint
        hold = self.contents.hold([plan.taken[0].series_uid], self.study.accepted, {})
        return not hold and job.content == content(plan.job.image_uids)


def _stands(job: JobRow) -> bool:
    return job.outcome != "refused" and job.state not in ("withdrawn", "rejected")


def jobs_with_priors(session: Session, study_uid: str) -> list[JobRow]:
    """For `Pairing.jobs`."""
    jobs = select(JobRow).filter_by(study_uid=study_uid).order_by(JobRow.id.desc())
    found = session.scalars(jobs.where(JobRow.prior_uid != "", JobRow.state != "superseded"))
    return [job for job in found if not job.is_draft]


def hold_on_to_priors(session: Session, plans: Sequence[Plan]) -> bool:
    """Put off the deletion of their studies. False if one has gone since it was chosen."""
    uids = {plan.job.prior.study for plan in plans if plan.job and plan.job.prior} - {""}
    studies = [session.get_one(StudyRow, uid) for uid in uids]
    if any(study.touched_at is None for study in studies):
        return False
    for study in studies:
        study.touched_at = time.time()
    return True


def replan_dependants(session: Session, study: StudyRow) -> None:
    """A study's new images may change a job that takes its prior from it, or that found none."""
    same_patient = select(LabelRow.study_uid).where(LabelRow.patient_id.in_(patient_ids_of(study)))
    depends = exists().where(
        JobRow.study_uid == StudyRow.uid,
        JobRow.state != "superseded",
        JobRow.prior_uid.is_not(None),
        or_(JobRow.prior_uid.in_([study.uid, ""]), JobRow.outcome == "refused"),
    )
    # One that was woken later has seen these images, and two must not wake each other for ever.
    is_behind = StudyRow.last_image_at < study.last_image_at, StudyRow.touched_at.is_not(None)
    dependants = update(StudyRow).where(StudyRow.uid.in_(same_patient), depends, *is_behind)
    session.execute(dependants.values(planned=False, asked_at=None))
