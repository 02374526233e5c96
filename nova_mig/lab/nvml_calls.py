"""NVML's functions, with their C arguments, over the GPU model."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import pynvml as nv

from nova_mig.lab.cards import Profile, VgpuType
from nova_mig.lab.driver import Driver
from nova_mig.lab.gpu import Card, Instance, InUse, NoRoom, Vgpu
from nova_mig.model.address import PciAddress

T = TypeVar("T")
UINT = 0xFFFFFFFF  # The upper half of a register that holds an int is undefined.
_COMPUTE_INDEX = {1: 0, 2: 1, 3: 2, 4: 3, 7: 4}
_VARIANT_INDEX = {
    (1, "+me"): 7, (2, "+me"): 8, (1, "+gfx"): 10, (2, "+gfx"): 11, (4, "+gfx"): 12,
    (1, "-me"): 13, (2, "-me"): 14, (1, "+me.all"): 15, (2, "+me.all"): 16,
}  # fmt: skip
_DOUBLE_MEMORY_INDEX, _LARGER_COMPUTE_INDEX = 9, 7
_STOPPED_GUEST = 0xDEAD
OLDER_DRIVERS = {"r470": "470.82", "r550": "550.163.01"}  # They have no recovery action.

ALL: dict[str, Callable[..., None]] = {}


def _card_of(thing: Any) -> Any:
    return thing if isinstance(thing, Card) else thing.card


class Memory(Protocol):
    def read(self, pointer: int) -> int: ...
    def read_string(self, pointer: int) -> str: ...
    def write(self, pointer: int, value: int | str | bytes | ctypes.Structure) -> None: ...
    def hang(self, card: Card) -> None: ...


class Caller:
    """The handles and memory of one client. An Instance also stands for its CI and MIG device."""

    def __init__(self, driver: Driver, memory: Memory) -> None:
        self.driver, self.memory, self.write = driver, memory, memory.write
        self._handles: list[Card | Instance | Vgpu | None] = [None]

    @property
    def cards(self) -> list[Card]:
        bound = (card for card in self.driver.machine.cards if card.driver == "nvidia")
        return [card for card in bound if card.product.vendor_id == "10de"]

    def handle(self, thing: Card | Instance | Vgpu) -> int:
        if thing not in self._handles:
            self._handles.append(thing)
        return self._handles.index(thing)

    def give(self, pointer: int, things: Sequence[Card | Instance]) -> None:
        self.write(pointer, b"".join(struct.pack("P", self.handle(thing)) for thing in things))

    def give_list(self, count: int, pointer: int, numbers: list[int]) -> None:
        room = self.memory.read(count)
        self.write(count, len(numbers))
        if room < len(numbers):
            raise nv.NVMLError(nv.NVML_ERROR_INSUFFICIENT_SIZE)
        self.write(pointer, struct.pack(f"={len(numbers)}I", *numbers))

    def get(self, handle: int, kind: type[T] | tuple[type[T], ...]) -> T:
        handle &= UINT
        if handle == _STOPPED_GUEST:
            raise nv.NVMLError(nv.NVML_ERROR_NOT_FOUND)
        thing = self._handles[handle] if handle < len(self._handles) else None
        if thing is None or not isinstance(thing, kind):
            raise nv.NVMLError(nv.NVML_ERROR_INVALID_ARGUMENT)
        card = _card_of(thing)
        self.driver.clients.setdefault(self, set()).add(card)
        if self.driver.is_stuck(card):
            self.memory.hang(card)
        if card.fault:
            raise nv.NVMLError(nv.NVML_ERROR_GPU_IS_LOST)
        if isinstance(thing, Instance) and thing not in card.instances:
            raise nv.NVMLError(nv.NVML_ERROR_INVALID_ARGUMENT)
        return thing

    def profile(self, card: Card, matches: Callable[[Profile], bool]) -> Profile:
        found = [profile for profile in card.product.profiles if card.mig and matches(profile)]
        return first(found, nv.NVML_ERROR_NOT_SUPPORTED)

    def vgpu_type(self, number: int) -> VgpuType:
        name = f"nvidia-{number & UINT}"
        return first([t for card in self.cards for t in card.product.types if t.id == name])


def first(found: Sequence[T], status: int = nv.NVML_ERROR_INVALID_ARGUMENT) -> T:
    if not found:
        raise nv.NVMLError(status)
    return found[0]


def _index(profile: Profile) -> int:
    """The enum value under which the driver lists a profile, which is not its ID."""
    if profile.has_double_memory:
        return _DOUBLE_MEMORY_INDEX
    variant = profile.name.partition("gb")[2]
    units = profile.compute_units
    return _VARIANT_INDEX[units, variant] if variant else _COMPUTE_INDEX[units]


def export(call: Callable[..., None]) -> Callable[..., None]:
    ALL[call.__name__] = call
    return call


@export
def nvmlInitWithFlags(c: Caller, flags: int) -> None:
    """It opens every card, unless it is told to wait until one is used."""
    first(c.cards, nv.NVML_ERROR_DRIVER_NOT_LOADED)
    if any("newer-library" in card.quirks for card in c.cards):
        raise nv.NVMLError(nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    c.driver.clients[c] = set() if flags & nv.NVML_INIT_FLAG_NO_ATTACH else set(c.cards)


@export
def nvmlShutdown(c: Caller) -> None:
    c.driver.clients.pop(c, None)


@export
def nvmlSystemGetDriverVersion(c: Caller, out: int) -> None:
    quirks = (quirk for card in c.cards for quirk in card.quirks if quirk in OLDER_DRIVERS)
    c.write(out, OLDER_DRIVERS.get(next(quirks, ""), "580.126.09"))


@export
def nvmlDeviceGetCount_v2(c: Caller, out: int) -> None:
    c.write(out, len(c.cards))


@export
def nvmlDeviceGetHandleByIndex_v2(c: Caller, index: int, out: int) -> None:
    c.give(out, [first(c.cards[index & UINT :])])


@export
def nvmlDeviceGetHandleByPciBusId_v2(c: Caller, text: int, out: int) -> None:
    address = PciAddress.parse(c.memory.read_string(text))
    found = [card for card in c.cards if card.address == address]
    c.give(out, [first(found, nv.NVML_ERROR_NOT_FOUND)])


@export
def nvmlDeviceGetPciInfo_v3(c: Caller, device: int, out: int) -> None:
    card = c.get(device, Card)
    bus_id = card.address.upper().encode()
    pci_id = int(card.product.device_id + "10de", 16)
    c.write(out, nv.nvmlPciInfo_t(busId=b"0000" + bus_id, busIdLegacy=bus_id, pciDeviceId=pci_id))


@export
def nvmlDeviceGetName(c: Caller, device: int, out: int) -> None:
    c.write(out, c.get(device, Card).product.name)


@export
def nvmlDeviceGetUUID(c: Caller, device: int, out: int) -> None:
    thing: Any = c.get(device, (Card, Instance))
    c.write(out, thing.uuid)


@export
def nvmlDeviceGetMigMode(c: Caller, device: int, current: int, pending: int) -> None:
    card = c.get(device, Card)
    first(card.product.profiles, nv.NVML_ERROR_NOT_SUPPORTED)
    c.write(current, card.mig)
    c.write(pending, card.mig or card.mig_pending)


@export
def nvmlDeviceSetMigMode(c: Caller, device: int, mode: int, status: int) -> None:
    card = c.get(device, Card)
    first(card.product.profiles, nv.NVML_ERROR_NOT_SUPPORTED)
    wanted = bool(mode & UINT)
    if card.mig != wanted and (card.instances or card.vgpus or (card.mig and card.vfs)):
        raise InUse
    if c.driver.is_open(card, but_for=c):
        card.mig_pending, activation = wanted, nv.NVML_ERROR_IN_USE
    elif card.needs_reset:
        card.mig_pending, activation = wanted, nv.NVML_ERROR_RESET_REQUIRED
    else:
        card.mig, card.mig_pending, activation = wanted, False, nv.NVML_SUCCESS
    c.write(status, activation)


def _profile_info(c: Caller, device: int, index: int) -> tuple[Profile, dict[str, int]]:
    profile = c.profile(c.get(device, Card), lambda profile: _index(profile) == index & UINT)
    return profile, {
        "id": profile.id,
        "sliceCount": profile.compute_units,
        "instanceCount": profile.max_count,
        "memorySizeMB": profile.memory_mib,
    }


@export
def nvmlDeviceGetGpuInstanceProfileInfo(c: Caller, device: int, index: int, out: int) -> None:
    c.write(out, nv.c_nvmlGpuInstanceProfileInfo_t(**_profile_info(c, device, index)[1]))


@export
def nvmlDeviceGetGpuInstanceProfileInfoV(c: Caller, device: int, index: int, out: int) -> None:
    if "r470" in c.get(device, Card).quirks:  # It has only the call above, which gives no name.
        raise nv.NVMLError(nv.NVML_ERROR_FUNCTION_NOT_FOUND)
    profile, fields = _profile_info(c, device, index)
    info = nv.c_nvmlGpuInstanceProfileInfo_v2_t()
    for name, value in {**fields, "name": f"MIG {profile.name}".encode()}.items():
        setattr(info, name, value)
    c.write(out, info)


@export
def nvmlDeviceGetGpuInstancePossiblePlacements_v2(
    c: Caller, device: int, profile_id: int, out: int, count: int
) -> None:
    profile = c.profile(c.get(device, Card), lambda profile: profile.id == profile_id & UINT)
    c.write(count, len(profile.starts))
    if out:
        c.write(out, b"".join(struct.pack("=2I", start, profile.size) for start in profile.starts))


@export
def nvmlDeviceGetGpuInstances(
    c: Caller, device: int, profile_id: int, out: int, count: int
) -> None:
    card = c.get(device, Card)
    profile = c.profile(card, lambda profile: profile.id == profile_id & UINT)
    found = [instance for instance in card.instances if instance.profile == profile]
    c.give(out, found)
    c.write(count, len(found))


@export
def nvmlDeviceCreateGpuInstanceWithPlacement(
    c: Caller, device: int, profile_id: int, placement: int, out: int
) -> None:
    card = c.get(device, Card)
    profile = c.profile(card, lambda profile: profile.id == profile_id & UINT)
    c.give(out, [card.add_instance(profile, c.memory.read(placement))])


@export
def nvmlGpuInstanceDestroy(c: Caller, handle: int) -> None:
    instance = c.get(handle, Instance)
    instance.card.destroy_instance(instance)


@export
def nvmlGpuInstanceGetInfo(c: Caller, handle: int, out: int) -> None:
    instance = c.get(handle, Instance)
    info = nv.c_nvmlGpuInstanceInfo_t(id=instance.id, profileId=instance.profile.id)
    info.placement.start, info.placement.size = instance.start, instance.profile.size
    c.write(out, info)


def _sms(instance: Instance, index: int) -> int:
    """The model knows only the compute instances that span all units of their slice."""
    indexes = (_COMPUTE_INDEX[instance.profile.compute_units], _LARGER_COMPUTE_INDEX)
    offered = dict(zip(indexes, instance.possible_sms, strict=False))
    if index & UINT not in offered:
        raise nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED)
    return offered[index & UINT]


@export
def nvmlGpuInstanceGetComputeInstanceProfileInfo(
    c: Caller, handle: int, index: int, engine: int, out: int
) -> None:
    instance = c.get(handle, Instance)
    units, sms = instance.profile.compute_units, _sms(instance, index)
    c.write(out, nv.c_nvmlComputeInstanceProfileInfo_t(index & UINT, units, 1, sms))


@export
def nvmlGpuInstanceGetComputeInstances(
    c: Caller, handle: int, profile_id: int, out: int, count: int
) -> None:
    instance = c.get(handle, Instance)
    found = [instance] if instance.sms == _sms(instance, profile_id) else []
    c.give(out, found)
    c.write(count, len(found))


@export
def nvmlGpuInstanceCreateComputeInstance(c: Caller, handle: int, profile_id: int, out: int) -> None:
    instance = c.get(handle, Instance)
    sms = _sms(instance, profile_id)
    if instance.sms or (sms > min(instance.possible_sms) and instance.card.spend("refuses-sms")):
        raise NoRoom
    instance.sms = sms
    c.give(out, [instance])


@export
def nvmlComputeInstanceDestroy(c: Caller, handle: int) -> None:
    instance = c.get(handle, Instance)
    instance.card.destroy_compute(instance)


@export
def nvmlDeviceGetMaxMigDeviceCount(c: Caller, device: int, out: int) -> None:
    c.write(out, max((p.max_count for p in c.get(device, Card).product.profiles), default=0))


@export
def nvmlDeviceGetMigDeviceHandleByIndex(c: Caller, device: int, index: int, out: int) -> None:
    devices = [instance for instance in c.get(device, Card).instances if instance.sms]
    c.give(out, [first(devices[index & UINT :], nv.NVML_ERROR_NOT_FOUND)])


@export
def nvmlDeviceGetGpuInstanceId(c: Caller, device: int, out: int) -> None:
    c.write(out, c.get(device, Instance).id)


@export
def nvmlDeviceGetSupportedVgpus(c: Caller, device: int, count: int, out: int) -> None:
    types = c.get(device, Card).product.types
    c.give_list(count, out, [int(kind.id.removeprefix("nvidia-")) for kind in types])


@export
def nvmlVgpuTypeGetName(c: Caller, number: int, out: int) -> None:
    c.write(out, c.vgpu_type(number).name)


@export
def nvmlVgpuTypeGetGpuInstanceProfileId(c: Caller, number: int, out: int) -> None:
    profile_id = c.vgpu_type(number).profile_id
    c.write(out, UINT if profile_id is None else profile_id)


@export
def nvmlVgpuTypeGetMaxInstances(c: Caller, device: int, number: int, out: int) -> None:
    c.get(device, Card)
    c.write(out, c.vgpu_type(number).max_instances)


@export
def nvmlDeviceGetActiveVgpus(c: Caller, device: int, count: int, out: int) -> None:
    card = c.get(device, Card)
    handles = [c.handle(vgpu) for vgpu in card.vgpus if vgpu.open]
    if "guest-stops" in card.quirks:
        handles.insert(0, _STOPPED_GUEST)
    if not out and card.spend("guest-starts"):  # Between asking for the count and for the list.
        handles.pop()
    c.give_list(count, out, handles)


@export
def nvmlVgpuInstanceGetMdevUUID(c: Caller, handle: int, out: int) -> None:
    vgpu = c.get(handle, Vgpu)
    if not vgpu.card.mdevs:
        raise nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED)
    c.write(out, vgpu.uuid)


@export
def nvmlDeviceGetVgpuHeterogeneousMode(c: Caller, device: int, out: int) -> None:
    c.write(out + 4, c.get(device, Card).mixed_sizes)


@export
def nvmlVgpuInstanceGetGpuInstanceId(c: Caller, handle: int, out: int) -> None:
    c.write(out, c.get(handle, Vgpu).instance_id or UINT)


@export
def nvmlVgpuInstanceGetType(c: Caller, handle: int, out: int) -> None:
    c.write(out, int(c.get(handle, Vgpu).type.id.removeprefix("nvidia-")))


@export
def nvmlVgpuTypeGetFramebufferSize(c: Caller, number: int, out: int) -> None:
    c.write(out, struct.pack("=Q", c.vgpu_type(number).framebuffer_gb << 30))
