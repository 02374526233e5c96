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
from nova_mig.lab import paths, warm

LOG = logging.getLogger(__name__)
_START_SECONDS, _POLL_SECONDS = 240, 0.02
_STARTED = "-- started by the lab\n"


def set_up_logging() -> None:
    if paths.DEBUG_VARIABLE in os.environ:
        LOG.addHandler(logging.StreamHandler())
        LOG.setLevel(logging.DEBUG)


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    answers: Callable[[], object]  # It may raise Unavailable, to say why not.
    warm: str | None = None  # The warm interpreter that can stand for the command's first word.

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
        LOG.debug("Starting %s. Its log is %s.", self.name, self.log)
        with open(os.devnull) as nothing, self.log.open("a") as log:
            print(_STARTED, end="", file=log, flush=True)
            pid = self._spawn((nothing.fileno(), log.fileno(), log.fileno()))
        (paths.ROOT / f"{self.name}.pid").write_text(str(pid))

    def _spawn(self, streams: tuple[int, ...]) -> int:
        if self.warm and warm.has(self.warm):
            return warm.spawn(self.warm, self.command[1:], streams)
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        program = self.command[0]
        return os.posix_spawnp(program, self.command, os.environ, file_actions=actions, setsid=True)

    def wait(self) -> None:
        deadline, refusal = time.monotonic() + _START_SECONDS, ""
        while True:
            try:
                if self.answers():
                    return
            except Unavailable as error:
                refusal = f"{error} | "
            if not self.process() or time.monotonic() > deadline:
                cause = refusal + self.last_words()
                raise Unavailable(f"the lab's {self.name} did not start: {cause}")
            time.sleep(_POLL_SECONDS)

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
                time.sleep(_POLL_SECONDS)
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
    import urllib.request

    try:
        urllib.request.urlopen(url, timeout=30).close()
    except urllib.error.HTTPError as reply:
        return reply.code < 400  # Keystone and Glance answer with a choice of versions.
    except OSError:
        return False
    return True


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


HARDWARE = Service(
    "hardware",
    (sys.executable, "-m", "nova_mig.lab.hardware"),
    (paths.SYSFS / "bus").exists,
    "hardware",
)


def wsgi(
    name: str,
    application: str,
    url: str,
    *more: str,
    python: str = paths.SERVICE_PYTHON,
    warm: str | None = None,
) -> Service:
    gunicorn = (python, "-m", "gunicorn", f"--config={paths.ROOT}/gunicorn.py")
    command = (*gunicorn, f"--bind={url.removeprefix('http://')}", *more, application)
    return Service(name, command, functools.partial(_answers, url), warm)


_PLACEMENT_API = "placement.wsgi.api:application"
PLACEMENT = wsgi(
    "placement",
    _PLACEMENT_API,
    paths.PLACEMENT_URL,
    f"--access-logfile={paths.PLACEMENT_LOG}",
    warm="placement",
)
GUARDED_PLACEMENT = wsgi(
    "guarded-placement",
    _PLACEMENT_API,
    paths.GUARDED_PLACEMENT_URL,
    "--env=OS_API__AUTH_STRATEGY=keystone",
    warm="placement",
)
# Its database is SQLite, which fails one of two writes that meet.
KEYSTONE = wsgi(
    "keystone",
    "nova_mig.lab.keystone:application()",
    paths.KEYSTONE_URL,
    "--threads=1",
    warm="keystone",
)
VGPU_MANAGER = Service("vgpu-manager", (f"{paths.PROGRAMS}/nvidia-vgpu-mgr",), lambda: True)
STAND_IN = _StandIn("nova-compute", (f"{paths.NOVA_PREFIX}/bin/nova-compute",), lambda: True)
