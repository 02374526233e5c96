"""A real systemd, as PID 1 of namespaces inside the lab. It runs none of the machine's units."""

import os
import subprocess
import time
from pathlib import Path

import psutil

from nova_mig.lab import paths
from tests.support import checkout

UNITS, LOG = paths.ROOT / "units", paths.ROOT / "units.log"
_GROUPS = paths.ROOT / "cgroup"
_running = {}
_OWN = ("/tmp", "/var/tmp", "/var/log")
_COVER = "; ".join(f"mount -t tmpfs own {folder}" for folder in _OWN)

# systemd must find nothing of the machine's that it could change: no sysctl, cgroup or generator.
_INIT = f"""
mkdir {paths.ROOT}/new-sys {paths.ROOT}/nothing; cd {paths.ROOT}/new-sys
mount -t tmpfs sys .; cd "$PWD"
for name in $(ls /sys); do mkdir $name; mount --rbind /sys/$name $name; done
mkdir -p fs/cgroup; mount -t cgroup2 cgroup2 fs/cgroup
cd /; mount --move {paths.ROOT}/new-sys /sys
mount --bind -o ro /proc/sys /proc/sys
{checkout.in_spite_of(_COVER, *_OWN)}
exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module env container=lab \\
    SYSTEMD_UNIT_PATH=/etc/systemd/system:{UNITS} \\
    SYSTEMD_GENERATOR_PATH={paths.ROOT}/nothing \\
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH={paths.ROOT}/nothing \\
    /lib/systemd/systemd --system --unit=multi-user.target --log-target=console
"""


def _install(environment):
    UNITS.mkdir()
    for name in ("sysinit", "basic", "multi-user", "network-online"):
        (UNITS / f"{name}.target").write_text("[Unit]\n")
    usual = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH")}
    variables = " ".join(
        f"{name}={value}" for name, value in {**usual, **dict(environment)}.items()
    )
    (UNITS / "nova-mig-.service.d").mkdir()
    (UNITS / "nova-mig-.service.d/lab.conf").write_text(
        f"[Service]\nStandardOutput=append:{LOG}\nEnvironment={variables}\n"
    )
    Path("/etc/systemd/system.conf").write_text("[Manager]\nDefaultStandardOutput=null\n")
    for link in ("/var/lib/systemd", "/var/lib/private"):  # They lead to the machine's.
        Path(link).unlink(missing_ok=True)
    LOG.touch()


def enable(*names):
    """Before start."""
    for unit in (Path(f"/etc/systemd/system/{name}.service") for name in names):
        (unit.parent / "multi-user.target.wants" / unit.name).symlink_to(unit)


def start(environment=()):
    """From then on, the lab's systemctl speaks to it."""
    _install(environment)
    _GROUPS.mkdir()
    subprocess.run(["mount", "-t", "cgroup2", "cgroup2", _GROUPS], check=True)
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = _running["group"] = _GROUPS / own / f"nova-mig-test-{time.time_ns()}"
    group.mkdir()
    enter = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', group]
    spaces = ["unshare", "--mount", "--pid", "--cgroup", "--mount-proc", "--kill-child"]
    _running["init"] = subprocess.Popen([*enter, *spaces, "sh", "-ec", _INIT])
    while not (found := psutil.Process(_running["init"].pid).children()):
        time.sleep(0.1)
    enter = f"nsenter --target={found[0].pid} --mount --pid --cgroup"
    wrapper = paths.PROGRAMS / "systemctl"
    wrapper.write_text(f'#!/bin/sh\nexec {enter} /bin/systemctl "$@"\n')
    wrapper.chmod(0o755)


def stop():
    """The cgroup is the machine's, so it must not stay behind."""
    _running["init"].kill()
    _running["init"].wait()
    while "populated 1" in (_running["group"] / "cgroup.events").read_text():
        time.sleep(0.1)
    for folder, _, _ in os.walk(_running["group"], topdown=False):
        os.rmdir(folder)


def run(*command):
    """Empty until systemd answers."""
    for init in psutil.Process(_running["init"].pid).children():
        inside = ["nsenter", f"--target={init.pid}", "--mount", "--pid", "--cgroup", *command]
        return subprocess.run(inside, capture_output=True, text=True).stdout
    return ""


def show(unit):
    return dict(line.split("=", 1) for line in run("/bin/systemctl", "show", unit).splitlines())
