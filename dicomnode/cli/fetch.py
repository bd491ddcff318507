"""`dicomnode fetch`"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.cli.terminal import (
    DEFAULT_CONFIG,
    REFUSED,
    AsJson,
    ConfigFile,
    make_folder,
    print_json,
    say,
    watched,
)
from dicomnode.errors import Refusal, UsageError

if TYPE_CHECKING:
    from dicomnode.config import Config
    from dicomnode.workflow.fetch.fetching import Fetch
    from dicomnode.workflow.fetch.study_list import Wish
    from dicomnode.workflow.fetch.wishes import Found
    from dicomnode.workflow.routing import Router

Several = list[str] | None


def fetch(
    accession: Annotated[Several, typer.Option(help="An accession number.")] = None,
    patient: Annotated[Several, typer.Option(help="A patient ID.")] = None,
    issuer: Annotated[Several, typer.Option(help="The issuer of that ID.")] = None,
    study: Annotated[Several, typer.Option(help="A Study Instance UID.")] = None,
    since: Annotated[str | None, typer.Option(help="The first study date, as YYYY-MM-DD.")] = None,
    until: Annotated[str | None, typer.Option(help="The last study date.")] = None,
    csv: Annotated[
        Path | None,
        typer.Option("--list", help="A CSV file of accession numbers, patient IDs or study UIDs."),
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="The peer to ask, if there are several.")
    ] = None,
    pipeline: Annotated[
        str | None, typer.Option(help="By default, those of the routes that match.")
    ] = None,
    option: Annotated[Several, typer.Option(help="An option of --pipeline, as name=value.")] = None,
    model: Annotated[
        Several, typer.Option(help="A model folder for --pipeline, as DIR or NAME=DIR.")
    ] = None,
    out: Annotated[
        Path, typer.Option(help="A folder for the results. With the same one, a fetch carries on.")
    ] = Path("fetched"),
    send_to: Annotated[Several, typer.Option(help="A peer that is to get the results too.")] = None,
    rate: Annotated[float, typer.Option(help="At most so many studies a minute.")] = 20,
    keep_images: Annotated[
        bool, typer.Option("--keep-images", help="Get every series of images, and keep them.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the studies.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Analyse past studies from a PACS into a folder. No live route sees them."""
    import psutil

    from dicomnode.config import load_config
    from dicomnode.network.calling import Unreachable
    from dicomnode.network.entity import Entity
    from dicomnode.network.remotes import archive_of
    from dicomnode.workflow.disk import make_private
    from dicomnode.workflow.fetch.fetching import Fetch, Terms
    from dicomnode.workflow.fetch.wishes import look_up
    from dicomnode.workflow.ledger import explained

    settings = load_config(config)
    name = _source(settings, source)
    receivers = list(dict.fromkeys(_peer(settings, "--send-to", one) for one in send_to or ()))
    if not rate >= 0.001:
        raise UsageError("--rate: Give at least 0.001 studies a minute.")
    days = _days(since, until)
    keys = {
        "AccessionNumber": accession, "PatientID": patient, "IssuerOfPatientID": issuer,
        "StudyInstanceUID": study,
    }  # fmt: skip
    wishes = _wishes({key: some for key, some in keys.items() if some}, csv, days)
    router = None if dry_run else _router(settings, config, pipeline, option, model, receivers)
    if router and not (router.pipelines or keep_images):
        raise UsageError(f"{config} has no routes. Name a --pipeline, or use --keep-images.")
    archive = archive_of(Entity(settings.node.ae_title, settings.tls), settings.peers[name])
    try:
        with closing(archive):
            found = look_up(name, archive, watched(wishes, "Searching"), days)
    except Unreachable as error:
        raise Refusal(f"Nothing was fetched: {name} {error}. See `dicomnode check`.") from None
    report = _count(found)
    if not as_json:
        _announce(report, name, dry_run)
    if router and found.studies:
        os.umask(0o077)
        make_folder(out)
        make_private(settings.node.data_dir, config)
        user = psutil.Process().username()
        terms = Terms(name, out.resolve(), receivers, rate, keep_images, user, _tell)
        with explained(out), Fetch(settings, terms, archive, router) as run:
            _work(run, found, report, not as_json)
        if not as_json:
            say(f"The results, and their list studies.csv, are in {out}")
    if as_json:
        print_json(report)
    statuses = {one["status"] for each in report["studies"] for one in each.get("outcomes", ())}
    raise typer.Exit(1 if "failed" in statuses else REFUSED if report["problems"] else 0)


def _peer(config: Config, option: str, typed: str) -> str:
    name = typed.strip().lower()
    if fix := config.why_not_callable(name):
        raise UsageError(f"{option}: {fix}.")
    return name


def _source(config: Config, typed: str | None) -> str:
    if typed is not None:
        return _peer(config, "--from", typed)
    if len(config.destinations) != 1:
        names = ", ".join(config.destinations) or "none has a port or a url"
        raise UsageError(f"Name the peer to ask with --from ({names}).")
    return next(iter(config.destinations))


def _days(since: str | None, until: str | None) -> tuple[date, date] | None:
    from dicomnode.network.searching import EVERY_DAY
    from dicomnode.workflow.fetch.study_list import day_of

    if since is None and until is None:
        return None
    try:
        ends = zip((since, until), EVERY_DAY, strict=True)
        first, last = (end if typed is None else day_of(typed) for typed, end in ends)
    except Refusal as refusal:
        raise UsageError(str(refusal)) from None
    if first > last:
        raise UsageError("--since is after --until.")
    return first, last


def _wishes(
    keys: Mapping[str, list[str]], csv: Path | None, days: tuple[date, date] | None
) -> list[Wish]:
    """Options of different kinds must all hold, and of a repeated one any may."""
    from dicomnode.network.searching import Search
    from dicomnode.workflow.fetch.study_list import Wish, checked, read_list

    if csv and keys:
        raise UsageError("With --list, put accession numbers, IDs and UIDs in the file.")
    if csv:
        return read_list(csv, _tell)
    if not (days or keys.keys() - {"IssuerOfPatientID"}):
        raise UsageError("Say what to fetch: --accession, --patient, --study, --since or --list.")
    try:
        choices = [[checked(key, one.strip()) for one in some] for key, some in keys.items()]
    except Refusal as refusal:
        raise UsageError(str(refusal)) from None
    return [
        Wish(
            ", ".join(values) or "The range of dates", Search(dict(zip(keys, values, strict=True)))
        )
        for values in itertools.product(*choices)
    ]


def _router(
    config: Config,
    file: Path,
    pipeline: str | None,
    options: Several,
    models: Several,
    receivers: list[str],
) -> Router:
    from dicomnode.config import Route
    from dicomnode.worker.discovery import options_in
    from dicomnode.workflow.fetch.fetching import research_routes
    from dicomnode.workflow.routing import Router

    if pipeline is not None:
        analysis = {"options": options_in(options or []), "models": models or ()}
        route = Route.model_validate({"pipeline": pipeline, **analysis, "refusal_picture": False})
        router = Router([route], None)
    elif options or models:
        raise UsageError(f"{'--option' if options else '--model'} needs --pipeline.")
    else:
        router = Router(research_routes(config, receivers), file)
    router.prove_site_models()
    return router


def _count(found: Found) -> dict[str, Any]:
    from dicomnode.network.searching import count_in

    studies = [
        {
            "study_uid": uid,
            "accession": row.get("AccessionNumber") or None,
            "patient_id": row.get("PatientID") or None,
            "date": row.get("StudyDate") or None,
            "instances": count_in(row, "NumberOfStudyRelatedInstances"),
        }
        for uid, row in found.studies.items()
    ]
    return {"studies": studies, "problems": list(found.problems)}


def _title(study: Mapping[str, Any]) -> str:
    return " ".join(filter(None, [study["date"], study["accession"] or study["study_uid"]]))


def _announce(report: Mapping[str, Any], name: str, in_full: bool) -> None:
    studies = report["studies"]
    for study in studies if in_full else ():
        say(
            f"{_title(study)}: patient {study['patient_id']}, {study['instances'] or '?'} instances"
        )
    for problem in report["problems"]:
        say(problem)
    counts = [study["instances"] for study in studies]
    size = f", with {sum(counts)} instances" if counts and all(counts) else ""
    say(f"Found {len(studies)} {'study' if len(studies) == 1 else 'studies'} at {name}{size}.")


def _work(run: Fetch, found: Found, report: dict[str, Any], aloud: bool) -> None:
    for number, study in enumerate(report["studies"], start=1):
        record, amiss = run.study(found.studies[study["study_uid"]])
        study["outcomes"] = [
            {**one.model_dump(), "sent_to": record.sent.get(one.folder, [])}
            for one in record.outcomes
        ]
        lines = [
            " ".join(filter(None, [o.pipeline, f"{o.status}.", o.reason])) for o in record.outcomes
        ]
        lines += amiss
        if amiss or not record.done:
            report["problems"].append(f"{_title(study)}: {' '.join(lines)}")
        if aloud:
            say(f"{number}/{len(found.studies)} {_title(study)}: {' '.join(lines)}")


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
