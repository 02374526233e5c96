"""How long things have lasted, and when to try again."""

import random
from collections.abc import Collection
from typing import Generic, TypeVar

from nova_mig.systems.linux.timer import SYSTEM_TIMER, Timer

T = TypeVar("T")
_FIRST_SECONDS = 1
_JITTER = 0.2


def jittered(seconds: float) -> float:
    """So that a fleet which started together does not ask together."""
    return seconds * random.uniform(1 - _JITTER, 1 + _JITTER)


class Stopwatches(Generic[T]):
    def __init__(self, timer: Timer = SYSTEM_TIMER) -> None:
        self._timer = timer
        self._since: dict[T, float] = {}

    def overdue(self, present: Collection[T], seconds: float) -> set[T]:
        """Those that have been present at each call for this long."""
        now = self._timer.monotonic()
        self._since = {key: self._since.get(key, now) for key in present}
        return {key for key, since in self._since.items() if now - since >= seconds}

    def next_due(self, seconds: float) -> float:
        now = self._timer.monotonic()
        left = (since + seconds - now for since in self._since.values())
        return min((time_left for time_left in left if time_left > 0), default=float("inf"))


class Backoff:
    def __init__(self, timer: Timer = SYSTEM_TIMER) -> None:
        self._timer = timer
        self._seconds = 0.0
        self._until = 0.0

    def fail(self, most: float) -> None:
        self._seconds = min(most, self._seconds * 2 or _FIRST_SECONDS)
        self._until = self._timer.monotonic() + jittered(self._seconds)

    @property
    def left(self) -> float:
        return max(0.0, self._until - self._timer.monotonic())
