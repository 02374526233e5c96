"""One card through NVML. Any call can hang for good, so only gpu_child.py uses this."""

import contextlib
import ctypes
import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pynvml as nv
import tenacity

from nova_mig.errors import NvmlFailure, Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import NvmlInfo, Slice, VgpuType, profile_of_type
from nova_mig.model.layout import Profile
from nova_mig.systems.nvidia import nvml_health

TypeNames = Mapping[str, Callable[[], str]]  # The types in sysfs, each with how to get its name.
_TIME_SLICED, _NO_PROFILE = 0xFFFFFFFF, -1
_ABSENT = {
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_NOT_FOUND,
}
# The driver may know more profile indexes than the installed pynvml has names for.
_PROFILE_INDEXES = range(max(32, nv.NVML_GPU_INSTANCE_PROFILE_COUNT))
_MEDIA_INDEXES = (7, 8)  # Those of 1g+me and 2g+me.
_MAX_PLACEMENTS = 64
_MISSING = "NVML is missing (libnvidia-ml.so.1 cannot be loaded)"
_HETEROGENEOUS_MODE_V1 = 0x1000008


@contextlib.contextmanager
def opened(address: PciAddress) -> Iterator[object]:
    """Opens this card alone, and briefly: enabling a card's VFs fails while it is open."""
    try:
        nv.nvmlInitWithFlags(nv.NVML_INIT_FLAG_NO_ATTACH)
        try:
            yield _find(address)
        finally:
            nv.nvmlShutdown()
    except nv.NVMLError as error:
        if error.value == nv.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise NvmlFailure(_MISSING, error.value) from None
        raise NvmlFailure(f"NVML answers '{error}'", error.value) from None


def _find(address: PciAddress) -> object:
    try:
        return nv.nvmlDeviceGetHandleByPciBusId(address.encode())
    except nv.NVMLError as error:
        if error.value != nv.NVML_ERROR_NOT_FOUND:
            raise
    # NVIDIA does not promise that every driver finds a card which it has not attached.
    nv.nvmlShutdown()
    nv.nvmlInit()
    return nv.nvmlDeviceGetHandleByPciBusId(address.encode())


def _optional(call: Callable[..., Any], *args: object) -> Any:
    """None where this card or driver has no such thing."""
    try:
        return call(*args)
    except nv.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


def _listed(call: Callable[..., Any], owner: object, key: int, kind: Any, room: int) -> list[Any]:
    items, count = (kind * room)(), ctypes.c_uint(room)
    call(owner, key, items, ctypes.byref(count))
    return list(items[: count.value])


def read(
    device: object, type_names: TypeNames, earlier: Sequence[NvmlInfo] = (), *, vfio: bool = False
) -> NvmlInfo:
    """Most calls describe profiles and vGPU types, which an earlier read of the card can tell."""
    mode = _optional(nv.nvmlDeviceGetMigMode, device)
    mig = bool(mode) and mode[0] == nv.NVML_DEVICE_MIG_ENABLE
    uuid, version = nv.nvmlDeviceGetUUID(device), _optional(nv.nvmlSystemGetDriverVersion)
    same = (
        old for old in earlier if (old.uuid, old.mig, old.driver_version) == (uuid, mig, version)
    )
    before = next(same, None)
    if before and before.profiles:
        profiles = list(before.profiles)
    else:
        profiles = read_profiles(device) if mig else []
    running = {vgpu: found for vgpu in _active_vgpus(device) if (found := _guest(vgpu, vfio))}
    guests = {mdev: slice_id for mdev, slice_id in running.values() if mdev}
    held = [(profile, instances(device, profile)) for profile in profiles]
    slices = sorted(_slices(device, held, guests) if mig else (), key=lambda s: s.start)
    places = [
        *(piece.place for piece in slices),
        *(place for profile in profiles for place in profile.places),
    ]
    card = NvmlInfo(
        name=nv.nvmlDeviceGetName(device),
        uuid=uuid,
        mig=mig,
        memory_units=max((place.start + place.size for place in places), default=0),
        slices=tuple(slices),
        types=(),
        open_mdevs=tuple(sorted(guests)),
        profiles=tuple(profile for profile in profiles if profile.starts),
        mig_pending=not mig and bool(mode) and mode[1] == nv.NVML_DEVICE_MIG_ENABLE,
        mixed_sizes=(
            any(_mixes("GpuInstance", handle) for _, handles in held for handle in handles)
            if mig
            else _mixes("Device", device)
        ),
        nameless_guests=len(running) - len(guests),
        driver_version=version,
        health=nvml_health.health(device),
        guests=tuple(nvml_health.guest(vgpu, mdev) for vgpu, (mdev, _) in running.items()),
    )
    numbers = set(_optional(nv.nvmlDeviceGetSupportedVgpus, device) or ())
    numbers |= {int(kind[7:]) for kind in type_names if re.fullmatch(r"nvidia-\d+", kind)}
    ids = [f"nvidia-{number}" for number in sorted(numbers)]
    if before and before.mixed_sizes == card.mixed_sizes and [k.id for k in before.types] == ids:
        return dataclasses.replace(card, types=before.types)
    described = _types(device, numbers, type_names, profiles)
    return dataclasses.replace(card, types=tuple(described))


def _active_vgpus(device: object) -> list[int]:
    """pynvml asks for the count and then for the list, and a guest can start between the two."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(nv.NVMLError_InsufficientSize),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    )
    return retrying(_optional, nv.nvmlDeviceGetActiveVgpus, device) or []


def _guest(vgpu: int, vfio: bool) -> tuple[str | None, int | None] | None:
    """Its mdev's UUID and its slice's ID, which VFIO does not tell. None if it has just stopped."""
    try:
        if vfio:
            nv.nvmlVgpuInstanceGetType(vgpu)
            return None, None
        uuid = nv.nvmlVgpuInstanceGetMdevUUID(vgpu).lower()
    except nv.NVMLError_NotFound:
        return None
    except nv.NVMLError:
        if vfio:
            return None, None
        raise
    return uuid, _optional(nv.nvmlVgpuInstanceGetGpuInstanceId, vgpu)


def _mixes(kind: str, handle: object) -> bool:
    """By hand, since the driver may be newer than the installed pynvml."""

    def ask() -> int:
        version_and_mode = (ctypes.c_uint * 2)(_HETEROGENEOUS_MODE_V1, 0)
        call = nv._nvmlGetFunctionPointer(f"nvml{kind}GetVgpuHeterogeneousMode")
        nv._nvmlCheckReturn(call(handle, version_and_mode))
        return int(version_and_mode[1])

    try:
        return bool(ask())
    except nv.NVMLError:  # It is off by default, and no reason to call a card unreadable.
        return False


def read_profiles(device: object) -> list[Profile]:
    call = nv.nvmlDeviceGetGpuInstanceProfileInfo
    for version in (2, 1):  # R470 has only version 1.
        asked = ((index, _optional(call, device, index, version)) for index in _PROFILE_INDEXES)
        if found := {index: info for index, info in asked if info}:
            smallest = min(info.memorySizeMB for info in found.values())
            named = {info.id: (info, _name(info, index, smallest)) for index, info in found.items()}
            return [_profile(device, info, name) for info, name in named.values()]
    raise Unavailable("NVML lists no MIG profile, though MIG mode is on")


def _name(info: Any, index: int, smallest_mib: int) -> str:
    """As nvidia-smi has it. Version 1 has none: there each size is a multiple of the smallest."""
    size = math.ceil(smallest_mib / 1024) * round(info.memorySizeMB / smallest_mib)
    variant = "+me" if index in _MEDIA_INDEXES else ""
    name = getattr(info, "name", None) or f"{info.sliceCount}g.{size}gb{variant}"
    return (name.decode() if isinstance(name, bytes) else name).removeprefix("MIG ")


def _profile(device: object, info: Any, name: str) -> Profile:
    call, kind = nv.nvmlDeviceGetGpuInstancePossiblePlacements, nv.c_nvmlGpuInstancePlacement_t
    places = _optional(_listed, call, device, info.id, kind, _MAX_PLACEMENTS) or ()
    size, starts = max((p.size for p in places), default=0), sorted(p.start for p in places)
    return Profile(info.id, name, info.sliceCount, info.instanceCount, size, tuple(starts))


def _slices(
    device: object, held: list[tuple[Profile, list[Any]]], guests: dict[str, int | None]
) -> Iterator[Slice]:
    uuids = {}
    for index in range(_optional(nv.nvmlDeviceGetMaxMigDeviceCount, device) or 0):
        if handle := _optional(nv.nvmlDeviceGetMigDeviceHandleByIndex, device, index):
            uuids[nv.nvmlDeviceGetGpuInstanceId(handle)] = _optional(nv.nvmlDeviceGetUUID, handle)
    for profile, handles in held:
        # Slices of one profile are alike in what they can hold.
        spanning = spanning_profiles(handles[0], profile.compute_units) if handles else []
        for handle in handles:
            info = nv.nvmlGpuInstanceGetInfo(handle)
            mdevs = sorted(uuid for uuid, number in guests.items() if number == info.id)
            present = filling(handle, spanning)
            sms = present.multiprocessorCount if present else None
            most = spanning[0].multiprocessorCount if spanning else None
            yield Slice(
                id=info.id,
                profile_id=profile.id,
                profile=profile.name,
                start=info.placement.start,
                size=info.placement.size,
                complete=sms is not None and sms == most,
                uuid=uuids.get(info.id),
                mdev=mdevs[0] if mdevs else None,
                sharers=tuple(mdevs[1:]),
                sms=sms,
                most_sms=most,
            )


def instances(device: object, profile: Profile) -> list[Any]:
    call, kind = nv.nvmlDeviceGetGpuInstances, nv.c_nvmlGpuInstance_t
    return _listed(call, device, profile.id, kind, max(1, profile.max_count))


def _compute_profiles(handle: object) -> Iterator[Any]:
    shared = nv.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    for index in range(max(8, nv.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)):
        call = nv.nvmlGpuInstanceGetComputeInstanceProfileInfo
        if info := _optional(call, handle, index, shared, 1):
            yield info


def spanning_profiles(handle: object, compute_units: int) -> list[Any]:
    """The kinds of compute instance that take all units of a slice, the largest first.

    A 1g slice with double memory has two: on an H100 NVL, of 26 and of 16 multiprocessors.
    """
    found = (info for info in _compute_profiles(handle) if info.sliceCount == compute_units)
    return sorted(found, key=lambda info: -info.multiprocessorCount)


def _compute_instances(handle: object, info: Any) -> list[Any]:
    call, kind = nv.nvmlGpuInstanceGetComputeInstances, nv.c_nvmlComputeInstance_t
    return _listed(call, handle, info.id, kind, max(1, info.instanceCount))


def compute_instances(handle: object) -> list[Any]:
    return [item for info in _compute_profiles(handle) for item in _compute_instances(handle, info)]


def filling(handle: object, spanning: list[Any]) -> Any:
    """The one of those kinds that the slice has, or None."""
    return next((info for info in spanning if _compute_instances(handle, info)), None)


def _types(
    device: object, numbers: set[int], names: TypeNames, profiles: list[Profile]
) -> Iterator[VgpuType]:
    counts = {profile.id: profile.max_count for profile in profiles}
    for number in sorted(numbers):
        kind = f"nvidia-{number}"
        name = (
            (kind in names and names[kind]()) or _optional(nv.nvmlVgpuTypeGetName, number) or kind
        )
        profile_id = _optional(nv.nvmlVgpuTypeGetGpuInstanceProfileId, number)
        if profile_id is None:
            profile_id = _profile_by_name(name, profiles)
        most = _optional(nv.nvmlVgpuTypeGetMaxInstances, device, number)
        size = _optional(nv.nvmlVgpuTypeGetFramebufferSize, number) if most else None
        slices = 1 if profile_id == _TIME_SLICED else counts.get(profile_id)
        yield VgpuType(
            id=kind,
            name=name,
            profile_id=None if profile_id == _TIME_SLICED else profile_id,
            per_slice=max(1, most // slices) if most and slices else 1,
            framebuffer_mib=size and size >> 20,
        )


def _profile_by_name(type_name: str, profiles: list[Profile]) -> int:
    """For a driver that does not tell. The sizes in the two names can differ by a little."""
    if (wanted := profile_of_type(type_name)) is None:
        return _TIME_SLICED
    units, size, variant = re.split(r"g\.|gb", wanted)
    distances = {
        profile.id: abs(int(match[1]) - int(size))
        for profile in profiles
        if (match := re.fullmatch(rf"{units}g\.(\d+)gb{re.escape(variant)}", profile.name))
    }
    # Outside MIG mode the driver lists no profile, but the type still needs one.
    return min(distances, key=distances.__getitem__, default=_NO_PROFILE)
