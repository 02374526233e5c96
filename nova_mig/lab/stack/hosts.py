"""The compute hosts of a cloud. Each is a lab of its own, and sees no process of another."""

import functools
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlparse

from nova_mig.errors import Unavailable
from nova_mig.lab import paths, sandbox
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.services import Service, listens
from nova_mig.lab.stack import remote
from nova_mig.systems.formats import codec

_FIRST_NETWORK = paths.COMMON / "network"
_CONTROL_IS_UP = paths.COMMON / "control-is-up"
_POLL_SECONDS = 0.1
_URLS = (
    paths.PLACEMENT_URL,
    paths.GUARDED_PLACEMENT_URL,
    paths.KEYSTONE_URL,
    paths.COMPUTE_URL,
    paths.GLANCE_URL,
    paths.NEUTRON_URL,
)


def _file(host: str, kind: str) -> Path:
    return paths.COMMON / f"{host}.{kind}"


def _init(host: Scenario, role: str, namespaces: tuple[str, ...]) -> list[str | Path]:
    """The command that becomes that host. Its PID 1 reads the scenario from a descriptor."""
    (scenario := _file(host.host, "json")).write_bytes(codec.encode(host))
    init = (sys.executable, "-m", "nova_mig.lab.init", role, "3")
    return ["sh", "-c", 'exec 3<"$0" "$@"', scenario, "unshare", *namespaces, *init]


def run_all(scenario: Scenario, command: tuple[str, ...]) -> int:
    """Starts the hosts side by side. The first has our network, and runs the command."""
    sandbox.mount("-t", "tmpfs", "-o", "mode=755", "lab", "/run")
    paths.INSTANCES.mkdir(parents=True)
    _FIRST_NETWORK.touch()
    sandbox.mount("--bind", "/proc/1/ns/net", _FIRST_NETWORK)
    for host in scenario.further_hosts:
        init = [*_init(host, "further", sandbox.NAMESPACES), *remote.server(host.host)]
        noting_its_end = ("sh", "-c", '"$@"; touch "$0"', _file(host.host, "ended"))
        with _file(host.host, "log").open("w") as log:
            subprocess.Popen(
                [*noting_its_end, *init],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    own = tuple(flag for flag in sandbox.NAMESPACES if flag != "--net")
    return subprocess.call([*_init(scenario, "first", own), *command])


def let_start() -> None:
    """Called on the first host, once nova-conductor and Placement are ready."""
    _CONTROL_IS_UP.touch()


def wait_for(host: str) -> None:
    while not remote.address(host).exists():
        if _file(host, "ended").exists():
            raise Unavailable(f"{host} did not start: {_file(host, 'log').read_text().strip()}")
        time.sleep(_POLL_SECONDS)


def reach_the_first() -> None:
    """Called on a further host. Its loopback is its own, so the cloud's ports are passed on."""
    while not _CONTROL_IS_UP.exists():
        time.sleep(_POLL_SECONDS)
    for port in (paths.RABBIT_PORT, *(urlparse(url).port or 0 for url in _URLS)):
        address = f"127.0.0.1:{port}"
        proxy = ("nsenter", f"--net={_FIRST_NETWORK}", paths.SOCKET_PROXY, address)
        command = ("systemd-socket-activate", f"--listen={address}", *proxy)
        service = Service(f"port-{port}", command, functools.partial(listens, port))
        service.start()
        service.wait()
