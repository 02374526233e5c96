"""The further compute hosts of a cloud. Each is a lab inside the first one."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlparse

from nova_mig.errors import BadInput, Unavailable
from nova_mig.lab import paths, sandbox
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.services import Service, listens
from nova_mig.systems.formats import codec

_FIRST_NETWORK = paths.COMMON / "network"
_URLS = (
    paths.PLACEMENT_URL,
    paths.GUARDED_PLACEMENT_URL,
    paths.KEYSTONE_URL,
    paths.COMPUTE_URL,
    paths.GLANCE_URL,
    paths.NEUTRON_URL,
)


def _ready(host: str) -> Path:
    return paths.COMMON / f"{host}.ready"


def _service(host: str) -> Service:
    # This host's PID 1 reads its scenario from a descriptor, as the first one does.
    script = 'exec 3<"$0" "$@"'
    init = (sys.executable, "-m", "nova_mig.lab.init", "further", "3")
    stay = ("sh", "-c", 'touch "$0"; exec sleep infinity', str(_ready(host)))
    scenario = str(paths.COMMON / f"{host}.json")
    command = ("sh", "-c", script, scenario, "unshare", *sandbox.NAMESPACES, *init, *stay)
    return Service(f"host-{host}", command, _ready(host).exists)


def share() -> None:
    """Called on the first host."""
    paths.INSTANCES.mkdir(parents=True)
    _FIRST_NETWORK.touch()
    sandbox.mount("--bind", "/proc/1/ns/net", _FIRST_NETWORK)


def start(host: Scenario) -> Service:
    (paths.COMMON / f"{host.host}.json").write_bytes(codec.encode(host))
    service = _service(host.host)
    service.start()
    return service


def reach_the_first() -> None:
    """Called on a further host. Its loopback is its own, so the cloud's ports are passed on."""
    for port in (paths.RABBIT_PORT, *(urlparse(url).port or 0 for url in _URLS)):
        address = f"127.0.0.1:{port}"
        proxy = ("nsenter", f"--net={_FIRST_NETWORK}", paths.SOCKET_PROXY, address)
        command = ("systemd-socket-activate", f"--listen={address}", *proxy)
        service = Service(f"port-{port}", command, functools.partial(listens, port))
        service.start()
        service.wait()


def run_on(scenario: Scenario, host: str, command: Sequence[str]) -> NoReturn:
    known = [scenario.host, *(other.host for other in scenario.further_hosts)]
    if host not in known:
        raise BadInput(f"no real host {host[:60]} is seen from here. Name {' or '.join(known)}.")
    enter = ["env"]
    if host != scenario.host:
        process = _service(host).process()
        if process is None:
            raise Unavailable(f"{host} has gone down: {_service(host).last_words()}")
        (init,) = process.children()
        spaces = ("--mount", "--net", "--uts", "--ipc", "--pid")
        enter = ["nsenter", f"--target={init.pid}", *spaces, "env", f"--chdir={os.getcwd()}"]
    os.execvp(enter[0], [*enter, *command])
