"""The routes in force, and a draft of them tried on stored studies. Nothing is changed or run."""

import tomllib
from pathlib import Path
from typing import Any

from sqlalchemy import select

from dicomnode.config import Config, parse_config
from dicomnode.config.values import by_lower_case_key
from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.series import stacks_of
from dicomnode.logs import timestamp
from dicomnode.worker.discovery import Declaration
from dicomnode.workflow.browsing import Wanted, describe_label
from dicomnode.workflow.facts import CONFIGURATION, fact
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import contents_of
from dicomnode.workflow.tables import LabelRow, StudyRow

MOST_STUDIES = 10
_DRAFT = Path("The draft")


def routes_in_force(config: Config, ledger: Ledger) -> dict[str, Any]:
    """With the time since when, and why the file's are not, if that is so."""
    with ledger.reading() as session:
        known = fact(session, CONFIGURATION)
    routes = [route.model_dump(mode="json") for route in config.routes]
    return {"items": routes, "since": timestamp(known["since"]), "problem": known["problem"]}


def try_routes(
    ledger: Ledger, draft: str, wanted: Wanted, known: dict[str, Declaration]
) -> list[dict[str, Any]]:
    """For the newest stored studies that are wanted, what `dicomnode route` would say."""
    stored = select(LabelRow).join(StudyRow, StudyRow.uid == LabelRow.study_uid)
    stored = stored.where(StudyRow.touched_at.is_not(None), *wanted.of_labels())
    with ledger.reading() as session:
        in_force = by_lower_case_key(tomllib.loads(fact(session, CONFIGURATION)["text"]))
        labels = session.scalars(stored.order_by(LabelRow.id.desc()).limit(MOST_STUDIES)).all()
    base = {key: in_force[key] for key in ("peers", "tls") if key in in_force}
    if not (routes := parse_config(draft, _DRAFT, base).routes):
        raise UsageError("The draft has no route. Start each with [[routes]].")
    # Models change no verdict, and a draft must not make the console read a path.
    routes = tuple(route.model_copy(update={"models": ()}) for route in routes)
    router, studies = Router(routes, _DRAFT, known), []
    for label in labels:
        try:
            stacks = stacks_of(contents_of(ledger, label.study_uid).images)
        except Refusal:  # its own page shows the damage
            stacks = []
        series = router.verdicts(stacks, router.plans(stacks))
        studies.append({**describe_label(label), "series": series})
    return studies
