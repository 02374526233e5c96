"""Whether libvirtd can run mdevctl. In a container, that is not the host's own."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from nova_mig.systems.linux.root import Root

FOLDER = "/etc/mdevctl.d"
_DAEMONS = ("virtnodedevd", "libvirtd", "virtqemud")  # The first may only start on demand.
_PLACES = ("/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/sbin", "/usr/local/bin")


@dataclass(frozen=True)
class Mdevctl:
    daemon: str
    program: str | None
    can_store: bool
    lasts: bool  # What it stores outlives the daemon's container, if it has one.


def beside_libvirt() -> Mdevctl | None:
    """None if no libvirt daemon is to be seen."""
    running = {p.info["name"]: p.pid for p in psutil.process_iter(["name", "uids"]) if _is_roots(p)}
    for name in filter(running.__contains__, _DAEMONS):
        with contextlib.suppress(OSError):
            root = Root(f"/proc/{running[name]}/root")  # Its mounts may differ, if not its root.
            programs = (f"{place}/mdevctl" for place in _PLACES)
            program = next((p for p in programs if os.access(root.path(p), os.X_OK)), None)
            os.stat(root.path("/"))
            daemon = f"{name} (process {running[name]})"
            can_store = os.access(root.path(FOLDER), os.W_OK)
            return Mdevctl(daemon, program, can_store, can_store and _lasts(running[name], root))
    return None


def _lasts(pid: int, root: Root) -> bool:
    """A container's own files, and any in memory, go with it. A volume stays."""
    host = Root.of_host()
    if host.has(FOLDER) and os.path.samefile(host.path(FOLDER), root.path(FOLDER)):
        return True
    mounts = [line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()]
    kinds = {point: kind for _, point, kind, *_ in mounts}
    return kinds.get(FOLDER, kinds.get(os.path.dirname(FOLDER), "tmpfs")) != "tmpfs"


def _is_roots(process: psutil.Process) -> bool:
    return bool(process.info["uids"]) and process.info["uids"].real == 0
