"""The units and samples that the package carries, and how they get into place."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from nova_mig.errors import Refused, Unavailable
from nova_mig.systems.formats import files

UNITS = "etc/systemd/system"
_ETC = Path(__file__).parents[1] / "etc"
_PROGRAMS, _SHARE = "usr/local/sbin", "usr/local/share"
_SEAL = "# From nova-mig install, which replaces this file unless it is edited: {}\n"
_ANY_ENGINE = "$(command -v podman || echo docker)"
# The digests of released files, which a copy made by hand from a clone has in place of a seal.
_COPIED = {
    "84a4cfd2fd243c93",  # container/nova-mig
    "3f9b4e8a63569d61",  # container/nova-mig-agent.service
    "9c2f760cca7e4ca8",  # container/nova-mig-boot.service
    "8d4476fd5dbd2b02",  # systemd/nova-mig-agent.service
    "6a9452117b82be9b",  # systemd/nova-mig-balance.service
    "abf0a87c7e448b06",  # systemd/nova-mig-balance.timer
    "3feb715e002efbc0",  # systemd/nova-mig-boot.service
    "ad01f5cfaa45b542",  # systemd/nova-mig-quota.service
    "f603681c69411981",  # systemd/nova-mig-quota.timer
}


@dataclass(frozen=True)
class File:
    path: str  # Below the root.
    text: str = ""
    link: str | None = None
    mode: int = 0o644
    editable: bool = False  # An operator may have changed it, and would miss that change.


@dataclass(frozen=True)
class Change:
    path: Path
    file: File | None  # None removes it.
    saves: bool

    @property
    def action(self) -> str:
        return ("save and " if self.saves else "") + ("write" if self.file else "remove")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _sealed(text: str) -> str:
    return text + _SEAL.format(_digest(text))


def _editable(path: str, source: Path, changes: Mapping[str, str], mode: int = 0o644) -> File:
    text = source.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    return File(path, _sealed(text), mode=mode, editable=True)


def for_programs_in(folder: str) -> list[File]:
    units = sorted(_ETC.glob("systemd/*"))
    return [
        *(_editable(f"{UNITS}/{unit.name}", unit, {"/opt/nova-mig/bin": folder}) for unit in units),
        File(f"{_PROGRAMS}/nova-mig", link=f"{folder}/nova-mig", editable=True),
        File(f"{_PROGRAMS}/nova-mig-agent", link=f"{folder}/nova-mig-agent", editable=True),
    ]


def for_a_container(image: str, engine: str | None = None) -> list[File]:
    """Without an engine, the wrapper looks for one."""
    units, wrapper = sorted(_ETC.glob("container/*.service")), _ETC / "container/nova-mig"
    changes = {":-nova-mig}": f":-{image}}}", _ANY_ENGINE: engine or _ANY_ENGINE}
    return [
        *(_editable(f"{UNITS}/{unit.name}", unit, {}) for unit in units),
        _editable(f"{_PROGRAMS}/nova-mig", wrapper, changes, 0o755),
        File(f"{_PROGRAMS}/nova-mig-agent", link="nova-mig", editable=True),
    ]


def samples(bash_completion: str) -> list[File]:
    """No nova-mig.conf is among them, since a new one would change how a running host behaves."""
    confs = sorted(_ETC.glob("nova-mig/*.sample"))
    shared = [*_ETC.glob("prometheus/*"), *_ETC.glob("grafana/*")]
    check = (_ETC / "hardware-check").read_text()
    return [
        *(File(f"etc/nova-mig/{path.name}", path.read_text()) for path in confs),
        *(File(f"{_SHARE}/nova-mig/{path.name}", path.read_text()) for path in shared),
        File(f"{_SHARE}/nova-mig/hardware-check", check, mode=0o755),
        File(f"{_SHARE}/bash-completion/completions/nova-mig", bash_completion),
    ]


def _is_edited(path: Path) -> bool:
    """A copy that was made by hand from a clone has no seal. A masked unit is a link."""
    if path.is_symlink():
        return path.readlink().name not in ("nova-mig", "nova-mig-agent")
    if not path.exists():
        return False
    text = path.read_text(errors="replace")
    body = re.sub(r"[^\n]*\n\Z", "", text)
    originals = (original.read_text() for original in _ETC.glob(f"*/{path.name}"))
    return text != _sealed(body) and text not in originals and _digest(text) not in _COPIED


def _is_in_place(path: Path, file: File) -> bool:
    if file.link or path.is_symlink():
        return path.is_symlink() and os.readlink(path) == file.link
    return path.is_file() and path.read_bytes() == file.text.encode()


def _allowed(changes: list[Change], force: bool) -> list[Change]:
    if (edited := [str(change.path) for change in changes if change.saves]) and not force:
        raise Refused(
            f"{', '.join(edited)}: edited or masked, so nothing was changed. Move your edits to a "
            "drop-in with systemctl edit, and then add --force."
        )
    return changes


def installation(root: Path, wanted: Iterable[File], *, force: bool) -> list[Change]:
    due = (file for file in wanted if not _is_in_place(root / file.path, file))
    changes = [Change(root / f.path, f, f.editable and _is_edited(root / f.path)) for f in due]
    return _allowed(changes, force)


def removal(root: Path, known: Iterable[File], *, force: bool) -> list[Change]:
    if enabled := sorted({link.name for link in (root / UNITS).glob("*.wants/nova-mig-*")}):
        raise Refused(f"units are enabled. First run: systemctl disable --now {' '.join(enabled)}")
    there = {root / file.path: file for file in known if os.path.lexists(root / file.path)}
    changes = [Change(path, None, f.editable and _is_edited(path)) for path, f in there.items()]
    return _allowed(changes, force)


def make(change: Change) -> None:
    path, file = change.path, change.file
    try:
        if change.saves and not path.is_symlink():
            shutil.copy(path, f"{path}.saved")
        if file is None:
            path.unlink()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.link:
            path.unlink(missing_ok=True)
            path.symlink_to(file.link)
        else:
            files.replace(path, file.text.encode(), file.mode)
    except OSError as error:
        raise Unavailable(
            f"{path}: {error.strerror}. Run this as root, on a writable disk."
        ) from None
