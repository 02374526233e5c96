"""Whether libvirtd can run mdevctl. In a container, that is not the host's own."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from nova_mig.systems.libvirt import daemons
from nova_mig.systems.linux.root import Root

FOLDER = "/etc/mdevctl.d"
_PLACES = ("/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/sbin", "/usr/local/bin")


@dataclass(frozen=True)
class Mdevctl:
    daemon: str
    program: str | None
    can_store: bool
    lasts: bool  # What it stores outlives the daemon's container, if it has one.


def beside_libvirt() -> Mdevctl | None:
    """None if no libvirt daemon is to be seen."""
    for name, pid in daemons.running().items():
        with contextlib.suppress(OSError):
            root = Root(f"/proc/{pid}/root")  # Its mounts may differ, if not its root.
            programs = (f"{place}/mdevctl" for place in _PLACES)
            program = next((p for p in programs if os.access(root.path(p), os.X_OK)), None)
            os.stat(root.path("/"))
            daemon = f"{name} (process {pid})"
            can_store = os.access(root.path(FOLDER), os.W_OK)
            return Mdevctl(daemon, program, can_store, can_store and _lasts(pid, root))
    return None


def _lasts(pid: int, root: Root) -> bool:
    """A container's own files, and any in memory, go with it. A volume stays."""
    host = Root.of_host()
    if host.has(FOLDER) and os.path.samefile(host.path(FOLDER), root.path(FOLDER)):
        return True
    mounts = [line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()]
    kinds = {point: kind for _, point, kind, *_ in mounts}
    return kinds.get(FOLDER, kinds.get(os.path.dirname(FOLDER), "tmpfs")) != "tmpfs"
