"""Work that a person asks for: another pipeline on a stored series, an upload, a past study."""

import secrets
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.config import Config, Route
from dicomnode.errors import Missing, Refusal, UsageError
from dicomnode.imaging.files import find
from dicomnode.imaging.instances import Instance, is_uid
from dicomnode.network.archive import Answers
from dicomnode.network.calling import Unreachable
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.network.searching import Search, find_studies
from dicomnode.worker.discovery import Declaration
from dicomnode.workflow.actions import plan_again
from dicomnode.workflow.disk import flush, has_room
from dicomnode.workflow.labels import label_for
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import study_folder
from dicomnode.workflow.states import ROUTED_AGAIN
from dicomnode.workflow.tables import APART, AuditRow, JobRow, LabelRow, StudyRow

UPLOADS = "uploads"
"""The folder in which uploads are unpacked."""
_NO_ROOM = "The disk is nearly full. Make room, and upload the files again."


def label_in(session: Session, study_id: int) -> LabelRow:
    """A study by the number under which it is listed."""
    if label := session.get(LabelRow, study_id):
        return label
    raise Missing(f"There is no study {study_id}.")


def request_for(
    config: Config,
    known: dict[str, Declaration],
    pipeline: str,
    options: Mapping[str, Any] = {},
    send_to: Sequence[str] = (),
) -> Route:
    """A checked route for one study. It has the models of the pipeline's first configured one."""
    for name in send_to:
        if fix := config.why_not_callable(name):
            raise UsageError(f"{fix}.")
    lowered = {name.strip().lower(): value for name, value in options.items()}
    route = Route(pipeline=pipeline, options=lowered, send_to=tuple(send_to), refusal_picture=False)
    models = next((one.models for one in config.routes if one.pipeline == route.pipeline), ())
    route = route.model_copy(update={"models": models})
    Router([route], None, known)
    return route


def run_on(ledger: Ledger, study_id: int, series_uid: str, route: Route, actor: str) -> None:
    """Add one job on a stored series. In a live study, its result is held for review."""
    with ledger.transaction() as session:
        study = _stored(session, study_id)
        jobs = session.scalars(select(JobRow).filter_by(study_uid=study.uid)).all()
        if not study.planned or any(job.is_draft for job in jobs):
            raise Refusal("The study waits for images, or they conflict. Ask once that is over.")
        if not any(series["series_uid"] == series_uid for series in study.verdicts):
            raise Missing("The study has no such series.")
        if study.origin and route.send_to:
            raise UsageError("The results of an uploaded or fetched study are sent to no peer.")
        for job in jobs:
            is_same = job.pipeline == route.pipeline and series_uid in job.series_uids
            if is_same and job.state != "superseded" and not route.options:
                raise UsageError(f"Job {job.id} is {route.pipeline} on this series already.")
        own = {"match": {"SeriesInstanceUID": series_uid}, "review": not study.origin}
        request = {**route.model_dump(mode="json"), **own}
        aside = {key: request[key] for key in ("send_to", "models")}
        if any(one | aside == request for one in study.requests):
            raise UsageError(f"{route.pipeline} has been asked for with these options already.")
        study.requests = [*study.requests, request]
        _wake(session, study, "run asked", actor, f"{route.pipeline} on {series_uid}")
        plan_again(study, only_adds=True)


def route_again(ledger: Ledger, study_id: int, actor: str) -> None:
    """Apply today's routes to a stored study, as sending it again would."""
    with ledger.transaction() as session:
        study = _stored(session, study_id)
        if study.origin:
            raise UsageError("An uploaded or fetched study is kept off the routes.")
        _wake(session, study, ROUTED_AGAIN, actor)


def upload(
    ledger: Ledger, files: Iterable[tuple[str, BinaryIO]], route: Route | None, actor: str
) -> dict[str, Any]:
    """Keep the studies in some DICOM files or zips apart. Gives their numbers, and what was not."""
    with tempfile.TemporaryDirectory(dir=ledger.data_dir / UPLOADS) as scratch:
        names = _save(files, Path(scratch, "files"))
        found = find([Path(scratch, "files")], Path(scratch))
        skipped = [f"{_as_given(name, names)} {why}" for name, why in found.skipped]
        skipped += [f"{_as_given(name, names)} is NIfTI; use `run`" for _, name in found.nifti]
        studies = _studies(found.images, names)
        if not studies:
            raise Refusal(f"No DICOM image was found: {'; '.join(skipped[:3]) or 'choose files'}.")
        if not has_room(ledger.data_dir):
            raise Refusal(_NO_ROOM)
        ids = [keep_apart(ledger, images, "uploaded", route, actor) for images in studies]
    return {"studies": ids, "skipped": skipped}


def search_peer(config: Config, name: str, search: Search) -> Answers:
    """The studies at a peer, with their patients' names."""
    if fix := config.why_not_callable(name):
        raise UsageError(f"{fix}.")
    entity = Entity(config.node.ae_title, config.tls)
    try:
        with closing(archive_of(entity, config.peers[name])) as archive:
            return find_studies(archive, search, ("PatientName", "StudyDescription"))
    except Unreachable as error:
        raise Refusal(f"{name} {error}.") from None


def order_study(
    config: Config, ledger: Ledger, name: str, study_uid: str, route: Route | None, actor: str
) -> int:
    """Have the node retrieve a study, and keep it apart. Gives its number."""
    if not (rows := search_peer(config, name, Search({"StudyInstanceUID": study_uid})).rows):
        raise Missing(f"{name} has no such study.")
    study = _apart(study_uid, f"fetched from {name}", route)
    study.awaited = {"peer": name, "row": dict(rows[0])}
    return _enter(ledger, study, lambda key: rows[0].get(key, ""), "fetched", actor)


def _stored(session: Session, study_id: int) -> StudyRow:
    study = session.get_one(StudyRow, label_in(session, study_id).study_uid)
    if study.touched_at is None:
        raise UsageError("Retention has deleted this study's images. Send or fetch it again.")
    return study


def _wake(session: Session, study: StudyRow, event: str, actor: str, detail: str = "") -> None:
    plan_again(study)
    study.touched_at = time.time()
    session.add(AuditRow(event=event, actor=actor, study_uid=study.uid, detail=detail or None))


def _save(files: Iterable[tuple[str, BinaryIO]], folder: Path) -> dict[str, str]:
    """Files are numbered, so that no name becomes a path. Gives the names by these numbers."""
    names = {}
    folder.mkdir()
    for number, (name, source) in enumerate(files):
        is_zip = source.read(4) == b"PK\3\4"
        source.seek(0)
        names[own := f"{number:06}{'.zip' * is_zip}"] = name
        with (folder / own).open("wb") as target:
            shutil.copyfileobj(source, target)
    return names


def _as_given(name: str, names: Mapping[str, str]) -> str:
    own, slash, rest = name.partition("/")
    return f"{names.get(own, own)}{slash}{rest}"[:200]


def _studies(images: Sequence[Instance], names: Mapping[str, str]) -> list[list[Instance]]:
    studies: dict[str, list[Instance]] = defaultdict(list)
    seen = set()
    for image in images:
        name = _as_given(image.name, names)
        if image.damage:
            raise Refusal(f"{name} {image.damage}. Export it again.")
        if not (is_uid(image.study_uid) and is_uid(image.series_uid)):
            raise Refusal(f"{name} has a malformed study or series UID.")
        if image.uid in seen:
            raise Refusal(f"{name} has the UID of another file, but other content. Choose one.")
        seen.add(image.uid)
        studies[image.study_uid].append(image)
    return list(studies.values())


def keep_apart(
    ledger: Ledger, images: Sequence[Instance], origin: str, route: Route | None, actor: str
) -> int:
    """Move one study's files into the spool, where no live route sees them. Gives its number."""
    study = _apart(images[0].study_uid, origin, route)
    (folder := ledger.data_dir / study_folder(study.uid)).mkdir()
    for number, image in enumerate(images):
        flush(image.path.replace(folder / f"{number:06}.dcm"))
    flush(folder)
    flush(folder.parent)
    event = "uploaded" if origin == "uploaded" else "fetched"
    return _enter(ledger, study, images[0].tags.text, event, actor)


def _apart(study_uid: str, origin: str, route: Route | None) -> StudyRow:
    return StudyRow(
        uid=f"{study_uid}{APART}{secrets.token_hex(4)}",
        origin=origin,
        requests=[route.model_dump(mode="json")] if route else [],
        last_heard_at=0,  # it is whole, so planning need not wait for more
    )


def _enter(
    ledger: Ledger, study: StudyRow, text_of: Callable[[str], str], event: str, actor: str
) -> int:
    with ledger.transaction() as session:
        _wake(session, study, event, actor, study.origin or "")
        session.add(study)
        return label_for(session, study.uid, text_of).id
