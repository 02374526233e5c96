"""Cards, their slices and VFs, and the mdevs on those."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.health import Guest, Health
from nova_mig.model.layout import MAX_MEMORY_UNITS, Profile, SlicePosition

TYPE_PREFIX = "nvidia-"  # Of the ID of each of NVIDIA's vGPU types.


@dataclass(frozen=True)
class Slice:
    """A MIG GPU instance."""

    id: int
    profile_id: int
    profile: str
    start: int
    size: int
    complete: bool  # One compute instance fills it, and has all of its multiprocessors.
    uuid: str | None  # Of its MIG device.
    mdev: str | None  # The driver tells only while a guest runs on it.
    sharers: tuple[str, ...] = ()  # The further ones, where it carries several.
    sms: int | None = None  # The multiprocessors of the compute instance that spans it, if any.
    most_sms: int | None = None

    def __post_init__(self) -> None:
        _ = self.place  # It checks the position.

    @property
    def undersized(self) -> bool:
        """A server starts on it, but gets only some of its multiprocessors."""
        return not self.complete and self.sms is not None

    @property
    def can_start(self) -> bool:
        return self.complete or self.undersized

    @property
    def guests(self) -> tuple[str, ...]:
        return (self.mdev, *self.sharers) if self.mdev else ()

    @property
    def place(self) -> SlicePosition:
        return SlicePosition(self.profile_id, self.profile, self.start, self.size)


@dataclass(frozen=True)
class VgpuType:
    id: str
    name: str
    profile_id: int | None  # None when time-sliced.
    per_slice: int  # When time-sliced, on the whole card.
    framebuffer_mib: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.per_slice <= 4096:
            raise ValueError(f"no slice or card holds {self.per_slice} vGPUs")

    @property
    def short_name(self) -> str:
        """A40-2Q for NVIDIA A40-2Q."""
        return self.name.rpartition(" ")[2]


def profile_of_type(type_name: str) -> str | None:
    """3g.20gb for A100-3-20C. Only the 3g is sure: GB200-1-24C is on 1g.23gb."""
    match = re.search(r"-(\d+)-(\d+)[A-Z](ME)?$", type_name)
    return f"{match[1]}g.{match[2]}gb{'+me' if match[3] else ''}" if match else None


@dataclass(frozen=True)
class Usage:
    """Of a running vGPU. A figure is None where the driver does not give it."""

    mdev: str
    memory_used: int | None  # Bytes.
    memory_total: int | None
    load: float | None  # From 0 to 1.


@dataclass(frozen=True)
class NvmlInfo:
    """What NVML says of a card."""

    name: str
    uuid: str
    mig: bool
    memory_units: int
    slices: tuple[Slice, ...]
    types: tuple[VgpuType, ...]
    open_mdevs: tuple[str, ...]  # In use by a guest, whether or not libvirt runs it.
    usage: tuple[Usage, ...] = ()  # Read only for metrics.
    profiles: tuple[Profile, ...] = ()  # The driver lists them only in MIG mode.
    mig_pending: bool = False  # MIG mode comes on once the card is free, or has been reset.
    mixed_sizes: bool = False  # The driver lets vGPUs of different sizes share it, or a slice.
    nameless_guests: int = 0  # Without mdevs, the driver does not say on which VFs they run.
    driver_version: str | None = None
    health: Health = field(default_factory=Health)
    guests: tuple[Guest, ...] = ()

    def __post_init__(self) -> None:
        end = max((piece.start + piece.size for piece in self.slices), default=0)
        if not end <= self.memory_units <= MAX_MEMORY_UNITS:
            raise ValueError(f"a card of {self.memory_units} memory units cannot hold its slices")
        if (self.slices or self.profiles) and not self.mig:
            raise ValueError("a card has slices and profiles only in MIG mode")

    def type(self, type_id: str | None) -> VgpuType | None:
        return self._types.get(type_id)

    @cached_property
    def _types(self) -> dict[str | None, VgpuType]:
        return {kind.id: kind for kind in reversed(self.types)}

    @cached_property
    def _shared_profiles(self) -> set[int | None]:
        return {None, *(kind.profile_id for kind in self.types if kind.per_slice > 1)}

    def is_shared(self, profile_id: int | None) -> bool:
        """Whether such a slice, or for None the whole card, can carry several vGPUs."""
        return profile_id in self._shared_profiles

    def size(self, kind: VgpuType) -> int:
        """vGPUs share a slice or a card only with those of their own size. 0 if they cannot."""
        return (kind.framebuffer_mib or 0) if self.is_shared(kind.profile_id) else 0

    def places_for(self, profile_id: int | None) -> int:
        """The slices of a profile. For time-sliced types, the card is the one slice."""
        if profile_id is None:
            return int(not self.mig)
        return sum(piece.profile_id == profile_id for piece in self.slices)

    def sizes_in_use(self, vgpus: Iterable["Vgpu"]) -> Counter[tuple[int | None, int]]:
        """By profile and size, the slices on which a guest runs. They can take no other size."""
        kinds = {vgpu.uuid: self.type(vgpu.type) for vgpu in vgpus if vgpu.active}
        return Counter(
            (piece.profile_id, self.size(kind))
            for piece in self.slices
            if piece.mdev and (kind := kinds.get(piece.mdev))
        )

    def room_for(
        self, kind: VgpuType, held: Iterable[VgpuType], in_use: Counter[tuple[int | None, int]]
    ) -> int:
        """How many more the driver would make, if these are as tightly packed as in_use allows."""
        beside = [other for other in held if other.profile_id == kind.profile_id]
        others = [other for other in beside if self.size(other) != self.size(kind)]
        taken = Counter(map(self.size, others))
        per_slice = {self.size(other): other.per_slice for other in others}
        lost = sum(
            max(math.ceil(number / per_slice[size]), in_use[kind.profile_id, size])
            for size, number in taken.items()
        )
        seats = (self.places_for(kind.profile_id) - lost) * kind.per_slice
        return max(0, seats - len(beside) + len(others))


@dataclass(frozen=True)
class VgpuParent:
    """What can hold a vGPU. On a card without SR-IOV that is the card itself."""

    address: PciAddress
    available: tuple[tuple[str, int], ...]  # For each enabled type that the VF supports.
    vgpu: str | None = None  # Under vendor-specific VFIO, its type.
    slice_id: int | None = None  # And the slice that this is on.
    has_vfio_dev: bool | None = None  # libvirt takes a driver other than vfio-pci only with that.


@dataclass(frozen=True)
class Gpu:
    address: PciAddress
    driver: str | None
    sriov_vfs: int | None  # How many are enabled; None for a card that needs none.
    vfs: tuple[VgpuParent, ...]
    hardware: NvmlInfo | None  # None if it was not asked, or did not answer.
    fault: str | None  # Why it did not answer.
    device_id: int | None = None  # On PCI.
    vfio: bool = False  # The driver uses vendor-specific VFIO, and has no mdevs.
    vf_driver: str | None = None  # Under VFIO, the one that its VFs are bound to.
    subsystem: int | None = None  # Its ID in the upper 16 bits, and its vendor's in the lower.
    has_iommu: bool | None = None
    is_vga: bool = False  # As a card with display ports is in display mode.
    nvml_error: int | None = None  # The number behind its fault.
    xids: tuple[int, ...] = ()  # In the kernel log, since the card was last set up.

    @property
    def has_mdevs(self) -> bool:
        """With mdevs, Nova makes a vGPU where it needs one, and each VF has a provider.

        Without them only we make vGPUs, and the card has one provider.
        """
        return not self.vfio

    @property
    def awaits_vfs(self) -> bool:
        """It has none that can hold a vGPU, so sriov-manage may be about to run."""
        return self.sriov_vfs is not None and not self.vfs

    @property
    def has_typeless_vfs(self) -> bool:
        return bool(self.sriov_vfs) and not self.vfs


@dataclass(frozen=True)
class Vgpu:
    """Active in sysfs, defined in libvirt, or both. A UUID can be defined on several VFs.

    A vGPU under vendor-specific VFIO is one too, with its VF's address in place of a UUID.
    """

    uuid: str
    vf: PciAddress | None  # None if its parent is no PCI device, or libvirt does not say.
    type: str
    active: bool
    defined: bool
    autostart: bool

    @classmethod
    def on_vf(cls, vf: PciAddress, kind: str) -> "Vgpu":
        return cls(str(vf), vf, kind, True, False, False)

    @property
    def vfio(self) -> bool:
        return self.uuid == self.vf

    @property
    def mdev_uuid(self) -> str | None:
        """None for a vGPU that is no mdev."""
        return None if self.vfio else self.uuid

    @property
    def flags(self) -> list[str]:
        states = {"active": self.active, "defined": self.defined, "autostart": self.autostart}
        return [name for name, value in states.items() if value]
