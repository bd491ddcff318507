"""What the node notes of itself and its peers."""

from typing import Any

from sqlalchemy.orm import Session

from dicomnode.workflow.tables import FactRow

CONFIGURATION = "configuration"
"""The `text` in force, `since` when, and the `problem` with the file if that differs."""
PIPELINES = "pipelines"
"""Why some are `broken`, and by pipeline the `versions` of it and its models that have run here."""


def fact(session: Session, key: str) -> dict[str, Any]:
    """Empty if nothing has been noted."""
    row = session.get(FactRow, key)
    return row.value if row else {}


def note(session: Session, key: str, **values: Any) -> None:
    """Set some of a fact's values."""
    session.merge(FactRow(key=key, value={**fact(session, key), **values}))
