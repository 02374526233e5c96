"""The time, and waiting for it to pass."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator


class Timer:
    def now(self) -> float:
        """By the wall clock, which someone can set."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, stop: threading.Event, seconds: float) -> bool:
        """True if stop has cut it short."""
        return stop.wait(min(seconds, threading.TIMEOUT_MAX))

    @contextlib.contextmanager
    def alarm(self, seconds: float, ring: Callable[[], None]) -> Iterator[None]:
        """Calls ring if the block lasts that long."""
        thread = threading.Timer(seconds, ring)
        thread.daemon = True
        thread.start()
        try:
            yield
        finally:
            thread.cancel()


SYSTEM_TIMER = Timer()
