"""What doctor checks of the cards, and of what NVIDIA's driver needs beside them."""

from collections.abc import Iterator

import psutil

from nova_mig.conf.options import Options
from nova_mig.errors import Unavailable
from nova_mig.model.checkup import Check, Result
from nova_mig.model.gpu import Gpu
from nova_mig.rules.host.join.cards import DRIVER, TYPELESS, typeless_fix
from nova_mig.rules.words import count, some
from nova_mig.systems.linux import systemd
from nova_mig.systems.nvidia import gpu_calls, sysfs

_MANAGER = "nvidia-vgpu-mgr"
# The other one hands the types to the driver and exits, so no process tells of it.
_UNITS = ("nvidia-vgpud.service", f"{_MANAGER}.service")


def examine(options: Options) -> Iterator[Check]:
    try:
        gpus = [gpu for gpu in sysfs.gpus()[0] if gpu.address not in options.exclude_addresses]
    except Unavailable as error:
        yield Check("cards", Result.FAILED, str(error))
        return
    if not gpus:
        yield Check("cards", Result.WARNING, "The host has no NVIDIA card that is not excluded.")
    bound = [gpu for gpu in gpus if gpu.driver == DRIVER]
    answers = {gpu.address: gpu for gpu in gpu_calls.read(bound, [], options.gpu_timeout)}
    yield from (_card(answers.get(gpu.address, gpu)) for gpu in gpus)
    yield from filter(None, map(_vfio_devices, answers.values()))
    if bound:
        yield _iommu(bound)
        yield _manager()


def _iommu(gpus: list[Gpu]) -> Check:
    """A card that is its own mdev parent, such as a T4, works without."""
    needy = [gpu.address for gpu in gpus if gpu.sriov_vfs is not None]
    if lacking := [address for address in needy if not sysfs.has_iommu(address)]:
        return Check(
            "IOMMU",
            Result.FAILED,
            f"It is off for {some(lacking, 3)}, so no server can start on a VF. Turn on VT-d or "
            "AMD-Vi in the firmware. On Intel, also boot with intel_iommu=on.",
        )
    return Check("IOMMU", Result.OK, "On" if needy else "Not needed, since no card has SR-IOV")


def _vfio_devices(gpu: Gpu) -> Check | None:
    if gpu.vf_driver in (None, "vfio-pci"):
        return None
    lacking = [vf for vf in gpu.vfs if not sysfs.is_known_to_vfio(vf.address)]
    cost = "so libvirt starts no server there. That folder needs Linux 6.1 or later."
    if typed := [vf.address for vf in lacking if vf.vgpu]:
        return Check("vfio-dev", Result.FAILED, f"sysfs has none for {some(typed, 3)}, {cost}")
    # The driver may make it only along with a vGPU.
    if lacking == list(gpu.vfs):
        unsure = f"No VF of {gpu.address} has it yet. Run this again once one has a vGPU."
        return Check("vfio-dev", Result.WARNING, unsure)
    return None


def _manager() -> Check:
    running = (process.info["name"] for process in psutil.process_iter(["name"]))
    if _MANAGER not in running:
        return Check(
            "vGPU manager",
            Result.FAILED,
            f"{_MANAGER} is not running, so no server with a vGPU can start. Install NVIDIA's "
            f"vGPU host driver, and run: systemctl enable --now {' '.join(_UNITS)}",
        )
    if off := [unit for unit in _UNITS if not systemd.enabled(unit)]:
        fix = f"It runs, but may not after a reboot. Run: systemctl enable {' '.join(off)}"
        return Check("vGPU manager", Result.WARNING, fix)
    return Check("vGPU manager", Result.OK, f"{_MANAGER} runs, and both services are enabled")


def _card(gpu: Gpu) -> Check:
    if gpu.fault:
        return Check(gpu.address, Result.FAILED, f"{gpu.fault}. Check nvidia-smi.")
    if gpu.hardware is None:
        return Check(gpu.address, Result.WARNING, f"Its driver is {gpu.driver}, not {DRIVER}.")
    hardware = gpu.hardware
    mode = f"MIG with {count(len(hardware.slices), 'slice')}" if hardware.mig else "MIG off"
    facts = f"{hardware.name}, {mode}, {count(len(hardware.types), 'type')}"
    if gpu.has_typeless_vfs:
        return Check(gpu.address, Result.FAILED, f"It {TYPELESS}. {typeless_fix(gpu.address)}")
    if not gpu.vfs:
        return Check(gpu.address, Result.WARNING, f"{facts}. It has no VFs: run sriov-manage -e.")
    framework = "mdevs" if gpu.has_mdevs else "vendor-specific VFIO"
    facts += f", {count(gpu.sriov_vfs or 0, 'VF')}, {framework}"
    if not sysfs.is_writable(gpu):
        return Check(gpu.address, Result.FAILED, f"{facts}. /sys is read-only: mount it writable.")
    return Check(gpu.address, Result.OK, facts)
