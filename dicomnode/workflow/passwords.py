"""Passwords, hashed with Argon2id."""

import functools
import secrets
import threading
import unicodedata

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from dicomnode.errors import UsageError

SHORTEST, LONGEST = 12, 256
_hasher = PasswordHasher()
_turn = threading.Lock()  # each hash takes 64 MB


def hash_password(password: str) -> str:
    """What is stored of a new password."""
    if not SHORTEST <= len(password) <= LONGEST or len(set(password)) < 5:
        raise UsageError(
            f"Choose a password of {SHORTEST} to {LONGEST} characters, five or more of them "
            "different. A few words will do."
        )
    with _turn:
        return _hasher.hash(unicodedata.normalize("NFKC", password))


def is_password(password: str, password_hash: str | None) -> bool:
    """It takes as long without a hash, so that its speed tells nobody which names exist."""
    stored = password_hash or _decoy()
    with _turn:
        try:
            return _hasher.verify(stored, unicodedata.normalize("NFKC", password))
        except VerificationError:
            return False


@functools.cache
def _decoy() -> str:
    return hash_password(secrets.token_urlsafe())
