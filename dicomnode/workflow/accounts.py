"""The console's users. Each sets their own password, through a one-time link."""

import re
from typing import Any

from sqlalchemy import delete, exists, insert, select
from sqlalchemy.orm import Session

from dicomnode.errors import Missing, UsageError
from dicomnode.workflow.credentials import DAY_SECONDS, Role, issue, valid
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.passwords import hash_password, is_password
from dicomnode.workflow.states import NODE
from dicomnode.workflow.tables import AuditRow, SecretRow, UserRow

WELCOME = "/welcome/"
_OPERATORS = UserRow.role == "operator", UserRow.password_hash.is_not(None)
_USED_UP = "This link has been used, or has expired. `dicomnode user NAME` prints a new one."


def own_form(name: str) -> str:
    """A user's name as it is stored."""
    return name.strip().lower()


def first_link(ledger: Ledger) -> str | None:
    """While there is no operator: the path of a link that makes one. Earlier such links end."""
    with ledger.transaction() as session:
        session.execute(delete(SecretRow).filter_by(user_name=None))
        if session.scalar(select(exists().where(*_OPERATORS))):
            return None
        return WELCOME + issue(session, "link", None, DAY_SECONDS)


def invite(ledger: Ledger, name: str, role: Role | None, actor: str) -> str:
    """The path of a link that sets a user's password. With a role, the user may be new."""
    with ledger.transaction() as session:
        user = session.get(UserRow, own_form(name))
        if user is None and role is None:
            raise Missing(f"There is no user {name!r}. To add one, give a --role.")
        user = user or _add(session, name)
        user.role = role or user.role
        session.execute(delete(SecretRow).filter_by(user_name=user.name, kind="link"))
        session.add(AuditRow(event="invited", actor=actor, detail=f"{user.name}, {user.role}"))
        return WELCOME + issue(session, "link", user.name, DAY_SECONDS)


def invitee(ledger: Ledger, link: str) -> str | None:
    """Whom a link is for; None if they choose their name."""
    with ledger.reading() as session:
        return _link(session, link).user_name


def accept(ledger: Ledger, link: str, name: str, password: str) -> str:
    """Use a link, which ends all that the old password gave. Gives the user's name."""
    invitee(ledger, link)
    password_hash = hash_password(password)
    with ledger.transaction() as session:
        user = _link(session, link).user or _add(session, name, "operator")
        user.password_hash = password_hash
        is_ended = SecretRow.user_name == user.name
        session.execute(delete(SecretRow).where(is_ended | SecretRow.user_name.is_(None)))
        session.add(AuditRow(event="password set", actor=user.name))
        return user.name


def sign_in(ledger: Ledger, name: str, password: str, address: str, seconds: float) -> str | None:
    """A new session's secret, if the password is right."""
    if not (user := _proven(ledger, name, password, address)):
        return None
    with ledger.transaction() as session:
        now = session.get(UserRow, user.name)
        if not (now and now.password_hash == user.password_hash):
            return None
        session.add(AuditRow(event="signed in", actor=user.name, detail=address))
        return issue(session, "session", user.name, seconds)


def change_password(ledger: Ledger, name: str, old: str, new: str, address: str) -> bool:
    """End every session of the user. False if the old password is wrong."""
    if not _proven(ledger, name, old, address):
        return False
    password_hash = hash_password(new)
    with ledger.transaction() as session:
        _user(session, name).password_hash = password_hash
        others = SecretRow.user_name == name, SecretRow.kind != "token"
        session.execute(delete(SecretRow).where(*others))
        session.add(AuditRow(event="password changed", actor=name))
    return True


def list_users(ledger: Ledger) -> list[dict[str, Any]]:
    """In order of name."""
    with ledger.reading() as session:
        return [
            {"name": user.name, "role": user.role, "has_password": bool(user.password_hash)}
            for user in session.scalars(select(UserRow).order_by(UserRow.name))
        ]


def set_role(ledger: Ledger, name: str, role: Role | None, actor: str) -> None:
    """It applies from the user's next request. Without a role, the user is removed."""
    with ledger.transaction() as session:
        user = _user(session, name)
        if role:
            user.role = role
        else:
            session.delete(user)
        if not session.scalar(select(exists().where(*_OPERATORS))):
            raise UsageError(f"{name} is the only operator. Add another first.")
        event, detail = ("role set", f"{name}, {role}") if role else ("user removed", name)
        session.add(AuditRow(event=event, actor=actor, detail=detail))


def _proven(ledger: Ledger, name: str, password: str, address: str) -> UserRow | None:
    with ledger.reading() as session:
        user = session.get(UserRow, own_form(name))
    if is_password(password, user.password_hash if user else None):
        return user
    actor = user.name if user else "an unknown name"  # it may be a password in the wrong field
    ledger.write_once(insert(AuditRow).values(event="sign-in failed", actor=actor, detail=address))
    return None


def _user(session: Session, name: str) -> UserRow:
    if user := session.get(UserRow, name):
        return user
    raise Missing(f"There is no user {name!r}.")


def _link(session: Session, link: str) -> SecretRow:
    if row := valid(session, "link", link):
        return row
    raise Missing(_USED_UP)


def _add(session: Session, name: str, role: Role = "viewer") -> UserRow:
    name = own_form(name)
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise UsageError("Write a name of up to 64 letters (a to z), digits and . _ @ -")
    if name == NODE or session.get(UserRow, name) is not None:
        raise UsageError(f"The name {name} is taken. Choose another.")
    session.add(user := UserRow(name=name, role=role))
    return user
