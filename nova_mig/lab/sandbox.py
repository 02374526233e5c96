"""Namespaces and mounts that keep the lab apart from the machine that runs it."""

import ctypes.util
import glob
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.lab import paths

SEARCH_PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
QEMU = "qemu-system-x86_64"
NAMESPACES = ("--mount", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child")
_PROGRAMS = {
    "unshare": "util-linux",
    "setpriv": "util-linux",
    "mount": "mount",
    "ip": "iproute2",
    "cc": "gcc",
    "libvirtd": "libvirt-daemon",
    "mdevctl": "mdevctl",
    QEMU: "qemu-system-x86",
}
_LIBRARY_FOLDERS = ("/usr/lib*", "/usr/lib/*-linux-gnu", "/usr/local/lib*", "/usr/local/lib/*")
_MODULES = ("libvirt", "mfusepy")
_SERVICE_MODULES = ("gunicorn", "placement")
_DEVICES = ("full", "fuse", "null", "random", "tty", "urandom", "zero")
# NVIDIA's scripts would act on the machine's own driver, and a snap may hold its own Nova.
_HIDDEN = ("/usr/lib/nvidia", "/snap/openstack-hypervisor", "/var/snap/openstack-hypervisor")
_OWN = {
    "/var/lib": {"config-data", "libvirt", "mysql", "nova", "nova-mig", "openstack"},
    "/opt": {"nova-mig", "nova-mig.d"},
    "/usr/local/sbin": {"nova-mig", "nova-mig-agent"},
    "/usr/local/share": {"bash-completion", "nova-mig"},
}
_OWN_ETC = {
    "init.d", "keystone", "kolla", "mysql", "my.cnf", "my.cnf.d", "sasl2",
    "hostname", "hosts", "libvirt", "mdevctl.d", "nova", "nova-mig", "placement", "systemd",
    "nova.conf", "nova.conf.d", "nova-compute.conf", "nova-compute.conf.d",
}  # fmt: skip


def unshare() -> list[str]:
    """The command prefix whose child is PID 1 of a new lab, and dies with its caller."""
    user = ["--map-root-user"] if os.geteuid() else []
    return ["setpriv", "--pdeathsig", "KILL", "unshare", *user, *NAMESPACES]


def _missing() -> Iterator[str]:
    for program, package in _PROGRAMS.items():
        if not shutil.which(program, path=SEARCH_PATH):
            yield f"{program} (Debian package {package})"
    for driver in ("nodedev", "qemu"):
        pattern = f"libvirt/connection-driver/libvirt_driver_{driver}.so"
        if not any(glob.glob(f"{folder}/{pattern}") for folder in _LIBRARY_FOLDERS):
            yield f"libvirt's {driver} driver (Debian package libvirt-daemon-driver-{driver})"
    needed = _MODULES + (_SERVICE_MODULES if sys.executable == paths.SERVICE_PYTHON else ())
    if modules := [name for name in needed if not importlib.util.find_spec(name)]:
        yield f"the Python modules {', '.join(modules)} (install nova-mig with its lab extra)"
    if not ctypes.util.find_library("fuse"):
        yield "libfuse.so.2 (Debian package libfuse2)"
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        yield "read and write access to /dev/fuse (its usual mode is 666)"


def mysql_server() -> str:
    found = (shutil.which(name, path=SEARCH_PATH) for name in ("mysqld", "mariadbd"))
    if server := next(filter(None, found), None):
        return server
    raise Unavailable("this scenario needs mysqld (Debian package mariadb-server-core).")


def check_requirements() -> None:
    if missing := list(_missing()):
        raise Unavailable(f"the lab needs {'; '.join(missing)}.")
    trial = subprocess.run([*unshare(), "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        raise Unavailable(
            f"the lab cannot make its namespaces ({trial.stderr.strip()}). "
            "Run it as root, or allow unprivileged user namespaces."
        )


def call(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unavailable(
            f"{' '.join(map(str, command))[:200]}: {(done.stderr or done.stdout).strip()[-900:]}"
        )


def mount(*arguments: str | Path) -> None:
    call("mount", "--no-mtab", *arguments)


def isolate(host: str, *, in_a_cloud: bool = False) -> None:
    """Gives the lab its own name, loopback, /run, /etc and /dev, and places to install to.

    Of the /run that it was started with, a host in a cloud keeps paths.COMMON.
    """
    if os.getpid() != 1:
        raise Unavailable("the lab's mounts need a new namespace. Use nova-mig-lab run.")
    socket.sethostname(host)
    call("ip", "link", "set", "lo", "up")
    common = os.open(paths.COMMON, os.O_PATH) if in_a_cloud else None
    mount("-t", "tmpfs", "-o", "mode=755", "lab", "/run")
    paths.SYSFS.mkdir(parents=True)
    if in_a_cloud:
        paths.COMMON.mkdir()
        mount("--no-canonicalize", "--rbind", f"/proc/1/fd/{common}", paths.COMMON)
    _replace_etc(host)
    for folder in filter(os.path.isdir, _OWN):
        _shadow(Path(folder), _OWN[folder])
    _replace_dev()
    for folder in filter(os.path.isdir, _HIDDEN):
        mount("-t", "tmpfs", "lab", folder)
    Path("/run/udev").mkdir()
    Path("/run/udev/control").touch()  # libudev listens only if udevd seems to run.


def _replace_etc(host: str) -> None:
    real, own = paths.ROOT / "host-etc", paths.ROOT / "etc"
    real.mkdir()
    mount("--rbind", "-o", "ro", "/etc", real)
    for name in ("libvirt", "nova", "nova-mig", "systemd/system"):
        (own / name).mkdir(parents=True)
    for name in ("callouts", "notifiers"):
        (own / "mdevctl.d/scripts.d" / name).mkdir(parents=True)
    for entry in real.iterdir():
        if entry.name not in _OWN_ETC:
            (own / entry.name).symlink_to(entry.readlink() if entry.is_symlink() else entry)
    (own / "hostname").write_text(f"{host}\n")
    (own / "hosts").write_text(f"127.0.1.1 {host}\n127.0.0.1 localhost\n")
    mount("--bind", own, "/etc")


def _shadow(folder: Path, names: set[str]) -> None:
    """In that folder, these names and any new ones become the lab's own."""
    label = "-".join(folder.parts[1:])
    real, own = paths.ROOT / f"host-{label}", paths.ROOT / label
    real.mkdir()
    own.mkdir()
    mount("--rbind", folder, real)
    for entry in real.iterdir():
        if entry.name not in names or Path(sys.prefix).is_relative_to(folder / entry.name):
            (own / entry.name).symlink_to(entry.readlink() if entry.is_symlink() else entry)
    mount("--bind", own, folder)


def replace_meminfo(total_mib: int, used_mib: int) -> None:
    """So that a scenario gives the same findings on every machine."""
    free = max(0, total_mib - used_mib)
    figures = {"MemTotal": total_mib, "MemFree": free, "MemAvailable": free}
    lines = [line.split(":") for line in Path("/proc/meminfo").read_text().splitlines()]
    own = paths.ROOT / "meminfo"
    own.write_text("".join(f"{name}: {figures.get(name, 0) << 10} kB\n" for name, _ in lines))
    mount("--bind", own, "/proc/meminfo")


def _replace_dev() -> None:
    """Leaves out the machine's GPUs, VFIO groups, KVM and syslog."""
    own = paths.ROOT / "dev"
    (own / "vfio").mkdir(parents=True)
    (own / "vfio/vfio").touch()
    (own / "kmsg").touch()
    for name in ("pts", "shm"):
        (own / name).mkdir()
    mount("-t", "devpts", "-o", "newinstance,ptmxmode=666", "lab", own / "pts")
    # Bound alone, ptmx would open no terminal, and Nova gives each guest one.
    (own / "ptmx").symlink_to("pts/ptmx")
    for name in _DEVICES:
        (own / name).touch()
        mount("--bind", f"/dev/{name}", own / name)
    (own / "fd").symlink_to("/proc/self/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (own / name).symlink_to(f"/proc/self/fd/{number}")
    mount("--rbind", own, "/dev")


def replace_sys() -> None:
    """libvirtd needs a CPU topology, so that part stays real."""
    mount("--rbind", "-o", "ro", "/sys/devices/system", paths.SYSFS / "devices/system")
    mount("--rbind", paths.SYSFS, "/sys")
