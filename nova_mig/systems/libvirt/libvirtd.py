"""Domains and mdev definitions through libvirt."""

import contextlib
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import tenacity

from nova_mig.errors import Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Domain, mdev_daemon
from nova_mig.systems.libvirt import daemons, domain_xml
from nova_mig.systems.libvirt.libvirt_link import Link, module
from nova_mig.systems.linux import deadline
from nova_mig.systems.nvidia import sysfs

T = TypeVar("T")
_DESTROYS = 6_005_000
_DEFINES = 7_008_000  # Definitions came with 7.3, but autostart and isPersistent only with 7.8.
_FLICKER_SECONDS = 3  # A device that was just defined can vanish from libvirt for 1.2 s.


class NotShown(Unavailable):
    """libvirt answers, but does not show a change that sysfs does."""


def _device_name(uuid: str) -> str:
    return "mdev_" + uuid.replace("-", "_")


def _described(name: str, text: str) -> Vgpu:
    """As far as its XML tells. That is all there is, in a libvirt that cannot define."""
    xml = ET.fromstring(text)
    kind, active = xml.find("capability/type"), xml.find("path") is not None
    return Vgpu(
        uuid=name[5:41].replace("_", "-"),
        # A definition whose VF is gone has the parent "computer", but its name tells.
        vf=PciAddress.from_libvirt(xml.findtext("parent", ""))
        or PciAddress.from_libvirt("pci" + name[41:]),
        type="" if kind is None else kind.get("id", ""),
        active=active,
        defined=not active,
        autostart=False,
    )


class Libvirt:
    def __init__(self, uri: str, seconds: float) -> None:
        self._link, self._seconds = Link(uri, seconds), seconds
        self._call = self._link.call

    def close(self) -> None:
        self._link.close()

    def _retried(self, call: Callable[[], T]) -> T:
        """For calls that meet a domain or device as it goes, or as it flickers.

        While libvirtd rereads mdevctl, a device that was just defined can also look transient.
        """

        def vanished(error: BaseException) -> bool:
            libvirt = module()
            gone = (
                libvirt.VIR_ERR_NO_NODE_DEVICE,
                libvirt.VIR_ERR_NO_DOMAIN,
                libvirt.VIR_ERR_OPERATION_INVALID,
            )
            return isinstance(error, libvirt.libvirtError) and error.get_error_code() in gone

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(vanished),
            wait=tenacity.wait_fixed(0.05),
            stop=tenacity.stop_after_delay(_FLICKER_SECONDS),
            reraise=True,
        )
        return self._call(lambda: retrying(call))

    def hostname(self) -> str:
        return self._call(lambda: str(self._link.connection.getHostname()))

    def domains(self) -> tuple[Domain, ...]:
        found = self._retried(
            lambda: list(map(self._domain, self._link.connection.listAllDomains()))
        )
        return tuple(sorted(found, key=lambda domain: domain.uuid))

    def _domain(self, domain: Any) -> Domain:
        libvirt = module()
        state, reason = domain.state()
        running = state != libvirt.VIR_DOMAIN_SHUTOFF
        xml = domain_xml.parse(domain.XMLDesc(0))
        every = [xml]
        if running:
            every.append(domain_xml.parse(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)))
        elif domain.hasManagedSaveImage():  # It resumes with the devices that it had then.
            # An image that cannot be read cannot be resumed either.
            with contextlib.suppress(libvirt.libvirtError):
                every.append(domain_xml.parse(domain.managedSaveGetXMLDesc()))
        arrivals = (libvirt.VIR_DOMAIN_PAUSED_MIGRATION, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP)
        return Domain(
            uuid=domain.UUIDString(),
            name=domain.name(),
            running=running,
            arriving=state == libvirt.VIR_DOMAIN_PAUSED and reason in arrivals,
            mdevs=tuple(sorted(set().union(*map(domain_xml.mdevs, every)))),
            live_mdevs=tuple(sorted(domain_xml.mdevs(xml))) if running else (),
            project=domain_xml.from_nova(xml, "owner/project", "uuid"),
            flavor=domain_xml.from_nova(xml, "flavor", "name"),
            devices=tuple(sorted(set().union(*map(domain_xml.devices, every)))),
            live_devices=tuple(sorted(domain_xml.devices(xml))) if running else (),
        )

    def _mdevs(self, prefix: str = "", in_sysfs: Iterable[Vgpu] = ()) -> list[Vgpu]:
        known = {f"{_device_name(m.uuid)}{m.vf.libvirt_name[3:]}": m for m in in_sysfs if m.vf}
        # listAllDevices would save calls, but has libvirtd read every device's sysfs again.
        names = self._link.connection.listDevices("mdev")
        return [self._mdev(name, known.get(name)) for name in names if name.startswith(prefix)]

    def _mdev(self, name: str, in_sysfs: Vgpu | None) -> Vgpu:
        device = self._link.connection.nodeDeviceLookupByName(name)
        if self._link.version < _DEFINES:
            return _described(name, device.XMLDesc(0))
        return replace(
            in_sysfs or _described(name, device.XMLDesc(0)),
            active=bool(device.isActive()),
            defined=bool(device.isPersistent()),
            autostart=bool(device.autostart()),
        )

    def mdevs(self, in_sysfs: Sequence[Vgpu] = ()) -> list[Vgpu]:
        """For those that sysfs has shown, libvirt is not asked for their parents and types."""
        return self._retried(lambda: self._mdevs(in_sysfs=in_sysfs))

    def _is_active(self, uuid: str) -> bool:
        return any(mdev.active for mdev in self._retried(lambda: self._mdevs(_device_name(uuid))))

    def still_missed(self, uuids: set[str]) -> set[str]:
        """Those of these mdevs that libvirt does not come to list as active, while they exist."""
        missed = set(uuids)

        def all_are_listed() -> bool:
            missed.difference_update([u for u in missed if not sysfs.mdev(u) or self._is_active(u)])
            return not missed

        deadline.comes_true(all_are_listed, _FLICKER_SECONDS)
        return missed

    def _device(self, mdev: Vgpu) -> Any:
        """libvirt 7.7 added the parent to a device's name."""
        name = _device_name(mdev.uuid)
        if mdev.vf and name not in self._link.connection.listDevices("mdev"):
            name += mdev.vf.libvirt_name.removeprefix("pci")
        return self._link.connection.nodeDeviceLookupByName(name)

    def daemon_version(self) -> int:
        return self._call(lambda: self._link.daemon_version)

    def qemu_version(self) -> int | None:
        def ask() -> int | None:
            try:
                return int(self._link.connection.getVersion()) or None
            except module().libvirtError:  # It finds no emulator.
                return None

        return self._call(ask)

    def may_write(self) -> bool:
        """libvirt checks that before it reads the XML, which here describes nothing."""

        def ask() -> bool:
            try:
                self._link.connection.nodeDeviceCreateXML("<nothing/>", 0)
            except module().libvirtError as error:
                return bool(error.get_error_code() != module().VIR_ERR_OPERATION_DENIED)
            return True

        return self._call(ask)

    def can_destroy(self) -> bool:
        return self._call(lambda: self._link.version >= _DESTROYS)

    def can_define(self) -> bool:
        return self._call(lambda: self._link.version >= _DEFINES)

    def define(self, mdev: Vgpu) -> None:
        assert mdev.vf
        device = ET.Element("device")
        ET.SubElement(device, "parent").text = mdev.vf.libvirt_name
        capability = ET.SubElement(device, "capability", type="mdev")
        ET.SubElement(capability, "type", id=mdev.type)
        ET.SubElement(capability, "uuid").text = mdev.uuid
        if not self._retried(lambda: self._device(mdev).isPersistent()):
            parent = mdev.vf.libvirt_name  # libvirt may not yet know a VF that is new.
            self._retried(lambda: self._link.connection.nodeDeviceLookupByName(parent).name())
            xml = ET.tostring(device, encoding="unicode")
            self._call(lambda: self._link.connection.nodeDeviceDefineXML(xml, 0))
        self._retried(lambda: self._device(mdev).setAutostart(True))

    def undefine(self, mdev: Vgpu) -> None:
        self._retried(lambda: self._device(mdev).undefine(0))

    def destroy(self, mdev: Vgpu) -> None:
        self._retried(lambda: self._device(mdev).destroy())

    def wait_until_shown(self, mdev: Vgpu) -> None:
        """Nova reads through libvirt, which follows sysfs and mdevctl with a delay."""
        wanted = [mdev] if mdev.active or mdev.defined else []
        if self._link.version < _DEFINES:  # It cannot tell whether an active mdev is defined.
            wanted = [replace(m, defined=not m.active, autostart=False) for m in wanted]

        def is_shown() -> bool:
            shown = self._retried(lambda: self._mdevs(_device_name(mdev.uuid)))
            return [found for found in shown if found.vf == mdev.vf] == wanted

        if not deadline.comes_true(is_shown, self._seconds):
            raise NotShown(
                f"libvirt does not show the change to mdev {mdev.uuid} after "
                f"{self._seconds:g} s, so Nova does not see it. "
                f"Restart {mdev_daemon(daemons.are_modular())}."
            )
