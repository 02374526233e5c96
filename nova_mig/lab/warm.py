"""Interpreters that have done their imports. They stay outside the labs, and serve any number."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from nova_mig.lab import paths, warm_server

VARIABLE = "NOVA_MIG_LAB_WARM"  # The folder with their sockets.
_GUNICORN = "import gunicorn.app.wsgiapp, gunicorn.workers.gthread, gunicorn.glogging"
_DATABASES = "import oslo_db.sqlalchemy.engines, sqlalchemy.dialects.sqlite"
_OURS = ("calls", "hardware")
_IMPORTS = {
    "calls": "import nova_mig.cmd.apply, nova_mig.cmd.fleet, nova_mig.cmd.host, nova_mig.cmd.main\n"
    "import nova_mig.lab.cloud, nova_mig.lab.fixture, keystoneauth1.loading, pynvml\n"
    "keystoneauth1.loading.get_available_plugin_loaders()",
    "hardware": "import nova_mig.lab.nvml_server, nova_mig.lab.scenario, nova_mig.lab.sysfs\n"
    "import mfusepy",
    "placement": f"{_GUNICORN}\n{_DATABASES}\nimport placement.wsgi",
    "keystone": f"{_GUNICORN}\n{_DATABASES}\nimport keystone.server.wsgi",
    "nova": "import nova.objects\nnova.objects.register_all()\n"
    "import nova.scheduler.client.report, nova.virt.fake, nova.virt.libvirt.driver\n"
    "import nova.compute.pci_placement_translator, nova.pci.manager, libvirt",
}


@contextlib.contextmanager
def servers() -> Iterator[Path]:
    """Yields the value for VARIABLE. They end with the block, or with this process."""
    with tempfile.TemporaryDirectory(prefix="nova-mig-lab-") as folder:
        started = [_start(Path(folder, kind)) for kind in _IMPORTS]
        try:
            yield Path(folder)
        finally:
            for server in started:
                server.kill()
                server.communicate()


def _start(address: Path) -> subprocess.Popen[bytes]:
    # -I, or this folder's modules would shadow the services' dependencies.
    script = [paths.SERVICE_PYTHON, "-I", warm_server.__file__]
    if address.name in _OURS:
        script = [sys.executable, "-m", warm_server.__name__]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(address))
        listener.listen()
        return subprocess.Popen(
            [*script, str(listener.fileno()), _IMPORTS[address.name]],
            env={**os.environ, "EVENTLET_NO_GREENDNS": "yes"},  # A tenth of Nova's imports.
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _call(address: Path) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        channel.connect(str(address))
    except OSError:
        channel.close()
        raise
    return channel


def wake(folder: Path, *kinds: str) -> None:
    """They start on their imports now, and not when they are first needed."""
    for kind in kinds:
        _call(folder / kind).close()


def has(kind: str) -> bool:
    """Not under a systemd in the lab, which has another /tmp, nor with a library to preload."""
    reachable = VARIABLE in os.environ and Path(os.environ[VARIABLE], kind).exists()
    return reachable and not (kind in ("calls", "nova") and "LD_PRELOAD" in os.environ)


def _ask(kind: str, words: Sequence[str], streams: Sequence[int]) -> socket.socket:
    request = {"words": words, "cwd": os.getcwd(), "env": dict(os.environ)}
    channel = _call(Path(os.environ[VARIABLE], kind))
    places = ("/", *(f"/proc/self/ns/{name}" for name in warm_server.NAMESPACES))
    spaces = [os.open(place, os.O_RDONLY) for place in places]
    socket.send_fds(channel, [json.dumps(request).encode()], [*streams, *spaces])
    for space in spaces:
        os.close(space)
    return channel


def spawn(kind: str, words: Sequence[str], streams: Sequence[int]) -> int:
    """Starts what would follow "python", in this lab. Returns its process ID, or 0."""
    with _ask(kind, words, streams) as channel:
        return int(channel.recv(warm_server.MOST_BYTES) or 0)


def run(kind: str, words: Sequence[str]) -> int:
    """The same with our own streams. Waits, and returns the exit status."""
    with _ask(kind, words, (0, 1, 2)) as channel:
        channel.recv(warm_server.MOST_BYTES)
        return int(channel.recv(warm_server.MOST_BYTES) or 1)
