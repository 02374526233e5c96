"""Tries each connection and permission that nova-mig needs, and changes nothing."""

import contextlib
import os
import socket
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from nova_mig.conf.options import Options
from nova_mig.errors import Error, Unavailable
from nova_mig.host import doctor_cards, find_nova
from nova_mig.host.observe import own_tree
from nova_mig.model import managers
from nova_mig.model.checkup import Check, Result
from nova_mig.model.finding import Severity
from nova_mig.model.host import dotted
from nova_mig.rules.host.checks.managers import others
from nova_mig.rules.host.join.preconditions import Surroundings
from nova_mig.rules.nova import mapping
from nova_mig.rules.words import count
from nova_mig.systems.libvirt import libvirt_link, mdevctl
from nova_mig.systems.libvirt.libvirtd import Libvirt
from nova_mig.systems.linux import runtime, systemd
from nova_mig.systems.nova import deployments
from nova_mig.systems.nvidia import gpu_calls, manager, sysfs
from nova_mig.systems.openstack.placement import Placement
from nova_mig.systems.openstack.placement_api import PlacementApi


def examine(options: Options) -> Iterator[Check]:
    if os.geteuid() != 0:
        yield Check("user", Result.FAILED, "Only root may list MIG slices. Run this as root.")
        return
    nova, host = None, Surroundings(manager.runs())
    try:
        found = find_nova.find(options)
    except Error as error:
        yield Check("nova.conf", Result.FAILED, str(error))
        yield Check("libvirt", Result.FAILED, "Not tried, since nova.conf says where it is.")
        yield Check("Placement", Result.FAILED, "Not tried, since nova.conf has the credentials.")
    else:
        yield from _nova(found)
        nova, versions = found.nova, (yield from _services(found, options))
        host = Surroundings(host.manager_runs, nova.release, *versions, nova.permits_post_copy)
    yield from doctor_cards.examine(options, nova, host)
    for folder in (runtime.FOLDER, Path(options.state_dir)):
        yield _writable(folder)
    yield from _units(options)


def _attempt(name: str, call: Callable[[], str]) -> Check:
    try:
        return Check(name, Result.OK, call())
    except Error as error:
        return Check(name, Result.FAILED, str(error))


def _nova(found: find_nova.LocatedNova) -> Iterator[Check]:
    seen, name = found.nova, found.place.name
    if process := found.place.process:
        yield Check("nova-compute", Result.OK, f"{process.script}, process {process.pid}")
    else:
        unseen = "Not running, or not to be seen from here. So its files are taken as they are."
        yield Check("nova-compute", Result.WARNING, unseen)
    detail = f"{', '.join(found.conf.files)}, from {name}"
    if origin := deployments.source_of(found.place):
        detail += f". {origin.name} copies that from {origin.arguments[-1][1]}"
    rejected = (
        isinstance(r, mapping.Rejection) for r in mapping.readings(seen.config, seen.release)
    )
    if seen.config.mistakes or all(rejected):
        yield Check("nova.conf", Result.FAILED, f"{detail}. Nova rejects it: run nova-mig audit.")
    else:
        yield Check("nova.conf", Result.OK, detail)
    if seen.release:
        source = "nova_release" if seen.configured_release else "when it last ran"
        source = "its package" if seen.detected_release else source
        yield Check("release", Result.OK, f"Nova {seen.release}, from {source}")
    else:
        yield Check("release", Result.WARNING, "Not detected. Set nova_release in nova-mig.conf.")


def _services(
    found: find_nova.LocatedNova, options: Options
) -> Generator[Check, None, tuple[int | None, int | None]]:
    """Returns the versions of libvirt and of QEMU."""
    versions: tuple[int | None, int | None] = None, None
    requests = PlacementApi(found.conf, found.authorities, options.placement_timeout)
    with (
        contextlib.closing(Libvirt(found.libvirt_uri, options.libvirt_timeout)) as libvirt,
        contextlib.closing(Placement(requests)) as api,
    ):
        names = [socket.gethostname()]

        def domains() -> str:
            names.append(libvirt.hostname())
            source = "libvirt_uri" if options.libvirt_uri else "nova.conf"
            if not libvirt.may_write():
                raise Unavailable(f"The connection is read-only. Check {source}.")
            version = dotted(libvirt.daemon_version(), parts=2)
            return (
                f"{version} at {libvirt_link.shown(found.libvirt_uri)}, from {source}"
                f"{''.join(f', {k} {v}' for k, v in deployments.libvirt_files(found.libvirt_uri))}"
                f"; {count(len(libvirt.domains()), 'domain')}"
            )

        def tree() -> str:
            seen = own_tree(api, found.conf, names[-1])
            return f"{seen.root_name} has {count(len(seen.providers), 'VF provider')}"

        def writes() -> str:
            api.try_writes()
            return "Policy allows changes to providers"

        yield (check := _attempt("libvirt", domains))
        if check.result is Result.OK:
            yield _attempt("mdevctl", lambda: _mdevctl(libvirt))
            with contextlib.suppress(Unavailable):  # The check above or that of the cards says so.
                yield from _definitions(libvirt)
                versions = libvirt.daemon_version(), libvirt.qemu_version()
        yield (check := _attempt("Placement", tree))
        if check.result is Result.OK:
            yield _attempt("permissions", writes)
    return versions


def _has_no_mdevs() -> bool:
    parents = [gpu for gpu in sysfs.gpus()[0] if gpu.vfs]
    return bool(parents) and not any(gpu.has_mdevs for gpu in parents)


def _definitions(libvirt: Libvirt) -> Iterator[Check]:
    found = mdevctl.beside_libvirt()
    if (
        found
        and found.can_store
        and not found.lasts
        and libvirt.can_define()
        and not _has_no_mdevs()
    ):
        yield Check(
            "definitions",
            Result.WARNING,
            f"{found.daemon} keeps {mdevctl.FOLDER} inside its container, so replacing that "
            "loses every mdev's definition, and Nova then restores no server's mdev after a "
            f"reboot. Mount the host's {mdevctl.FOLDER} there, and enable {systemd.BOOT_UNIT}.",
        )


def _mdevctl(libvirt: Libvirt) -> str:
    if _has_no_mdevs():
        return "Not needed, since the driver has no mdevs"
    if not libvirt.can_destroy():
        return "Not needed: this libvirt does not use it, so mdevs change through sysfs"
    if (found := mdevctl.beside_libvirt()) is None:
        raise Unavailable("No libvirt daemon is to be seen. Give a container the host's processes.")
    if found.program is None:
        raise Unavailable(
            f"{found.daemon} has none, so it cannot remove an mdev. Install it there."
        )
    if libvirt.can_define() and not found.can_store:
        raise Unavailable(
            f"{found.daemon} cannot store mdevs. Give it a writable {mdevctl.FOLDER}."
        )
    return f"{found.program}, beside {found.daemon}"


def _writable(folder: Path) -> Check:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK):
        return Check("files", Result.OK, f"{folder} is writable")
    return Check("files", Result.FAILED, f"{folder} cannot be written. Make it a writable folder.")


def _units(options: Options) -> Iterator[Check]:
    if systemd.boot_unit_enabled():
        yield Check("boot unit", Result.OK, f"{systemd.BOOT_UNIT} is enabled")
    else:
        fix = f"Nothing of ours restores vGPUs at boot. Enable {systemd.BOOT_UNIT}."
        yield Check("boot unit", Result.WARNING, fix)
    if options.restore_hardware:
        yield _attempt("sriov-manage", lambda: gpu_calls.find_sriov_manage(options.sriov_manage))
    found = list(others(systemd.enabled(*managers.UNITS), options.slicing))
    for item in found:
        result = Result.OK if item.severity is Severity.INFO else Result.WARNING
        yield Check("other tools", result, f"{item.message} {item.fix}")
    if not found:
        yield Check("other tools", Result.OK, "None that nova-mig knows of is enabled")
