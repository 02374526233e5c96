"""What doctor checks of the cards, and of what NVIDIA's driver needs beside them."""

from collections.abc import Iterator
from dataclasses import replace

from nova_mig.conf.options import Options
from nova_mig.errors import Unavailable
from nova_mig.model.checkup import Check, Result
from nova_mig.model.finding import Severity
from nova_mig.model.gpu import Gpu
from nova_mig.model.managers import VGPU_MANAGER, VGPU_UNITS
from nova_mig.model.nova import NovaCompute
from nova_mig.rules.host.checks.readiness import OF_THE_LIBRARY
from nova_mig.rules.host.join import preconditions
from nova_mig.rules.host.join.cards import DRIVER, without_vfs
from nova_mig.rules.host.join.preconditions import Surroundings
from nova_mig.rules.nova import pci
from nova_mig.rules.words import count
from nova_mig.systems.linux import systemd
from nova_mig.systems.nvidia import gpu_calls, kernel_log, sysfs

_RESULTS = {Severity.ERROR: Result.FAILED, Severity.WARNING: Result.WARNING}


def examine(options: Options, nova: NovaCompute | None, host: Surroundings) -> Iterator[Check]:
    try:
        gpus = [gpu for gpu in sysfs.gpus()[0] if gpu.address not in options.exclude_addresses]
    except Unavailable as error:
        yield Check("cards", Result.FAILED, str(error))
        return
    if not gpus:
        yield Check("cards", Result.WARNING, "The host has no NVIDIA card that is not excluded.")
    bound, xids = [gpu for gpu in gpus if gpu.driver == DRIVER], dict(kernel_log.xids().by_card)
    answers = {
        gpu.address: replace(gpu, xids=xids.get(gpu.address, ()))
        for gpu in gpu_calls.read(bound, [], options.gpu_timeout)
    }
    yield from (_card(nova, answers.get(gpu.address, gpu)) for gpu in gpus)
    ours = [gpu for gpu in answers.values() if not _is_passed_whole(nova, gpu)]
    unmet = dict.fromkeys(
        pair
        for gpu in answers.values()
        for pair in preconditions.unmet(gpu, host, serves_vgpus=gpu in ours)
    )
    for each, breach in unmet:
        yield Check(each.check, _RESULTS[each.severity], f"{breach.message} {breach.fix}")
    failed = {each.check for each, _ in unmet}
    yield from (check for check in _when_met(ours, host) if check.name not in failed)


def _is_passed_whole(nova: NovaCompute | None, gpu: Gpu) -> bool:
    return bool(nova and not gpu.vfs and pci.offers_whole(nova, gpu))


def _when_met(gpus: list[Gpu], host: Surroundings) -> Iterator[Check]:
    """What to say of each precondition that no card fails."""
    if not gpus:
        return
    if told := [gpu.hardware.health.recovery_action for gpu in gpus if gpu.hardware]:
        source = "The driver has no verdict, so Xids count" if None in told else "By the driver"
        yield Check("health", Result.OK, f"{source}: no card that answers is sick")
    needed = any(gpu.sriov_vfs is not None for gpu in gpus)
    yield Check("IOMMU", Result.OK, "On" if needed else "Not needed, since no card has SR-IOV")
    yield _manager(host)
    parents = [gpu for gpu in gpus if gpu.vfs]
    if parents and host.libvirt_version:
        # A card without mdevs needs the later versions.
        lacking = host.lacking_for_live(has_mdevs=all(gpu.has_mdevs for gpu in parents))
        cold = (
            f"Servers with a vGPU can only migrate cold. Live needs {'; '.join(map(str, lacking))}"
        )
        yield Check(
            "migration", Result.OK, cold if lacking else "Nova, libvirt and QEMU allow a live one"
        )


def _manager(host: Surroundings) -> Check:
    if host.manager_runs is None:
        unseen = "Not to be seen from here. Give a container the host's processes."
        return Check("vGPU manager", Result.WARNING, unseen)
    if off := [unit for unit in VGPU_UNITS if not systemd.enabled(unit)]:
        fix = f"It runs, but may not after a reboot. Run: systemctl enable {' '.join(off)}"
        return Check("vGPU manager", Result.WARNING, fix)
    return Check("vGPU manager", Result.OK, f"{VGPU_MANAGER} runs, and both services are enabled")


def _card(nova: NovaCompute | None, gpu: Gpu) -> Check:
    if gpu.fault:
        fix = OF_THE_LIBRARY.get(gpu.nvml_error, "Check nvidia-smi.")
        return Check(gpu.address, Result.FAILED, f"{gpu.fault}. {fix}")
    if _is_passed_whole(nova, gpu) and not gpu.has_typeless_vfs:
        return Check(gpu.address, Result.OK, "device_spec passes it through whole")
    if gpu.hardware is None:
        return Check(gpu.address, Result.WARNING, f"Its driver is {gpu.driver}, not {DRIVER}.")
    hardware = gpu.hardware
    mode = f"MIG with {count(len(hardware.slices), 'slice')}" if hardware.mig else "MIG off"
    facts = f"{hardware.name}, {mode}, {count(len(hardware.types), 'type')}"
    if not gpu.vfs:
        cause, fix = without_vfs(nova, gpu)
        result = Result.FAILED if gpu.has_typeless_vfs else Result.WARNING
        return Check(gpu.address, result, f"{facts}. It {cause}. {fix}")
    framework = "mdevs" if gpu.has_mdevs else "vendor-specific VFIO"
    facts += f", {count(gpu.sriov_vfs or 0, 'VF')}, {framework}"
    if not sysfs.is_writable(gpu):
        return Check(gpu.address, Result.FAILED, f"{facts}. /sys is read-only: mount it writable.")
    return Check(gpu.address, Result.OK, facts)
