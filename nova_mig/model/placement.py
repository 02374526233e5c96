"""This host's part of Placement."""

from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardProvider

MICROVERSION = "1.37"  # The first that lets a provider leave its parent. Xena has it.


@dataclass(frozen=True)
class Inventory:
    resource_class: str
    capacity: int  # Total less reserved.
    used: int
    total: int | None  # Costs a request for each provider, so it is read only where it matters.

    @property
    def free(self) -> int:
        return max(0, self.capacity - self.used)


@dataclass(frozen=True)
class Provider:
    """A child of the host's root with the name that Nova gives an mdev parent, or a PCI card."""

    uuid: str
    name: str
    vf: PciAddress
    inventories: tuple[Inventory, ...]
    consumers: tuple[str, ...]  # Servers, or their migrations.
    traits: tuple[str, ...]
    aggregates: tuple[str, ...] | None  # None if not read.
    amounts: tuple[tuple[str, int], ...] = ()  # Of the consumers that hold more than one.
    added_classes: tuple[str, ...] = ()  # By provider.yaml. They are not among the inventories.

    def held_by(self, consumer: str) -> int:
        if self.consumers == (consumer,):
            return max(1, self.used)
        return dict(self.amounts).get(consumer, int(consumer in self.consumers))

    @property
    def allocated(self) -> bool:
        return bool(self.consumers) or any(held.used for held in self.inventories)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(held.resource_class for held in self.inventories)

    @property
    def capacity(self) -> int:
        return sum(held.capacity for held in self.inventories)

    @property
    def total(self) -> int:
        """The capacity stands in for a total that was not read."""
        return sum(held.total or held.capacity for held in self.inventories)

    @property
    def used(self) -> int:
        return sum(held.used for held in self.inventories)

    @property
    def free(self) -> int:
        return sum(held.free for held in self.inventories)

    @property
    def fenced(self) -> bool:
        return bool(self.inventories) and not self.capacity


@dataclass(frozen=True)
class Retired:
    """A provider that we detached, waiting for Nova's cache to forget it."""

    uuid: str
    name: str
    vf: PciAddress
    retired_at: float
    refilled: bool
    consumers: tuple[str, ...]
    kept_until: float | None = None  # As its host has written in its name.


@dataclass(frozen=True)
class Tree:
    root_uuid: str
    root_name: str
    providers: tuple[Provider, ...]
    retired: tuple[Retired, ...]
    ram_ratio: float | None = None  # None if not read.
    cards: tuple[Provider, ...] = ()  # Nova's PCI tracker has one for all the VFs of a card.
    consumers: tuple[str, ...] = ()  # The root's. Read only where Nova may claim a VF of ours.
    misnamed: tuple[Provider, ...] = ()  # Named as Nova's are, but after another host name.
    has_pci: bool = False  # Nova has reported a PCI device of any kind.
    posts: tuple[CardProvider, ...] = ()  # Ours, outside the tree. Snapshots have this name.
