"""Writes the files of the lab's host: configuration, libraries and wrappers."""

import json
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from nova_mig.lab import cache, nvml_server, paths, sandbox
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.stack import compute


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)


def environment() -> None:
    """Points this process and its children at the lab, and away from the caller's cloud."""
    for name in list(os.environ):
        if name.startswith(("OS_", "LIBVIRT_", "NOTIFY_SOCKET")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    libraries = [str(paths.LIBRARIES), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    os.environ.update(
        PATH=f"{paths.PROGRAMS}:{sandbox.SEARCH_PATH}:{Path(sys.executable).parent}",
        LD_LIBRARY_PATH=":".join(libraries),
        LIBVIRT_DEFAULT_URI="qemu:///system",
        OS_CLIENT_CONFIG_FILE=str(paths.CLOUDS),
        NOVA_MIG_LAB_PLACEMENT=paths.PLACEMENT_URL,
        SYSTEMD_DEVICE_VERIFY_SYSFS="0",  # Or libudev refuses a /sys that is FUSE.
    )


def placement(database_url: str, workers: int, *, migrates: bool = True) -> None:
    _write(
        Path("/etc/placement/placement.conf"),
        f"[api]\nauth_strategy = noauth2\n[placement_database]\nconnection = {database_url}\n"
        f"sync_on_startup = {migrates}\n",
    )
    settings = {
        "access_log_format": "%(m)s %(U)s %(s)s",
        "control_socket_disable": True,  # It would be made in the caller's home.
        "worker_tmp_dir": str(paths.ROOT),
        "user": os.geteuid(),  # The default was read by a warm server, outside the lab.
        "group": os.getegid(),
        "timeout": 0,
        "threads": workers,
        "keepalive": 600,  # Or a request can meet a connection just as it is closed.
    }
    _write(paths.ROOT / "gunicorn.py", "".join(f"{k} = {v!r}\n" for k, v in settings.items()))


def clouds(admin: Mapping[str, object]) -> None:
    _write(paths.CLOUDS, json.dumps({"clouds": {"lab": admin}}))


def sriov_manage() -> None:
    command = shlex.join([sys.executable, "-m", "nova_mig.lab.sriov_manage"])
    _write(paths.PROGRAMS / "sriov-manage", f'#!/bin/sh\nexec {command} "$@"\n', 0o755)


def vgpu_manager() -> None:
    """Only its name and its units are there. The model of the cards does its work."""
    _write(paths.PROGRAMS / "nvidia-vgpu-mgr", "#!/bin/sh\nsleep infinity\n", 0o755)
    wanted = Path("/etc/systemd/system/multi-user.target.wants")
    wanted.mkdir()
    for name in ("nvidia-vgpud.service", "nvidia-vgpu-mgr.service"):
        _write(wanted.parent / name, "[Service]\nType=oneshot\nExecStart=/bin/true\n")
        (wanted / name).symlink_to(wanted.parent / name)


def libvirt(*, hot_plug: bool) -> None:
    for name in ("libvirtd", "virtqemud", "virtnodedevd"):
        _write(Path(f"/etc/libvirt/{name}.conf"), 'auth_unix_ro = "none"\nauth_unix_rw = "none"\n')
    settings = {
        "security_driver": '"none"',
        "stdio_handler": '"file"',
        "cgroup_controllers": "[]",
        "namespaces": "[]",
        "remember_owner": "0",  # That takes trusted xattrs, which a user namespace lacks.
        # -1 leaves the IDs as they are. A user namespace may not call setgroups().
        "user": f'"+{2**32 - 1}"',
        "group": f'"+{2**32 - 1}"',
    }
    _write(Path("/etc/libvirt/qemu.conf"), "".join(f"{k} = {v}\n" for k, v in settings.items()))
    accounts = ("root", "libvirt-qemu", "qemu", "kvm")
    _write(paths.ROOT / "passwd", "".join(f"{name}:x:0:0::/:/bin/false\n" for name in accounts))
    _write(paths.ROOT / "group", "".join(f"{name}:x:0:\n" for name in accounts))
    qemu = shutil.which(sandbox.QEMU) or ""
    wrapper = [sys.executable, "-m", "nova_mig.lab.qemu", "hot" if hot_plug else "cold", qemu]
    package = shlex.quote(str(Path(__file__).parents[2]))  # libvirtd clears the environment.
    _write(
        paths.EMULATOR, f'#!/bin/sh\nPYTHONPATH={package} exec {shlex.join(wrapper)} "$@"\n', 0o755
    )
    if hot_plug:  # Nova names no emulator, and libvirtd takes the first on its PATH.
        (paths.PROGRAMS / sandbox.QEMU).symlink_to(paths.EMULATOR)
    _compile("memlock.c", "memlock.so")


def old_libvirt() -> None:
    _compile("old_libvirt.c", paths.OLD_LIBVIRT.name)


def nvml(scenario: Scenario) -> None:
    if scenario.nvml:
        functions = " ".join(f"FORWARD({name})" for name in nvml_server.ARITY)
        socket = f'-DSOCKET_PATH="{paths.NVML_SOCKET}"'
        _compile("nvml.c", "libnvidia-ml.so.1", socket, f"-DFUNCTIONS={functions}")
    else:
        _write(paths.LIBRARIES / "libnvidia-ml.so.1", "")  # Also hides the machine's own.


def _compile(source: str, library: str, *flags: str) -> None:
    path = Path(__file__).with_name(source)
    kept = cache.place(path.stem, path.read_text(), flags, platform.machine(), platform.libc_ver())
    command: tuple[str | Path, ...] = (
        "cc",
        "-shared",
        "-fPIC",
        *flags,
        f"-Wl,-soname,{library}",
        "-o",
        kept / library,
        path,
    )
    cache.fill(kept, lambda: sandbox.call(*command))
    paths.LIBRARIES.mkdir(exist_ok=True)
    shutil.copy(kept / library, paths.LIBRARIES)


def nova(scenario: Scenario, root_uuid: str, credentials: str) -> None:
    """nova.conf. Without a cloud, also enough of a Nova for its release and process to be found."""
    _write(
        paths.NOVA_CONF,
        f"[DEFAULT]\nhost = {scenario.host}\nstate_path = {paths.NOVA_PREFIX}\n"
        "compute_driver = libvirt.LibvirtDriver\nreserved_host_memory_mb = 8192\n"
        "[libvirt]\nvirt_type = qemu\n\n"
        f"{compute.CONF if scenario.cloud else ''}"
        f"[placement]\n{credentials}\n{scenario.nova_conf}",
    )
    if scenario.nova_mig_conf is not None:
        _write(Path("/etc/nova-mig/nova-mig.conf"), scenario.nova_mig_conf)
    script = compute.PROGRAM if scenario.cloud else paths.NOVA_PREFIX / "bin/nova-compute"
    _write(Path("/etc/systemd/system/nova-compute.service"), f"[Service]\nExecStart={script}\n")
    if scenario.cloud:
        _write(paths.NOVA_PREFIX / "compute_id", root_uuid)
        return
    _write(script, "#!/bin/sh\nwhile sleep 1; do :; done\n", 0o755)
    if release := scenario.nova_release:
        metadata = f"lib/python3/site-packages/nova-{release}.0.0.dist-info/METADATA"
        _write(paths.NOVA_PREFIX / metadata, f"Name: nova\nVersion: {release}.0.0\n")
        if release >= 27:
            _write(paths.NOVA_PREFIX / "compute_id", root_uuid)
