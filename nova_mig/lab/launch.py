"""Starts a lab from outside."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nova_mig.lab import cache, modular, sandbox, warm
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.stack import programs
from nova_mig.systems.formats import codec


def start(
    scenario: Scenario, command: Sequence[str], servers: Path, **streams: Any
) -> subprocess.Popen[bytes]:
    """servers is from warm.servers(). The lab ends with the command, or with this thread."""
    warm.wake(servers, "placement", "hardware")
    if scenario.cloud or scenario.keystone:
        warm.wake(servers, "keystone")
    if scenario.cloud:
        programs.install()
    if scenario.libvirt == "modular":
        modular.install()
    environment = {**os.environ, warm.VARIABLE: str(servers)}
    if not cache.is_writable():
        environment["XDG_CACHE_HOME"] = str(servers)
    with open(os.memfd_create("scenario"), "w+b") as stream:
        stream.write(codec.encode(scenario))
        stream.seek(0)
        role = "cloud" if scenario.cloud else "alone"
        init = [sys.executable, "-m", "nova_mig.lab.init", role, str(stream.fileno())]
        return subprocess.Popen(
            [*sandbox.unshare(), *init, *command],
            pass_fds=[stream.fileno()],
            env=environment,
            **streams,
        )
