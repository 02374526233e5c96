"""The lab's libvirt: libvirtd, or virtqemud with virtnodedevd."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nova_mig.errors import Unavailable
from nova_mig.lab import cache, paths, sandbox, scenario
from nova_mig.lab.services import Service

_CACHE = paths.ROOT / "libvirt-cache"
_CAPABILITIES = _CACHE / "libvirt/qemu/capabilities"

# A daemon alone gets its own logs, cache and accounts, which need not exist on the machine.
_START = f"""
mkdir -p {_CACHE}
mount --no-mtab --bind {_CACHE} /var/cache
mount --no-mtab -t tmpfs lab /var/log
for file in passwd group; do mount --no-mtab --bind {paths.ROOT}/$file /etc/$file; done
LD_PRELOAD={paths.LIBRARIES}/memlock.so exec "$0"
"""


@contextlib.contextmanager
def _connection(uri: str) -> Iterator[Any]:
    import libvirt

    libvirt.registerErrorHandler(lambda context, error: None, None)
    try:
        with contextlib.closing(libvirt.open(uri)) as connection:
            yield connection
    except libvirt.libvirtError as error:
        raise Unavailable(str(error)) from None


def _daemon(name: str, program: str, uri: str) -> Service:
    def answers() -> bool:
        with _connection(uri) as connection:
            return bool(connection.listDevices(None))  # Blocks until it has walked /sys.

    return Service(name, ("unshare", "--mount", "sh", "-ec", _START, program), answers)


_LIBVIRTD = _daemon("libvirt", "libvirtd", "qemu:///system")
_QEMUD = _daemon("libvirt", "virtqemud", "qemu:///system")
NODEDEV = _daemon("virtnodedevd", "virtnodedevd", "nodedev:///system")


class _Libvirt(Service):
    """All the daemons that the scenario has."""

    def _daemons(self) -> list[Service]:
        return [NODEDEV, _QEMUD] if scenario.current().libvirt == "modular" else [_LIBVIRTD]

    def start(self) -> None:
        for daemon in self._daemons():
            daemon.start()

    def wait(self) -> None:
        for daemon in self._daemons():
            daemon.wait()

    def stop(self) -> None:
        for daemon in reversed(self._daemons()):
            daemon.stop()


LIBVIRT = _Libvirt("libvirt", (), bool)


def _kept() -> Path:
    """libvirt itself throws away what another libvirt, kernel or CPU has left."""
    daemon = "virtqemud" if scenario.current().libvirt == "modular" else "libvirtd"
    programs = (shutil.which(sandbox.QEMU, path=sandbox.SEARCH_PATH), shutil.which(daemon))
    ages = [os.stat(program).st_ctime for program in programs if program]
    return cache.place("qemu", ages, os.uname().release)


def recall_qemu() -> None:
    """Spares libvirt its probe of QEMU. It knows a program by its ctime, and ours is new."""
    _CAPABILITIES.mkdir(parents=True)
    made = f"<qemuctime>{int(paths.EMULATOR.stat().st_ctime)}<"
    for file in _kept().glob("*.xml") if cache.is_filled(_kept()) else ():
        (_CAPABILITIES / file.name).write_text(re.sub(r"<qemuctime>\d+<", made, file.read_text()))


def remember_qemu() -> None:
    def probe() -> None:
        with _connection("qemu:///system") as connection:
            connection.getDomainCapabilities(str(paths.EMULATOR), None, None, "qemu")
        shutil.copytree(_CAPABILITIES, _kept(), dirs_exist_ok=True)

    cache.fill(_kept(), probe)
