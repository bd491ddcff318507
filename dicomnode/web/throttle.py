"""Limits how fast passwords can be guessed."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from starlette.exceptions import HTTPException

from dicomnode.workflow.accounts import own_form

T = TypeVar("T")
_FOR_A_NAME, _FROM_AN_ADDRESS = parse("5 per 5 minutes"), parse("30 per 5 minutes")


class Throttle:
    """Counts wrong passwords, by name and by address."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._turn = threading.Lock()  # or guesses sent at once would all pass before one counts

    def attempt(self, name: str, address: str, check: Callable[[], T]) -> T:
        """Call `check`, which gives something false for a wrong password."""
        limits = (_FOR_A_NAME, own_form(name)), (_FROM_AN_ADDRESS, address)
        with self._turn:
            for limit, key in limits:
                if not self._limiter.test(limit, key):
                    ends_at = self._limiter.get_window_stats(limit, key).reset_time
                    seconds = max(math.ceil(ends_at - time.time()), 1)
                    why = f"Too many wrong passwords. Try again in {seconds} seconds."
                    raise HTTPException(429, why, {"Retry-After": str(seconds)})
            if not (answer := check()):
                for limit, key in limits:
                    self._limiter.hit(limit, key)
            return answer
