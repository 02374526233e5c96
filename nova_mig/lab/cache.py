"""What takes long to make, kept from one lab to the next in the caller's cache folder."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from nova_mig.errors import Unavailable


def place(name: str, *depends_on: object) -> Path:
    """The entry's folder. It has another name as soon as something that it depends on changes."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    digest = hashlib.sha256(repr(depends_on).encode()).hexdigest()[:12]
    return Path(home, "nova-mig-lab", f"{name}-{digest}")


def fill(folder: Path, make: Callable[[], None]) -> bool:
    """Calls make to fill the folder, unless an earlier lab has finished that. True if it did."""
    finished = folder / ".finished"
    if finished.exists():
        return False
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise Unavailable(
            f"{folder.parent}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if finished.exists():
            return False
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        make()
        finished.touch()
    return True


def release_of(python: str | Path, project: str) -> list[str]:
    """The names of a project's metadata in that interpreter's environment, with its version."""
    found = Path(python).parents[1].glob(f"lib*/python3*/*-packages/{project}-*-info")
    return sorted(path.name for path in found) or [str(python)]
