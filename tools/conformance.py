"""Writes the tables of the conformance statement from the code.

python -m tools.conformance [--check]
"""

import difflib
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.uid import UID
from pynetdicom import AllStoragePresentationContexts

from dicomnode.config import NodeSettings, Peer
from dicomnode.imaging.codecs import LOSSY, SYNTAXES
from dicomnode.network import commitment, entity, query_provider, searching
from dicomnode.network.admission import is_storable
from dicomnode.network.archive import MOST_ANSWERS
from dicomnode.network.dimse_archive import FIND, GET, MOVE
from dicomnode.network.identifiers import QUERY_SYNTAXES
from dicomnode.network.services import permission_for
from dicomnode.network.storage import LARGEST_MESSAGE, VERIFICATION
from dicomnode.network.tls import CIPHERS
from dicomnode.network.transcoding import UNCOMPRESSED
from dicomnode.workflow import catalogue, matching
from dicomnode.workflow.checks import NOTE_CLASS, RESULT_CLASSES
from dicomnode.workflow.listing import LONGEST_VALUE
from tools.private_codes import private_codes

STATEMENT = Path(__file__).parent.parent / "docs" / "conformance.md"
_PLACE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headings: str, rows: Iterable[Sequence[object]]) -> str:
    columns = headings.split(", ")
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _named(uid: str) -> tuple[str, str]:
    return UID(uid).name, uid


def _services() -> str:
    rows = [(*_named(VERIFICATION), "Yes", "Yes", "")]
    rows.append(("Storage", "[Each class](#storage-classes)", "Yes", "Yes", "`store`"))
    for uid in map(UID, (*query_provider.MODELS, commitment.COMMITMENT)):
        is_user = uid in (FIND, MOVE, GET, commitment.COMMITMENT)
        rows.append((*_named(uid), "Yes" if is_user else "No", "Yes", f"`{permission_for(uid)}`"))
    return _table("SOP class, UID, SCU, SCP, A caller's `allow` needs", rows)


def _syntaxes() -> str:
    rows = [
        (
            *_named(uid),
            "Yes" if uid in LOSSY else "No",
            "Any file" if uid in UNCOMPRESSED.values() else "Files that have it",
            "Yes" if uid in QUERY_SYNTAXES else "No",
            "Yes" if uid in commitment.COMMITMENT_SYNTAXES else "No",
        )
        for uid in SYNTAXES
    ]
    return _table("Transfer syntax, UID, May be lossy, Sent for, Queries, Commitment", rows)


def _served_keys() -> str:
    rows = []
    for level, keywords in catalogue.MATCHED.items():
        for keyword in keywords:
            kind = matching.KINDS.get(dictionary_VR(keyword), "wildcard")
            unknown = ", or stored empty" * (keyword in catalogue.UNKNOWN_MATCHES)
            rows.append((level, keyword, Tag(keyword), kind + unknown))
        counts = [key for key, (at, _) in catalogue.COUNTS.items() if at == level]
        rows += [(level, keyword, Tag(keyword), "only returned") for keyword in counts]
    return _table("Level, Key, Tag, Matching", rows)


def _asked_keys() -> str:
    levels = {
        "STUDY": searching.STUDY_ROW, "SERIES": searching.SERIES_ROW, "IMAGE": searching.IMAGE_ROW,
    }  # fmt: skip
    return _table("Level, Keys", ((level, ", ".join(keys)) for level, keys in levels.items()))


def _parameters() -> str:
    node, peer = NodeSettings(), Peer(ae_title="PEER", host="peer")
    timeouts = {
        "connect_seconds": "Time to connect, negotiate or release",
        "timeout_seconds": "Time for an answer, and longest silence",
        "retrieve_seconds": "Time for a retrieve",
        "commit_seconds": "Time for a commitment report",
    }
    rows = [
        ("Implementation Class UID", entity.IMPLEMENTATION_UID, ""),
        ("Implementation Version Name", entity.IMPLEMENTATION_NAME, ""),
        ("AE title", node.ae_title, "`node.ae_title`"),
        ("Port", node.port, "`node.port`"),
        ("Incoming associations at once", node.max_associations, "`node.max_associations`"),
        *((what, f"{getattr(peer, k):g} s", f"`peers.NAME.{k}`") for k, what in timeouts.items()),
        ("Largest PDU offered", f"{entity.LARGEST_PDU} bytes", ""),
        ("Largest message, but for C-STORE", f"{LARGEST_MESSAGE} bytes", ""),
        ("Longest matching key", f"{LONGEST_VALUE} characters", ""),
        ("UIDs in a matching key", matching.MOST_UIDS, ""),
        ("Objects of a served C-MOVE or C-GET", query_provider.MOST_OBJECTS, ""),
        ("Objects of a served commitment request", commitment.MOST_REFERENCES, ""),
        ("Matches taken from one query of a peer", MOST_ANSWERS, ""),
        ("Cipher suites of TLS 1.2", f"`{CIPHERS}`", ""),
    ]  # fmt: skip
    return _table("Parameter, Value or default, Key", rows)


def tables() -> dict[str, str]:
    """By the name of their place in the statement."""
    stored = (context.abstract_syntax for context in AllStoragePresentationContexts)
    created = [(*_named(uid), f"`{kind}`") for uid, kind in RESULT_CLASSES.items()]
    return {
        "services": _services(),
        "syntaxes": _syntaxes(),
        "served_keys": _served_keys(),
        "asked_keys": _asked_keys(),
        "parameters": _parameters(),
        "created": _table("SOP class, UID, In `objects`", [*created, (*_named(NOTE_CLASS), "")]),
        "codes": _table(
            "Code value, Meaning", ((f"`{c.value}`", c.meaning) for c in private_codes())
        ),
        "classes": _table("SOP class, UID", (_named(u) for u in stored if u and is_storable(u))),
    }


def main() -> None:
    """With --check, show what would change and fail if anything would."""
    old, new_tables = STATEMENT.read_text(encoding="utf-8"), tables()
    new = _PLACE.sub(lambda place: f"{place[1]}\n{new_tables.pop(place[2])}\n{place[3]}", old)
    if new_tables:
        sys.exit(f"{STATEMENT} has no place for: {', '.join(new_tables)}")
    if "--check" not in sys.argv:
        STATEMENT.write_text(new, encoding="utf-8")
    elif new != old:
        changes = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=0)
        sys.exit("\n".join([*changes, "The statement is out of date. Run `make conformance`."]))


if __name__ == "__main__":
    main()
