"""From what a person asks for to studies, with a sentence for each wish that is not met."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date

from dicomnode.imaging.instances import PATIENT_KEYS
from dicomnode.network.archive import Archive
from dicomnode.network.calling import Unreachable
from dicomnode.network.identifiers import Row
from dicomnode.network.searching import EVERY_DAY, Search, find_studies
from dicomnode.workflow.fetch.study_list import Wish


@dataclass
class Found:
    """Each study once, by its UID."""

    studies: dict[str, Row] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def look_up(
    name: str, archive: Archive, wishes: Iterable[Wish], days: tuple[date, date] | None
) -> Found:
    """`days` narrows every wish. Raises `Unreachable`."""
    found = Found()
    for wish in wishes:
        if wish.search is None:
            found.problems.append(f"{wish.label} has no accession number, patient ID or study UID.")
            continue
        search = _within(wish.search, days)
        try:
            answers = find_studies(archive, search) if search else None
        except Unreachable as error:
            raise Unreachable(f"{error}, at {wish.label}") from None
        rows = answers.rows if answers else []
        if answers and answers.cut:
            found.problems.append(
                f"{wish.label}: some studies may be missing, as {name} {answers.cut}. "
                "Ask for them by accession number, or raise its limit."
            )
        elif not rows:
            found.problems.append(f"{wish.label} matches no study at {name}.")
        # An ID or a number is only unique for its issuer.
        clashing = [
            key for key in PATIENT_KEYS if len({row.get(key) or None for row in rows} - {None}) > 1
        ]
        if clashing and wish.search.exact.keys() - {"IssuerOfPatientID"}:
            found.problems.append(
                f"{wish.label} fits several patients, who differ in {' and '.join(clashing)}, so "
                "none is fetched. Add an issuer, or name the study in another way too."
            )
        else:
            found.studies |= {row["StudyInstanceUID"]: row for row in rows}
    return found


def _within(search: Search, days: tuple[date, date] | None) -> Search | None:
    if days is None:
        return search
    first, last = search.days or EVERY_DAY
    first, last = max(first, days[0]), min(last, days[1])
    return replace(search, days=(first, last)) if first <= last else None
