"""Safety rule 3: mdev changes make way for arriving servers and for nova-compute's start."""

import logging
import threading
from collections.abc import Callable
from typing import Protocol

from nova_mig.systems.linux.timer import Timer

LOG = logging.getLogger(__name__)
Awaited = Callable[[], str | None]  # What is still in the way, in words that follow "for".
_POLL_SECONDS = 0.5


class Deferred(Exception):
    """The step is left to a later run."""


class Wait(Protocol):
    def let_pass(self, awaited: Awaited) -> None:
        """Returns when nothing is awaited or the time is up. Or else it raises Deferred."""


def _announce(seconds: float, what: str) -> None:
    LOG.info("Waiting up to %.0f s for %s.", seconds, what)


class BlockingWait:
    """The command's way: it stays until that has passed."""

    def __init__(self, seconds: float, timer: Timer, stop: threading.Event) -> None:
        self._left, self._timer, self._stop = seconds, timer, stop

    def let_pass(self, awaited: Awaited) -> None:
        if self._left <= 0 or not (what := awaited()):
            return
        _announce(self._left, what)
        give_up = self._timer.monotonic() + self._left
        while self._timer.monotonic() < give_up and awaited():
            if self._timer.wait(self._stop, min(_POLL_SECONDS, give_up - self._timer.monotonic())):
                break
        self._left = give_up - self._timer.monotonic()


class DeferredWait:
    """The agent's way: it comes back later, and meanwhile goes on fencing."""

    def __init__(self, seconds: float, timer: Timer) -> None:
        self.seconds, self._timer = seconds, timer
        self._since: float | None = None

    def let_pass(self, awaited: Awaited) -> None:
        waited = 0 if self._since is None else self._timer.monotonic() - self._since
        if waited < self.seconds and (what := awaited()):
            if self._since is None:
                self._since = self._timer.monotonic()
                _announce(self.seconds, what)
            raise Deferred

    def reset(self) -> None:
        """Nothing waits any longer, so the next change gets the whole time again."""
        self._since = None
