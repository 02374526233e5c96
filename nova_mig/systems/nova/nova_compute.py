"""The nova-compute that is installed or running here: its arguments, start and release."""

import configparser
import contextlib
import glob
import itertools
import os
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from nova_mig.errors import Unavailable
from nova_mig.systems.linux.root import Root
from nova_mig.systems.storage import clock

_NAME = "nova-compute"
_UNITS = ("nova-compute.service", "openstack-nova-compute.service", "devstack@n-cpu.service")
_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
_INTERPRETER = re.compile(r"(platform-)?python[\d.]*|(ba|da)?sh")
_TITLE = re.compile(r"nova-compute: master process \[(.*)\]")  # Set by oslo.service's cotyledon.
_METADATA = re.compile(r"nova-(\d+)\..*(dist|egg)-info")


@dataclass(frozen=True)
class Process:
    pid: int
    identity: str  # Unique within one boot, and steady when the clock is set.
    since_boot: float  # When it started.
    has_libvirt: bool  # Nova loads that once nova-conductor has answered, and then lists mdevs.
    script: str
    arguments: tuple[tuple[str, str], ...]
    root: Root  # Its paths are under this.
    environment: dict[str, str] = field(repr=False)


def _command(cmdline: list[str]) -> list[str] | None:
    """From the script on, if this is nova-compute and not, say, a pager that shows its log."""
    if title := _TITLE.match(" ".join(cmdline)):
        cmdline = title[1].split()
    if cmdline and _INTERPRETER.fullmatch(os.path.basename(cmdline[0])):
        cmdline = cmdline[1:]
        while cmdline and cmdline[0].startswith("-") and cmdline[0] != "-c":
            cmdline = cmdline[1:]
    return cmdline if cmdline and os.path.basename(cmdline[0]) == _NAME else None


def _config_arguments(words: list[str], cwd: str) -> tuple[tuple[str, str], ...]:
    parts = [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]
    return tuple(
        (flag, os.path.join(cwd, path))
        for flag, path in itertools.pairwise(parts)
        if flag in ("--config-file", "--config-dir")
    )


def _describe(process: psutil.Process, command: list[str]) -> Process:
    ticks, cwd = clock.start_ticks(process.pid), process.cwd()
    return Process(
        pid=process.pid,
        identity=f"{process.pid}:{ticks}",
        since_boot=clock.after_ticks(ticks),
        has_libvirt=b"/libvirt.so" in Path(f"/proc/{process.pid}/maps").read_bytes(),
        script=os.path.join(cwd, command[0]),
        arguments=_config_arguments(command[1:], cwd),
        root=Root.of(process.pid),
        environment=_with_home(process.environ(), Root.of(process.pid), process.uids().real),
    )


def _with_home(environment: dict[str, str], root: Root, user: int | str) -> dict[str, str]:
    """Python falls back on the account's, which is in that root's own passwd."""
    with contextlib.suppress(OSError):
        for line in Path(root.path("/etc/passwd")).read_text(errors="replace").splitlines():
            fields = line.split(":")
            if len(fields) == 7 and str(user) in (fields[0], fields[2]):
                return {"HOME": fields[5], **environment}
    return environment


def _is_service(process: psutil.Process) -> bool:
    """Any user can name a process nova-compute, and we would read the files that it names.

    So it must belong to root or to nova, or have been started by init as a system service.
    """
    if process.uids().real == 0 or process.username() in ("nova", "stack"):
        return True
    cgroups = Path(f"/proc/{process.pid}/cgroup").read_text()
    return "user.slice" not in cgroups and bool(re.search("nova|n-cpu|docker|pod|lxc", cgroups))


def running() -> list[Process]:
    """Oldest first. Forked workers and shell wrappers have the arguments of their parent."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        if command := _command(process.info["cmdline"] or []):
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                try:
                    if _is_service(process):
                        found.append(_describe(process, command))
                except (psutil.AccessDenied, PermissionError):
                    raise Unavailable(
                        f"may not inspect nova-compute (process {process.pid}). "
                        "Run nova-mig as root, with CAP_SYS_PTRACE."
                    ) from None
    return sorted(found, key=lambda process: process.since_boot)


def idle_environment(root: Root) -> dict[str, str]:
    """Stands in for a stopped nova-compute's. Root's ~/nova.conf is a backup, not its file."""
    return _with_home({}, root, "nova")


def unit_command(root: Root) -> tuple[str, tuple[tuple[str, str], ...]] | None:
    """The script and the arguments with which systemd would start it."""
    for path in (f"{folder}/{unit}" for folder in _UNIT_FOLDERS for unit in _UNITS):
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        with contextlib.suppress(configparser.Error, UnicodeDecodeError):
            drop_ins = root.path(f"{_UNIT_FOLDERS[0]}/{os.path.basename(path)}.d")
            if unit.read(root.path(path)):
                unit.read(sorted(glob.glob(f"{glob.escape(drop_ins)}/*.conf")))
                command = _command(unit.get("Service", "ExecStart").replace("\\\n", " ").split())
                if command and Path(command[0]).parent.name == "bin":
                    return command[0], _config_arguments(command[1:], "/")
    return None


def installed(script: str, root: Root, pattern: str) -> list[str]:
    """What matches among the Python packages beside the script."""
    real = root.path(script) if root.prefix else os.path.realpath(script)
    folders = {root.path(str(Path(script).parent.parent)), str(Path(real).parent.parent)}
    return [
        f"{folder}/{found}"
        for folder in sorted(folders)
        for found in glob.glob(f"lib*/python3*/*-packages/{pattern}", root_dir=folder)
    ]


def release(script: str, root: Root) -> int | None:
    """From the package metadata beside the script. Nova itself is never imported or run."""
    names = map(os.path.basename, installed(script, root, "nova-*"))
    releases = {int(match[1]) for name in names if (match := _METADATA.fullmatch(name))}
    return releases.pop() if len(releases) == 1 else None


def compute_id(state_path: str, config_files: tuple[str, ...]) -> str | None:
    """The root provider's UUID, which Nova 27 and later keep in a file."""
    for folder in (*map(os.path.dirname, config_files), state_path):
        with contextlib.suppress(OSError, ValueError):
            return str(uuid.UUID(Path(folder, "compute_id").read_text().strip()))
    return None
