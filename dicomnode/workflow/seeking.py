"""Ends a study's wait for a prior: one that was arriving, or one that a peer may have."""

import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from dicomnode.config import Config, Route
from dicomnode.errors import Refusal
from dicomnode.imaging.series import stacks_of
from dicomnode.logs import log_fault
from dicomnode.network.calling import Unreachable
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.worker.planning import Plan
from dicomnode.worker.priors import Offer, has_prior, with_prior
from dicomnode.workflow.actions import plan_again
from dicomnode.workflow.asking import keep_apart
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.collecting import RETRIEVING
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.pairing import ARRIVAL, SEARCH, Pairing
from dicomnode.workflow.prior_search import offers_in, retrieve_priors
from dicomnode.workflow.retrieval import Retriever
from dicomnode.workflow.routing import Router
from dicomnode.workflow.shelf import Shelf, is_arriving, studies_beside
from dicomnode.workflow.spool import Spool, contents_of
from dicomnode.workflow.states import NODE
from dicomnode.workflow.tables import AS_PRIOR, StudyRow

log = logging.getLogger(__name__)
_WAITING = {
    wait: select(StudyRow).filter_by(prior_wait=wait, planned=True) for wait in (ARRIVAL, SEARCH)
}


class Seeker:
    """Each wait has its own sweep, so that a slow peer holds up no prior that is here."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        spool: Spool,
        router: Router,
        entity: Entity,
        claims: Claims,
    ) -> None:
        self._node, self._ledger, self._spool, self._router = config.node, ledger, spool, router
        self._peers = {name: peer for name, peer in config.destinations.items() if peer.priors}
        self._entity, self._claims = entity, claims

    def sweep_arrivals(self) -> None:
        """Plan each study again whose patient's images have stopped arriving."""
        with self._ledger.reading() as session:
            studies = session.scalars(_WAITING[ARRIVAL]).all()
            waiting = {study.uid: studies_beside(session, study) for study in studies}
        for uid, others in waiting.items():
            transfers = self._spool.transfers()
            if not any(is_arriving(other, self._node, transfers, time.time()) for other in others):
                with self._ledger.transaction() as session:
                    study = session.get_one(StudyRow, uid)
                    plan_again(study, study.only_adds)

    def sweep_searches(self) -> bool:
        """Ask the peers for one study's priors. True if a study was waiting."""
        with self._ledger.reading() as session:
            study = session.scalars(_WAITING[SEARCH].order_by(StudyRow.last_image_at)).first()
        if study is None:
            return False
        troubles, began_at = dict[str, str](), time.time()
        try:
            self._search(study, troubles)
        except Refusal:  # planning shows the damage to its files
            pass
        except Exception as error:  # one study must not keep the others waiting
            log_fault("Seeking a prior", error)
            troubles[""] = f"The search at the peers raised {type(error).__name__}."
        if self._entity.is_closed:
            return False
        with self._ledger.transaction() as session:
            study = session.get_one(StudyRow, study.uid)
            study.sought = {"at": began_at, "trouble": " ".join(troubles.values())}
            plan_again(study, study.only_adds)
        return True

    def _search(self, study: StudyRow, troubles: dict[str, str]) -> None:
        contents = contents_of(self._ledger, study.uid)
        stacks = stacks_of(contents.images)
        stored = Shelf(self._ledger).beside(study, contents, stacks)
        pairing = Pairing(study, contents, [], stored, ())
        plans = self._router.requested(study, stacks)
        unpaired = [plan for plan in plans if pairing.paired(plan)[1] == SEARCH]
        retrieved: list[Offer] = []
        # The X-rays of one study would all ask the same.
        for plan in {plan.route.pipeline: plan for plan in unpaired}.values():
            for name in self._peers:
                offers = [*retrieved, *pairing.offers(plan, stored)]
                if name in troubles or has_prior(with_prior(plan, offers)):
                    continue
                try:
                    retrieved += self._ask(name, plan, offers)
                except Unreachable as error:
                    log.warning(
                        "A prior can't be sought: %s %s.", name, error, extra={"peer": name}
                    )
                    troubles[name] = f"{name} {error}."

    def _ask(self, name: str, plan: Plan, known: Sequence[Offer]) -> list[Offer]:
        """What comes is kept apart, with one job of its own, whose findings serve later jobs."""
        analysis = plan.route.model_dump(include={"pipeline", "options", "models"})
        own = Route(**analysis, refusal_picture=False)
        found = []
        with (
            closing(archive_of(self._entity, self._peers[name])) as archive,
            tempfile.TemporaryDirectory(dir=self._ledger.data_dir / RETRIEVING) as folder,
        ):
            retriever = Retriever(archive, self._claims)
            for images in retrieve_priors(retriever, plan, known, Path(folder)):
                found += offers_in(images)
                keep_apart(self._ledger, images, AS_PRIOR, own, NODE)
        return found
