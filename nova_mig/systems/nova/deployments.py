"""Where each kind of deployment keeps nova-compute's files, and how it reaches libvirt."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, quote, urlencode

from nova_mig.systems.libvirt.libvirt_link import PATHS
from nova_mig.systems.linux.root import OURS, Root
from nova_mig.systems.nova import nova_compute
from nova_mig.systems.nova.nova_compute import Process
from nova_mig.systems.nova.nova_conf import DEFAULT_URI
from nova_mig.systems.nova.nova_files import Arguments

_KOLLA = "/etc/kolla/nova-compute"
_TRIPLEO = "/var/lib/config-data/puppet-generated/nova_libvirt/etc/nova/nova.conf"
_RHOSO = ("/var/lib/openstack/nova", "/var/lib/openstack/config/nova")
_SNAP, _SNAP_DATA = "/snap/openstack-hypervisor/current", "/var/snap/openstack-hypervisor/common"
_DEVSTACK = "/etc/nova/nova-cpu.conf"
_COPIED_FROM = "/var/lib/kolla/config_files"  # In Kolla's, TripleO's and RHOSO's containers.
_SOCKETS = ("/run/libvirt/libvirt-sock", "/run/libvirt/virtqemud-sock")


@dataclass(frozen=True)
class Deployment:
    """What a nova-compute is, or would be, started with."""

    name: str
    arguments: Arguments
    root: Root = OURS
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    scripts: tuple[str, ...] = ()  # Beside one of these is Nova's package.
    process: Process | None = None
    copies: bool = False  # The arguments name files on the host, which a container may get.

    @property
    def copies_at_start(self) -> bool:
        """Its container puts the files in place, and only then becomes nova-compute by exec."""
        return self.process is not None and self.root.has(_COPIED_FROM)

    @property
    def release(self) -> int | None:
        return next(filter(None, (nova_compute.release(s, self.root) for s in self.scripts)), None)


def of(process: Process) -> Deployment:
    name = f"process {process.pid}" + (", in a container" if process.root != Root.of_host() else "")
    # One that was started by a relative or a bare name shows no more than that.
    unit = None if process.root.prefix else nova_compute.unit_command(OURS)
    scripts = (process.script, *(unit[:1] if unit else ()))
    return Deployment(name, process.arguments, process.root, process.environment, scripts, process)


def _files(*paths: str) -> Arguments:
    return tuple(("--config-file", path) for path in paths)


def known(host: Root) -> Iterator[Deployment]:
    """Those that this host has a sign of. The last is that of packages, which needs none."""
    if host.has(f"{_KOLLA}/nova.conf"):
        yield Deployment("Kolla-Ansible", _files(f"{_KOLLA}/nova.conf"), host, copies=True)
    for folder in _RHOSO:
        if names := sorted(glob.glob("*nova*.conf", root_dir=host.path(folder))):
            yield Deployment(
                "RHOSO", _files(*(f"{folder}/{name}" for name in names)), host, copies=True
            )
    if host.has(_TRIPLEO):
        yield Deployment("TripleO", _files(_TRIPLEO), host, copies=True)
    if host.has(main := f"{_SNAP_DATA}/etc/nova/nova.conf"):
        more = [("--config-dir", f"{main}.d")] if host.has(f"{main}.d") else []
        scripts = (f"{_SNAP}/bin/nova-compute", f"{_SNAP}/usr/bin/nova-compute")
        yield Deployment(
            "Sunbeam", (*_files(main), *more), host, {"SNAP_COMMON": _SNAP_DATA}, scripts
        )
    yield _installed(host)


def source_of(place: Deployment) -> Deployment | None:
    """The host's files, which that nova-compute's container copies at each start."""
    sources = (other for other in known(Root.of_host()) if other.copies)
    source = next(sources, None) if place.copies_at_start else None
    return replace(source, environment=place.environment) if source else None


def _installed(host: Root) -> Deployment:
    environment = nova_compute.idle_environment(host)
    scripts = ("/usr/local/bin/nova-compute", "/usr/bin/nova-compute")
    if unit := nova_compute.unit_command(host):
        return Deployment("nova-compute's systemd unit", unit[1], host, environment, unit[:1])
    if host.has(_DEVSTACK):
        return Deployment("devstack", _files(_DEVSTACK), host, environment, scripts)
    if host.has("/etc/init.d/nova-compute"):
        paths = filter(host.has, ("/etc/nova/nova.conf", "/etc/nova/nova-compute.conf"))
        return Deployment("Debian's init script", _files(*paths), host, environment, scripts)
    return Deployment("oslo.config's usual places", (), host, environment, scripts)


def libvirt_uri(uri: str, place: Deployment, files: tuple[str, ...]) -> str:
    """Nova's URI, with the socket, the secret and the keys that it would find in its own root."""
    base, _, query = uri.partition("?")
    given, root = dict(parse_qsl(query)), place.root
    for name in PATHS.intersection(given):
        given[name] = root.path(given[name])
    found = {}
    # Kolla-Ansible keeps these beside the host's nova.conf, and copies them into the container.
    beside = [*map(os.path.dirname, files), Root.of_host().path(_KOLLA)]
    home = place.environment.get("HOME", "/nonexistent")
    secrets = [
        root.path(place.environment.get("LIBVIRT_AUTH_FILE", "/nonexistent")),
        root.path(f"{home}/.config/libvirt/auth.conf"),
        *(f"{folder}/auth.conf" for folder in beside),
        root.path("/etc/libvirt/auth.conf"),
    ]
    if secret := next(filter(os.path.isfile, secrets), None):
        found["authfile"] = secret
    keys = [folder for folder in beside if os.path.isfile(f"{folder}/clientkey.pem")]
    if keys and base.startswith("qemu+tls:"):
        found["pkipath"] = keys[0]
    if base == DEFAULT_URI and not any(map(OURS.has, _SOCKETS)):
        snap = place.environment.get("SNAP_COMMON", "")
        sockets = (root.path(prefix + path) for prefix in (snap, "") for path in _SOCKETS)
        if socket := next(filter(os.path.exists, sockets), None):
            base, found["socket"] = "qemu+unix:///system", socket
    query = urlencode({**found, **given}, safe="/", quote_via=quote)
    return f"{base}?{query}" if query else base


def libvirt_files(uri: str) -> list[tuple[str, str]]:
    """The parameters that name a file, and so are no secret."""
    return [(name, path) for name, path in parse_qsl(uri.partition("?")[2]) if name in PATHS]
