"""The one model of NVIDIA's driver that stands behind both /sys and NVML.

Its rules come from the driver's source, NVIDIA's documents and public reports, not from a card.
"""

from __future__ import annotations

import errno
import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from nova_mig.lab.cards import Product, Profile, VgpuType
from nova_mig.model.address import PciAddress

# After these, NVIDIA's catalogue has the card reset or the host restarted.
_FATAL_XIDS = frozenset((48, 64, 74, 79, 95, 119, 120, 140))


class NoRoom(Exception):
    pass


class InUse(Exception):
    pass


@dataclass(eq=False)
class Instance:
    """A GPU instance."""

    card: Card
    id: int
    profile: Profile
    start: int
    sms: int = 0  # Those of its compute instance, if it has one.

    @property
    def possible_sms(self) -> tuple[int, ...]:
        """A slice with double memory can take either of two compute instances of one unit."""
        plain, double = self.card.product.sms
        if self.profile.has_double_memory and double > plain:
            return plain, double
        return (plain * self.profile.compute_units,)

    def fill(self) -> None:
        self.sms = max(self.possible_sms)

    @property
    def uuid(self) -> str:
        seed = f"{self.card.uuid}/{self.profile.id}@{self.start}"
        return f"MIG-{uuid.uuid5(uuid.NAMESPACE_URL, seed)}"


@dataclass(eq=False)
class Vgpu:
    card: Card
    uuid: str
    parent: PciAddress
    type: VgpuType
    instance_id: int | None  # It keeps the number, whatever becomes of the slice.
    open: bool = False
    vm: str = ""  # While it is open, the UUID of its guest.
    guest_driver: str = ""  # Once that has loaded.
    licence_state: int = 0

    @property
    def instance(self) -> Instance | None:
        """None if that number is now on no slice, or on one of another profile."""
        found = (piece for piece in self.card.instances if piece.id == self.instance_id)
        return next((piece for piece in found if piece.profile.id == self.type.profile_id), None)

    @property
    def can_start(self) -> bool:
        if self.type.profile_id is None:
            return True
        return self.instance is not None and self.instance.sms > 0


class Card:
    def __init__(
        self, product: Product, address: PciAddress, *, vfs: bool, mig: bool, driver: str | None
    ) -> None:
        self.product, self.address, self.driver = product, address, driver
        self.uuid = f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, address)}"
        self.mig = mig and bool(product.profiles)
        self.fault: str | None = None
        self.recovery_action = 0
        self.xids: list[int] = []  # Since it was last set up.
        self.refuses: tuple[str, ...] = ()  # Profiles, as R470 refuses 3g beside 4g.
        self.needs_reset = self.mig_pending = False
        self.mdevs = True  # Or else vendor-specific VFIO, where a vGPU is named after its VF.
        self.mixed_sizes = False
        self.quirks: list[str] = []
        self.vf_driver = "vfio-pci"  # Under vendor-specific VFIO.
        self.has_types = True  # VFs that were enabled too early have none.
        self.instances: list[Instance] = []
        self.vgpus: list[Vgpu] = []
        bus = address.rpartition(":")[0]
        functions = range(product.first_vf, product.first_vf + product.vf_count)
        self.possible_vfs = [PciAddress(f"{bus}:{n // 8:02x}.{n % 8}") for n in functions]
        self.vfs = self.possible_vfs if vfs and driver == "nvidia" else []

    @property
    def parents(self) -> list[PciAddress]:
        if self.driver != "nvidia" or not self.has_types:
            return []
        return self.vfs if self.product.vf_count else [self.address]

    @property
    def is_sick(self) -> bool:
        return self.recovery_action in (1, 2, 4) or not _FATAL_XIDS.isdisjoint(self.xids)

    def fail(self, kind: str) -> None:
        """Takes hang, jam, lost, reset-needed, xid:N, or none for a reset."""
        if kind == "none":
            self.fault, self.recovery_action, self.xids = None, 0, []
        elif kind == "reset-needed":
            self.recovery_action = 1
        elif kind.startswith("xid:"):
            self.xids.append(int(kind[4:]))
            self.recovery_action = self.recovery_action or int(self.is_sick)
        else:
            self.fault = kind

    def spend(self, quirk: str) -> bool:
        """Whether the card has a quirk that shows once for each time that it is listed."""
        if quirk not in self.quirks:
            return False
        self.quirks.remove(quirk)
        return True

    @property
    def ampere(self) -> bool:
        """It keeps MIG mode over a reboot, and cannot tell the load of a slice."""
        return self.product.name.startswith("NVIDIA A")

    def add_instance(self, profile: Profile, start: int) -> Instance:
        overlaps = any(
            start < other.start + other.profile.size and other.start < start + profile.size
            for other in self.instances
        )
        count = sum(other.profile == profile for other in self.instances)
        if not self.mig or overlaps or start not in profile.starts or count >= profile.max_count:
            raise NoRoom
        if profile.name in self.refuses:
            raise NoRoom
        # Counting down keeps anyone from relying on IDs that follow the placement.
        taken = {other.id for other in self.instances}
        number = next(n for n in range(14, 0, -1) if n not in taken)
        self.instances.append(Instance(self, number, profile, start))
        return self.instances[-1]

    def destroy_compute(self, instance: Instance) -> None:
        if any(vgpu.open for vgpu in self.vgpus if vgpu.instance is instance):
            raise InUse
        instance.sms = 0

    def destroy_instance(self, instance: Instance) -> None:
        """An idle mdev does not stop this. It stays, and takes the next slice with that ID."""
        if instance.sms:
            raise InUse
        self.instances.remove(instance)

    def free_instance(self, kind: VgpuType) -> Instance | None:
        for instance in sorted(self.instances, key=lambda instance: instance.id):
            if instance.profile.id == kind.profile_id:
                tenants = [vgpu for vgpu in self.vgpus if vgpu.instance_id == instance.id]
                if any(vgpu.instance is None for vgpu in tenants):
                    continue
                if _room(kind, tenants, kind.max_instances // instance.profile.max_count):
                    return instance
        return None

    def available(self, parent: PciAddress, kind: VgpuType) -> int:
        if kind.profile_id is not None:
            room = int(self.free_instance(kind) is not None)
        elif self.mixed_sizes:
            whole = max(other.framebuffer_gb for other in self.product.types)
            left = whole - sum(vgpu.type.framebuffer_gb for vgpu in self.vgpus)
            room = left // kind.framebuffer_gb
        else:
            room = 0 if self.mig else _room(kind, self.vgpus, kind.max_instances)
        if parent == self.address:
            return room
        return int(room > 0 and all(vgpu.parent != parent for vgpu in self.vgpus))


def _room(kind: VgpuType, tenants: list[Vgpu], limit: int) -> int:
    """vGPUs that share a card or a slice must have one framebuffer size."""
    if any(vgpu.type.framebuffer_gb != kind.framebuffer_gb for vgpu in tenants):
        return 0
    return max(0, limit - len(tenants))


class Machine:
    """All cards. Not thread-safe: whoever serves it holds a lock."""

    def __init__(self, cards: list[Card]) -> None:
        self.cards = cards
        self.on_change: Callable[[str, Vgpu], None] = lambda action, vgpu: None
        self.on_vfs: Callable[[Card], None] = lambda card: None

    @property
    def vgpus(self) -> dict[str, Vgpu]:
        return {v.uuid: v for v in itertools.chain(*(card.vgpus for card in self.cards))}

    def card_of(self, parent: PciAddress) -> Card | None:
        return next((card for card in self.cards if parent in card.parents), None)

    def create(self, parent: PciAddress, type_id: str, name: str, *, backed: bool = True) -> Vgpu:
        card = self.card_of(parent)
        kind = next((k for k in card.product.types if k.id == type_id), None) if card else None
        if card is None or kind is None:
            raise OSError(errno.ENOENT, f"{parent} is no VF that supports {type_id}")
        if name in self.vgpus:
            raise OSError(errno.EEXIST, "that UUID is taken")
        if parent != card.address and any(vgpu.parent == parent for vgpu in card.vgpus):
            raise OSError(errno.EIO, f"{parent} already holds an mdev")
        if backed and (card.fault or not card.available(parent, kind)):
            raise OSError(errno.EIO, f"the card has no free slice for {type_id}")
        instance = card.free_instance(kind) if backed else None
        vgpu = Vgpu(card, name, parent, kind, instance.id if instance else None)
        card.vgpus.append(vgpu)
        self.on_change("add", vgpu)
        return vgpu

    def remove(self, vgpu: Vgpu) -> None:
        if vgpu.open:
            raise InUse
        vgpu.card.vgpus.remove(vgpu)
        self.on_change("remove", vgpu)

    def set_vfs(self, card: Card, enabled: bool, *, types: bool = True) -> None:
        """Either way the driver is bound anew, which erases every slice."""
        for vgpu in list(card.vgpus):
            self.remove(vgpu)
        card.instances.clear()
        card.has_types = types
        card.vfs = card.possible_vfs if enabled and card.driver == "nvidia" else []
        self.on_vfs(card)

    def reset(self, mdevs: bool | None = None) -> None:
        """With mdevs, the cards with SR-IOV come back under that kind of driver."""
        for vgpu in self.vgpus.values():
            vgpu.open = False
        for card in self.cards:
            self.set_vfs(card, False)
            card.mig = (card.mig or card.mig_pending) and card.ampere
            card.fail("none")
            card.needs_reset = card.mig_pending = False
            if mdevs is not None and card.product.vf_count:
                card.mdevs = mdevs
