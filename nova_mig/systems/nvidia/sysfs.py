"""Cards, VFs and mdevs in sysfs."""

import contextlib
import errno
import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu, VgpuParent

_DEVICES = Path("/sys/bus/pci/devices")
_PARENTS = Path("/sys/class/mdev_bus")
_MDEVS = Path("/sys/bus/mdev/devices")
_BIND = Path("/sys/bus/pci/drivers/nvidia/bind")
_NVIDIA = "0x10de"
_DISPLAY_CLASS, _VGA_CLASS = "0x03", "0x0300"
_TYPE = re.compile(r"[\w-]{1,64}")
_PAGE = 1 << 16


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:  # The mdev module is not loaded.
        return []


def _link(path: Path) -> str | None:
    try:
        return os.path.basename(os.readlink(path))
    except FileNotFoundError:
        return None


def _text(path: Path) -> str:
    """An attribute comes whole in one read. open() would make five more system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _PAGE).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


# The kernel answers the functions down to the next comment itself, so they cannot hang.


def gpus() -> tuple[list[Gpu], list[PciAddress]]:
    """NVIDIA's cards, not yet asked anything, and the mdev parents of other vendors."""
    parents, cards = set(_names(_PARENTS)), []
    try:
        names = sorted(os.listdir(_DEVICES))
    except OSError as error:
        raise Unavailable(f"{_DEVICES}: {error.strerror}. Mount sysfs there.") from None
    vfs: dict[str | None, list[str]] = {}
    for name in names:
        vfs.setdefault(_link(_DEVICES / name / "physfn"), []).append(name)
    for name in vfs.get(None, ()):
        device = _DEVICES / name
        with contextlib.suppress(FileNotFoundError):  # Unplugged meanwhile.
            nvidia = _text(device / "vendor") == _NVIDIA
            if nvidia and _text(device / "class").startswith(_DISPLAY_CLASS):
                cards.append(_gpu(device, vfs.get(name, []), parents))
    ours = {vf.address for card in cards for vf in card.vfs}
    return cards, sorted(filter(None, map(PciAddress.parse, parents - ours)))


def _gpu(device: Path, vfs: list[str], parents: set[str]) -> Gpu:
    own = parents & {device.name, *vfs}
    typed = [] if own else [name for name in vfs if _current_type(name).exists()]
    vfio = bool(typed)
    # A T4 has sriov_totalvfs too, but is its own mdev parent and never gets a VF.
    takes_vfs = (device / "sriov_totalvfs").exists() and device.name not in parents
    return Gpu(
        address=PciAddress(device.name),
        driver=_link(device / "driver"),
        # Not sriov_numvfs: reading it takes the device's lock, which a stuck driver may hold.
        sriov_vfs=len(vfs) if takes_vfs else None,
        vfs=tuple(VgpuParent(PciAddress(name), ()) for name in (vfs if vfio else sorted(own))),
        hardware=None,
        fault=None,
        device_id=int(_text(device / "device"), 16),
        subsystem=int(_text(device / "subsystem_device"), 16) << 16
        | int(_text(device / "subsystem_vendor"), 16),
        vfio=vfio,
        vf_driver=_link(_current_type(typed[0]).parents[1] / "driver") if vfio else None,
        has_iommu=_link(device / "iommu_group") is not None,
        is_vga=_text(device / "class").startswith(_VGA_CLASS),
    )


def gpu(address: PciAddress) -> Gpu:
    for found in gpus()[0]:
        if found.address == address:
            return found
    raise Unavailable("the card has left the PCI bus")


def _current_type(vf: str) -> Path:
    return _DEVICES / vf / "nvidia/current_vgpu_type"


def is_writable(gpu: Gpu) -> bool:
    """Whether a vGPU could be made. A container's /sys is read-only unless it is told otherwise."""
    vf = gpu.vfs[0].address
    paths = [_current_type(vf)] if gpu.vfio else _types(vf).glob("*/create")
    return any(os.access(path, os.W_OK) for path in paths)


def _parent(uuid: str) -> PciAddress | None:
    try:
        return PciAddress.parse(os.readlink(_MDEVS / uuid).split("/")[-2])
    except FileNotFoundError:
        return None


def mdev(uuid: str) -> Vgpu | None:
    parent, kind = _parent(uuid), _link(_MDEVS / uuid / "mdev_type")
    return Vgpu(uuid, parent, kind, True, False, False) if kind else None


def mdevs() -> list[Vgpu]:
    return list(filter(None, map(mdev, _names(_MDEVS))))


def is_being_removed(uuid: str, parent: PciAddress) -> bool:
    """The kernel takes an mdev's links away at once, and its folder when its guest lets go."""
    folder = _DEVICES / parent / uuid
    return folder.is_dir() and _link(folder / "mdev_type") is None


def announce(uuid: str) -> None:
    """Has the kernel tell udev, and so libvirt, of the mdev once more."""
    try:
        _store(_MDEVS / uuid / "uevent", "add")
    except OSError as error:
        raise Unavailable(f"sysfs answers '{error.strerror}'") from None


# These enter NVIDIA's driver and can hang for good. Only the child in gpu_child.py calls them.


def _types(vf: PciAddress) -> Path:
    return _DEVICES / vf / "mdev_supported_types"


def type_names(vf: PciAddress) -> dict[str, Callable[[], str]]:
    """Each type, with a function that reads its name."""
    folder = _types(vf)
    return {kind: functools.partial(_text, folder / kind / "name") for kind in _names(folder)}


def read_vf(vf: PciAddress, enabled_types: Iterable[str]) -> VgpuParent:
    available = []
    for kind in sorted(set(enabled_types)):
        if _TYPE.fullmatch(kind):  # It comes from nova.conf, and becomes part of a path.
            with contextlib.suppress(FileNotFoundError):
                available.append((kind, int(_text(_types(vf) / kind / "available_instances"))))
    return VgpuParent(vf, tuple(available))


def _store(path: Path, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def bind(address: PciAddress) -> None:
    _store(_BIND, address)


def _vgpu_type(vf: PciAddress) -> str | None:
    try:
        number = int(_text(_current_type(vf)))
    except FileNotFoundError:  # It is bound to another driver.
        return None
    return f"nvidia-{number}" if number else None


def read_vfio(vf: PciAddress, supported: Iterable[str], *, mig: bool) -> VgpuParent:
    """Only in MIG mode is gpu_instance_id valid."""
    folder, slice_id = _current_type(vf).parent, None
    if not folder.exists():
        return VgpuParent(vf, ())
    rows = re.findall(r"^\s*(\d+)\s*:", _text(folder / "creatable_vgpu_types"), re.MULTILINE)
    creatable, kind = {f"nvidia-{number}" for number in rows}, _vgpu_type(vf)
    try:
        slice_id = int(_text(folder / "gpu_instance_id")) if kind and mig else None
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):  # It is on no slice.
            raise
    available = ((name, int(name in creatable and not kind)) for name in sorted(supported))
    return VgpuParent(vf, tuple(available), kind, slice_id, (folder.parent / "vfio-dev").is_dir())


def vgpus_on(card: PciAddress) -> list[Vgpu]:
    """With mdevs or without."""
    found = gpu(card)
    vfs = [vf.address for vf in found.vfs]
    if found.vfio:
        return [Vgpu.on_vf(vf, kind) for vf in vfs if (kind := _vgpu_type(vf))]
    return [mdev for mdev in mdevs() if mdev.vf in vfs]


def _retype(vf: PciAddress, old: str | None, new: str | None) -> None:
    """It looks first, or a 0 would remove a vGPU that something else has just made."""
    if (now := _vgpu_type(vf)) != old:
        raise Unavailable(f"something else has left {vf} with {now or 'no vGPU'}")
    _store(_current_type(vf), new.removeprefix("nvidia-") if new else "0")
    if _vgpu_type(vf) != new:
        raise Unavailable("the driver accepted the type, but does not show it")


def create(vgpu: Vgpu) -> None:
    assert vgpu.vf
    if vgpu.vfio:
        _retype(vgpu.vf, None, vgpu.type)
    else:
        _store(_types(vgpu.vf) / vgpu.type / "create", vgpu.uuid)


def remove(vgpu: Vgpu) -> None:
    if vgpu.vf and vgpu.vfio:
        _retype(vgpu.vf, vgpu.type, None)
    else:
        _store(_MDEVS / vgpu.uuid / "remove", "1")
