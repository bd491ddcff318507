"""Sessions, API tokens and one-time links: random secrets, of which the ledger has only a hash."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any, Literal, get_args

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from dicomnode.errors import Missing, UsageError
from dicomnode.logs import timestamp
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import AuditRow, SecretRow

Role = Literal["viewer", "reviewer", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""
Kind = Literal["session", "token", "link"]
DAY_SECONDS = 86_400
_LONGEST_SESSION_SECONDS, _RENEW_AFTER_SECONDS = 12 * 3600, 60


@dataclass(frozen=True)
class Caller:
    """Who is asking. `actor` is what the audit trail calls them."""

    name: str
    role: str
    actor: str

    def may(self, role: Role) -> bool:
        """Whether they have at least this role."""
        return role in ROLES[: _rank(self.role) + 1]


def _rank(role: str) -> int:
    return list[str](ROLES).index(role)


def _hashed(secret: str) -> str:
    """A fast hash will do for 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue(session: Session, kind: Kind, name: str | None, seconds: float, **more: str) -> str:
    """A new secret for a user, which is never seen again."""
    secret, now = secrets.token_urlsafe(32), time.time()
    session.execute(delete(SecretRow).where(SecretRow.expires_at < now))
    session.add(
        SecretRow(hash=_hashed(secret), kind=kind, user_name=name, expires_at=now + seconds, **more)
    )
    return secret


def valid(session: Session, kind: Kind, secret: str) -> SecretRow | None:
    """A secret's row, while it lasts."""
    query = select(SecretRow).filter_by(hash=_hashed(secret), kind=kind)
    return session.scalars(query.where(SecretRow.expires_at > time.time())).first()


def caller_of(ledger: Ledger, kind: Kind, secret: str, renew_seconds: float = 0) -> Caller | None:
    """Whose session or token this is. A session then lasts for `renew_seconds` more."""
    with ledger.reading() as session:
        row = valid(session, kind, secret)
    if not (row and row.user):
        return None
    ends_at = min(time.time() + renew_seconds, row.created_at + _LONGEST_SESSION_SECONDS)
    if ends_at > row.expires_at + _RENEW_AFTER_SECONDS:
        ledger.write_once(update(SecretRow).filter_by(id=row.id).values(expires_at=ends_at))
    name, role = row.user.name, min(row.user.role, row.role or row.user.role, key=_rank)
    return Caller(name, role, f"{name} (token {row.id})" if kind == "token" else name)


def sign_out(ledger: Ledger, secret: str, caller: Caller) -> None:
    """End one session."""
    with ledger.transaction() as session:
        session.execute(delete(SecretRow).filter_by(hash=_hashed(secret), kind="session"))
        session.add(AuditRow(event="signed out", actor=caller.actor))


def make_token(ledger: Ledger, caller: Caller, title: str, role: Role, days: int) -> str:
    """A token that acts as its owner, in this role at most."""
    if not caller.may(role):
        raise UsageError(f"A {caller.role}'s token can't have the role {role}.")
    with ledger.transaction() as session:
        session.add(AuditRow(event="token made", actor=caller.actor, detail=f"{title}, {role}"))
        return issue(session, "token", caller.name, days * DAY_SECONDS, title=title, role=role)


def list_tokens(ledger: Ledger, caller: Caller) -> list[dict[str, Any]]:
    """One's own; for an operator, everybody's."""
    query = select(SecretRow).filter_by(kind="token").where(SecretRow.expires_at > time.time())
    with ledger.reading() as session:
        return [
            {
                "id": row.id,
                "owner": row.user_name,
                "title": row.title,
                "role": row.role,
                "expires": timestamp(row.expires_at),
            }
            for row in session.scalars(query)
            if _may_manage(caller, row)
        ]


def revoke_token(ledger: Ledger, caller: Caller, token_id: int) -> None:
    """It stops working at once."""
    with ledger.transaction() as session:
        row = session.get(SecretRow, token_id)
        if not (row and row.kind == "token" and _may_manage(caller, row)):
            raise Missing(f"You have no token {token_id}.")
        session.delete(row)
        session.add(AuditRow(event="token revoked", actor=caller.actor, detail=row.title))


def _may_manage(caller: Caller, token: SecretRow) -> bool:
    return caller.may("operator") or token.user_name == caller.name
