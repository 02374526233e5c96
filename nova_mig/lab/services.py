"""Starting and stopping the lab's daemons."""

import contextlib
import functools
import logging
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from nova_mig.errors import Unavailable
from nova_mig.lab import paths

LOG = logging.getLogger(__name__)
_START_SECONDS = 240
_STARTED = "-- started by the lab\n"


def set_up_logging() -> None:
    if paths.DEBUG_VARIABLE in os.environ:
        LOG.addHandler(logging.StreamHandler())
        LOG.setLevel(logging.DEBUG)


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    answers: Callable[[], object]

    @property
    def log(self) -> Path:
        return paths.ROOT / f"{self.name}.log"

    def process(self) -> psutil.Process | None:
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            process = psutil.Process(int((paths.ROOT / f"{self.name}.pid").read_text()))
            return None if process.status() == psutil.STATUS_ZOMBIE else process
        return None

    def start(self) -> None:
        paths.require_lab()
        if self.process():
            return
        with self.log.open("a") as stream:
            stream.write(_STARTED)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.log), os.O_WRONLY | os.O_APPEND, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        program = self.command[0]
        LOG.debug("Starting %s. Its log is %s.", self.name, self.log)
        pid = os.posix_spawnp(program, self.command, os.environ, file_actions=streams, setsid=True)
        (paths.ROOT / f"{self.name}.pid").write_text(str(pid))

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self.answers():
            if not self.process() or time.monotonic() > deadline:
                raise Unavailable(f"the lab's {self.name} did not start: {self.last_words()}")
            time.sleep(0.05)

    def said(self) -> str:
        """Its log since it was last started."""
        return self.log.read_text(errors="replace").rpartition(_STARTED)[2]

    def last_words(self) -> str:
        return " | ".join(self.said().splitlines()[-3:])

    def stop(self) -> None:
        paths.require_lab()
        if process := self.process():
            process.terminate()
            while self.process():
                time.sleep(0.05)
        (paths.ROOT / f"{self.name}.pid").unlink(missing_ok=True)


class _StandIn(Service):
    """Nova's PCI tracker reads device_spec and lists the devices only as nova-compute starts."""

    def start(self) -> None:
        paths.require_lab()
        if not self.process():
            shutil.rmtree(paths.AT_NOVAS_START, ignore_errors=True)
            (paths.AT_NOVAS_START / "devices").mkdir(parents=True)
            for address in os.listdir("/sys/bus/pci/devices"):
                (paths.AT_NOVAS_START / "devices" / address).touch()
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(paths.NOVA_CONF, paths.AT_NOVAS_START)
        super().start()

    def stop(self) -> None:
        super().stop()
        shutil.rmtree(paths.AT_NOVAS_START, ignore_errors=True)


def _answers(url: str) -> bool:
    import requests

    try:
        return requests.get(url, timeout=30).ok
    except requests.RequestException:
        return False


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _libvirt_answers() -> bool:
    import libvirt

    libvirt.registerErrorHandler(lambda context, error: None, None)
    try:
        with contextlib.closing(libvirt.open("qemu:///system")) as connection:
            return bool(connection.listDevices(None))  # Blocks until it has walked /sys.
    except libvirt.libvirtError:
        return False


# libvirtd alone gets its own logs, cache and accounts, which need not exist on the machine.
_LIBVIRTD = f"""
for place in /var/log /var/cache; do mount --no-mtab -t tmpfs lab $place; done
for file in passwd group; do mount --no-mtab --bind {paths.ROOT}/$file /etc/$file; done
LD_PRELOAD={paths.LIBRARIES}/memlock.so exec libvirtd
"""

HARDWARE = Service(
    "hardware",
    (sys.executable, "-m", "nova_mig.lab.hardware"),
    (paths.SYSFS / "bus").exists,
)
LIBVIRT = Service("libvirt", ("unshare", "--mount", "sh", "-ec", _LIBVIRTD), _libvirt_answers)


def wsgi(
    name: str, application: str, url: str, *more: str, python: str = paths.SERVICE_PYTHON
) -> Service:
    gunicorn = (python, "-m", "gunicorn", f"--config={paths.ROOT}/gunicorn.py")
    command = (*gunicorn, f"--bind={url.removeprefix('http://')}", *more, application)
    return Service(name, command, functools.partial(_answers, url))


_PLACEMENT_API = "placement.wsgi.api:application"
PLACEMENT = wsgi(
    "placement", _PLACEMENT_API, paths.PLACEMENT_URL, f"--access-logfile={paths.PLACEMENT_LOG}"
)
GUARDED_PLACEMENT = wsgi(
    "guarded-placement",
    _PLACEMENT_API,
    paths.GUARDED_PLACEMENT_URL,
    "--env=OS_API__AUTH_STRATEGY=keystone",
)
# Its database is SQLite, which fails one of two writes that meet.
KEYSTONE = wsgi(
    "keystone", "nova_mig.lab.keystone:application()", paths.KEYSTONE_URL, "--threads=1"
)
VGPU_MANAGER = Service("vgpu-manager", (f"{paths.PROGRAMS}/nvidia-vgpu-mgr",), lambda: True)
STAND_IN = _StandIn("nova-compute", (f"{paths.NOVA_PREFIX}/bin/nova-compute",), lambda: True)
