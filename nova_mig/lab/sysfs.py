"""The GPU model as the files of /sys."""

import errno
import functools
import itertools
import posixpath
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path

from nova_mig.lab import udev, vfio
from nova_mig.lab.cards import VgpuType
from nova_mig.lab.driver import Driver
from nova_mig.lab.filesystem import Attribute, Entry, Symlink, Tree
from nova_mig.lab.gpu import Card, Vgpu
from nova_mig.model.address import PciAddress

_CLASS, _VGA = 0x030200, 0x030000  # The first is a 3D controller.
_SUBSYSTEM = 0x145F  # The same for every card.


def _constant(value: object) -> Attribute:
    data = value if isinstance(value, bytes) else f"{value}\n".encode()
    return Attribute(show=lambda: data)


def _home(address: PciAddress) -> str:
    return f"/devices/pci{address.rpartition(':')[0]}/{address}"


class Sysfs:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._groups = itertools.count()
        self._mdev_entries: dict[str, list[Entry]] = {}
        self._vf_entries: dict[PciAddress, list[Entry]] = {}
        self.tree = Tree(["/bus/mdev/devices", "/bus/pci/devices", "/devices/system", "/class/net"])
        self.tree.add([("/bus/pci/drivers/nvidia/bind", Attribute(store=self._bind))])
        for card in driver.machine.cards:
            self.tree.add(self._card(card))
            self._show_vfs(card)
        for vgpu in driver.machine.vgpus.values():
            if vgpu.card.mdevs:
                self._show_mdev(vgpu)
        driver.machine.on_change = self._changed
        driver.machine.on_vfs = self._vfs_changed

    def _device(self, home: str, bus: str, uevent: Attribute) -> Iterator[Entry]:
        name, group = posixpath.basename(home), f"/kernel/iommu_groups/{next(self._groups)}"
        Path("/dev/vfio", posixpath.basename(group)).touch()  # libvirtd looks for it.
        yield f"{home}/uevent", uevent
        yield f"{home}/subsystem", Symlink(f"/bus/{bus}")
        yield f"{home}/iommu_group", Symlink(group)
        yield f"{group}/devices/{name}", Symlink(home)
        yield f"/bus/{bus}/devices/{name}", Symlink(home)

    def _function(self, card: Card, address: PciAddress) -> Iterator[Entry]:
        home, device = _home(address), int(card.product.device_id, 16)
        vendor = int(card.product.vendor_id, 16)
        uevent = _constant(f"PCI_CLASS={_CLASS:X}\nPCI_SLOT_NAME={address}")
        for path, entry in self._device(home, "pci", uevent):
            if "iommu_group" not in path or "no-iommu" not in card.quirks:
                yield path, entry
        yield f"{home}/vendor", _constant(f"{vendor:#06x}")
        yield f"{home}/device", _constant(f"{device:#06x}")
        yield f"{home}/subsystem_vendor", _constant(f"{vendor:#06x}")
        yield f"{home}/subsystem_device", _constant(f"{_SUBSYSTEM:#06x}")
        yield (
            f"{home}/class",
            _constant(f"{_VGA if 'display-mode' in card.quirks else _CLASS:#08x}"),
        )
        yield f"{home}/numa_node", _constant(0)
        header = struct.pack("<HHII", vendor, device, 0, _CLASS << 8)
        yield f"{home}/config", _constant(header.ljust(256, b"\0"))

    def _binding(self, address: PciAddress, driver: str | None) -> Iterator[Entry]:
        if driver:
            yield f"{_home(address)}/driver", Symlink(f"/bus/pci/drivers/{driver}")
            yield f"/bus/pci/drivers/{driver}/{address}", Symlink(_home(address))

    def _bind(self, address: str) -> None:
        with self._driver.lock:
            cards = self._driver.machine.cards
            card = next((card for card in cards if card.address == address), None)
            if card is None or card.driver:
                raise OSError(errno.EBUSY if card else errno.ENODEV, "it cannot be bound")
            card.driver = "nvidia"
            self._vfs_changed(card)

    def _card(self, card: Card) -> Iterator[Entry]:
        home = _home(card.address)
        yield from self._function(card, card.address)
        # The lab's NVML reads this to hang. No signal ends a read that FUSE has taken up.
        yield f"{home}/lab_wait", Attribute(show=functools.partial(self._wait, card))
        total = card.product.vf_count or card.product.claimed_vfs
        if total and "display-mode" not in card.quirks:
            yield f"{home}/sriov_totalvfs", _constant(total)
            yield f"{home}/sriov_numvfs", Attribute(show=lambda: b"%d\n" % len(card.vfs))

    def _vfs(self, card: Card) -> Iterator[Entry]:
        home = _home(card.address)
        yield from self._binding(card.address, card.driver)
        for number, vf in enumerate(card.vfs):
            yield from self._function(card, vf)
            yield from self._binding(vf, card.driver if card.mdevs else card.vf_driver)
            yield f"{home}/virtfn{number}", Symlink(_home(vf))
            yield f"{_home(vf)}/physfn", Symlink(home)
        for parent in card.parents:
            if not card.mdevs:
                yield from vfio.files(self._driver, card, parent, _home(parent))
                continue
            yield f"/class/mdev_bus/{parent}", Symlink(_home(parent))
            for kind in card.product.types:
                yield from self._type(card, parent, kind)

    def _show_vfs(self, card: Card) -> None:
        self._vf_entries[card.address] = entries = list(self._vfs(card))
        self.tree.add(entries)

    def _vfs_changed(self, card: Card) -> None:
        if not card.possible_vfs:
            return
        former = [path for path, _ in self._vf_entries[card.address]]
        homes = [_home(vf) for vf in card.possible_vfs if f"{_home(vf)}/physfn" in former]
        self.tree.remove([*former, *homes])
        for home in homes:
            udev.announce("remove", "pci", home)
        self._show_vfs(card)
        for vf in card.vfs:
            udev.announce("add", "pci", _home(vf), PCI_CLASS=f"{_CLASS:X}", PCI_SLOT_NAME=vf)

    def _type(self, card: Card, parent: PciAddress, kind: VgpuType) -> Iterator[Entry]:
        home = f"{_home(parent)}/mdev_supported_types/{kind.id}"
        description = (
            f"num_heads=1, frl_config=60, framebuffer={kind.framebuffer_gb * 1024}M, "
            f"max_resolution=4096x2400, max_instance={kind.max_instances}"
        )
        available = functools.partial(self._available, card, parent, kind)
        create = functools.partial(self._create, card, parent, kind)
        yield f"{home}/name", _constant(kind.name)
        yield f"{home}/description", _constant(description)
        yield f"{home}/device_api", _constant("vfio-pci")
        yield f"{home}/available_instances", Attribute(show=available)
        yield f"{home}/create", Attribute(store=create)
        yield f"{home}/devices", None

    def _show_mdev(self, vgpu: Vgpu) -> None:
        home = f"{_home(vgpu.parent)}/{vgpu.uuid}"
        kind = f"{_home(vgpu.parent)}/mdev_supported_types/{vgpu.type.id}"
        announce = functools.partial(self._announce, vgpu)
        uevent = Attribute(show=lambda: b"DRIVER=nvidia-vgpu-vfio\n", store=announce)
        self._mdev_entries[vgpu.uuid] = entries = [
            (home, None),
            (f"{home}/mdev_type", Symlink(kind)),
            (f"{home}/remove", Attribute(store=functools.partial(self._remove, vgpu))),
            (f"{kind}/devices/{vgpu.uuid}", Symlink(home)),
            *self._device(home, "mdev", uevent),
        ]
        self.tree.add(entries)

    def _changed(self, action: str, vgpu: Vgpu) -> None:
        if not vgpu.card.mdevs:
            return
        if action == "add":
            self._show_mdev(vgpu)
        else:
            self.tree.remove(path for path, _ in reversed(self._mdev_entries.pop(vgpu.uuid)))
        self._announce(vgpu, action)

    def _announce(self, vgpu: Vgpu, action: str) -> None:
        """Before about 8.7, libvirt can miss a new mdev. Here it is then not told."""
        if action != "add" or not vgpu.card.spend("libvirt-misses"):
            udev.announce(action, "mdev", f"{_home(vgpu.parent)}/{vgpu.uuid}")

    def _wait(self, card: Card) -> bytes:
        with self._driver.lock:
            self._driver.enter(card)
        return b""

    def _available(self, card: Card, parent: PciAddress, kind: VgpuType) -> bytes:
        with self._driver.lock:
            self._driver.enter(card)
            return b"%d\n" % card.available(parent, kind)

    def _create(self, card: Card, parent: PciAddress, kind: VgpuType, text: str) -> None:
        try:
            name = str(uuid.UUID(text))
        except ValueError:
            raise OSError(errno.EINVAL, "not a UUID") from None
        with self._driver.lock:
            self._driver.enter(card)
            self._driver.machine.create(parent, kind.id, name)

    def _remove(self, vgpu: Vgpu, text: str) -> None:
        with self._driver.lock:
            if text == "0":
                return
            # The kernel takes the links away first, and then waits until the guest lets go.
            if vgpu.open:
                paths = (path for path, _ in self._mdev_entries[vgpu.uuid])
                own = ("mdev_type", "remove", f"devices/{vgpu.uuid}")
                self.tree.remove([path for path in paths if path.endswith(own)])
            self._driver.lock.wait_for(lambda: not (vgpu.open or self._driver.is_stuck(vgpu.card)))
            if vgpu in vgpu.card.vgpus:
                self._driver.machine.remove(vgpu)
