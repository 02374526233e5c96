"""Our files under /run: locks, and what nova-compute was started with."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from nova_mig.errors import Unavailable

FOLDER = Path("/run/nova-mig")


def path(name: str) -> Path:
    FOLDER.mkdir(mode=0o700, exist_ok=True)
    return FOLDER / name


@contextlib.contextmanager
def lock(name: str, seconds: float, held_by: str) -> Iterator[None]:
    """The kernel frees it when the holder is gone, so a child stuck in a driver keeps it."""
    deadline = time.monotonic() + seconds
    try:
        descriptor = os.open(path(f"{name}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Unavailable(f"{FOLDER}: {error.strerror}. Make it writable for root.") from None
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise Unavailable(held_by) from None
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def host_lock(seconds: float) -> contextlib.AbstractContextManager[None]:
    """Safety rule 9: whoever changes the host holds this."""
    held = "another nova-mig is changing this host. Try again when it has finished."
    return lock("host", seconds, held)
