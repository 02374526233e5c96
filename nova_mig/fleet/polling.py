"""Looking again for as long as something is about to change."""

import threading
from collections.abc import Iterator

from nova_mig.systems.linux.timer import Timer

_POLL_SECONDS = 2


def turns(timer: Timer, seconds: float, stop: threading.Event) -> Iterator[bool]:
    """Each comes after a pause. They end after so many seconds from the first, or at a signal."""
    limit = timer.monotonic() + seconds
    while timer.monotonic() < limit and not timer.wait(stop, _POLL_SECONDS):
        yield True
