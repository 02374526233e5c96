"""Changes to a card itself. Any can hang, so only gpu_child.py uses this, under the card's lock."""

import ctypes
import subprocess
from typing import Any

import pynvml as nv

from nova_mig.errors import NEEDS_RESET, Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu
from nova_mig.model.layout import Profile, SlicePosition
from nova_mig.systems.linux import deadline
from nova_mig.systems.nvidia import nvml, sysfs

_TYPES_SECONDS = 10  # For the vGPU manager to take up new VFs.


def _require_empty(address: PciAddress, device: object) -> None:
    """Enabling VFs erases every slice, and a change of mode resets the card."""
    if sysfs.vgpus_on(address) or nvml.read(device, {}).slices:
        raise Unavailable("the card has slices or vGPUs, which that would erase")


def enable_mig(address: PciAddress) -> None:
    with nvml.opened(address) as device:
        if nv.nvmlDeviceGetMigMode(device)[0] == nv.NVML_DEVICE_MIG_ENABLE:
            return
        _require_empty(address, device)
        status = nv.nvmlDeviceSetMigMode(device, nv.NVML_DEVICE_MIG_ENABLE)
        if status == nv.NVML_ERROR_RESET_REQUIRED:
            raise Unavailable(f"{NEEDS_RESET} (nvidia-smi -i {address} -r)")
        if status == nv.NVML_ERROR_IN_USE:
            raise Unavailable(
                "MIG mode cannot change while another program, such as DCGM, has the card open"
            )
        if status != nv.NVML_SUCCESS:
            raise nv.NVMLError(status)
        if nv.nvmlDeviceGetMigMode(device)[0] != nv.NVML_DEVICE_MIG_ENABLE:
            raise Unavailable("the driver accepted MIG mode, but does not show it")


def enable_vfs(address: PciAddress, program: str) -> None:
    """sriov-manage's exit status says little, so the card is looked at afterwards."""
    with nvml.opened(address) as device:
        if sysfs.gpu(address).vfs:
            return
        if sysfs.gpu(address).sriov_vfs:
            raise Unavailable("something else is enabling its VFs, which offer no vGPU type yet")
        _require_empty(address, device)
    _sriov_manage(program, "-e", address)
    if not sysfs.gpu(address).sriov_vfs:
        raise Unavailable(f"{program} exits with 0, but has made no VF")
    if not deadline.comes_true(lambda: sysfs.gpu(address).vfs, _TYPES_SECONDS):
        # They would stay so, and sriov-manage leaves VFs that exist as they are.
        _sriov_manage(program, "-d", address)
        raise Unavailable("the new VFs offered no vGPU type. Check that nvidia-vgpu-mgr runs")


def _sriov_manage(program: str, flag: str, address: PciAddress) -> None:
    try:
        done = subprocess.run(
            [program, flag, address], capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise Unavailable(f"{program}: {error.strerror}") from None
    if sysfs.gpu(address).driver is None:  # It can fail while the card is unbound.
        sysfs.bind(address)
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).split())[-200:]
        raise Unavailable(f"{program} exits with {done.returncode}: {said}")


def _find(device: object, piece: SlicePosition) -> tuple[Profile, Any]:
    """Its profile, and its handle if it exists."""
    profile = next((p for p in nvml.read_profiles(device) if p.id == piece.profile_id), None)
    if profile is None:
        raise Unavailable(f"the card has no profile {piece.profile}")
    handles = nvml.instances(device, profile)
    starts = {nv.nvmlGpuInstanceGetInfo(handle).placement.start: handle for handle in handles}
    return profile, starts.get(piece.start)


def remove_slice(gpu: Gpu, piece: SlicePosition) -> None:
    """Safety rule 1, at the last moment: the driver itself lets an mdev lose its slice."""
    with nvml.opened(gpu.address) as device:
        names = sysfs.type_names(gpu.vfs[0].address) if gpu.vfs else {}
        hardware = nvml.read(device, names, vfio=gpu.vfio)
        others = [other for other in hardware.slices if other.place != piece]
        elsewhere = {uuid for other in others for uuid in other.guests}
        for mdev in sysfs.vgpus_on(gpu.address):
            kind = hardware.type(mdev.type)
            on = sysfs.read_vfio(mdev.vf, (), mig=True).slice_id if mdev.vf and mdev.vfio else None
            may_hold = kind is None or kind.profile_id == piece.profile_id
            if may_hold and mdev.uuid not in elsewhere and all(on != s.id for s in others):
                raise Unavailable(f"the slice may be that of the vGPU {mdev.uuid}")
        if handle := _find(device, piece)[1]:
            for compute in nvml.compute_instances(handle):
                nv.nvmlComputeInstanceDestroy(compute)
            nv.nvmlGpuInstanceDestroy(handle)


def add_slice(address: PciAddress, piece: SlicePosition) -> None:
    """Also finishes a slice whose compute instance is lacking, or is too small."""
    with nvml.opened(address) as device:
        profile, handle = _find(device, piece)
        place = ctypes.byref(nv.c_nvmlGpuInstancePlacement_t(piece.start, piece.size))
        create = nv.nvmlDeviceCreateGpuInstanceWithPlacement
        handle = handle or create(device, profile.id, place)
        spanning = nvml.spanning_profiles(handle, profile.compute_units)
        if not spanning:
            raise Unavailable(f"no compute instance fills a {piece.profile} slice")
        best, present = spanning[0], nvml.filling(handle, spanning)
        if present is None:
            nv.nvmlGpuInstanceCreateComputeInstance(handle, best.id)
        elif present.multiprocessorCount < best.multiprocessorCount:
            _enlarge(handle, present, best)


def _enlarge(handle: object, present: Any, best: Any) -> None:
    """An idle vGPU holds the slice and not its compute instance, so it can stay."""
    for compute in nvml.compute_instances(handle):
        nv.nvmlComputeInstanceDestroy(compute)
    try:
        nv.nvmlGpuInstanceCreateComputeInstance(handle, best.id)
    except nv.NVMLError:
        nv.nvmlGpuInstanceCreateComputeInstance(handle, present.id)
        raise
