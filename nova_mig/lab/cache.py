"""What takes long to make, kept from one lab to the next in the caller's cache folder."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from nova_mig.errors import Unavailable


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nova-mig-lab")


def is_writable() -> bool:
    with contextlib.suppress(OSError):
        _home().mkdir(parents=True, exist_ok=True)
    return os.access(_home(), os.W_OK)


def place(name: str, *depends_on: object) -> Path:
    """The entry's folder. It has another name as soon as something that it depends on changes."""
    return _home() / f"{name}-{hashlib.sha256(repr(depends_on).encode()).hexdigest()[:12]}"


def is_filled(folder: Path) -> bool:
    return (folder / ".finished").exists()


def fill(folder: Path, make: Callable[[], object]) -> bool:
    """Calls make to fill the folder, unless an earlier lab has finished that. True if it did."""
    if is_filled(folder):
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
        if is_filled(folder):
            return False
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        make()
        (folder / ".finished").touch()
    return True


def release_of(python: str | Path, project: str) -> list[str]:
    """The names of a project's metadata in that interpreter's environment, with its version."""
    found = Path(python).parents[1].glob(f"lib*/python3*/*-packages/{project}-*-info")
    return sorted(path.name for path in found) or [str(python)]
