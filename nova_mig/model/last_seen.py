"""What a reboot wipes from the cards, as it was last seen. Its fields are a stored format."""

from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.intents import CardVgpus
from nova_mig.model.labels import Labels
from nova_mig.model.layout import SlicePosition


@dataclass(frozen=True)
class SeenCard:
    """It was ready for servers."""

    address: PciAddress
    name: str
    slices: tuple[SlicePosition, ...]
    mig: bool = True
    needs_vfs: bool = True  # A T4 does not, though it looks so until its driver is up.
    uuid: str = ""  # By which it is known at another address.


@dataclass(frozen=True)
class SeenMdev:
    uuid: str
    vf: PciAddress
    type: str
    consumers: tuple[str, ...]  # Of its VF's provider.


@dataclass(frozen=True)
class SeenLabels:
    """Those that an operator has set by hand. Nova deletes them with their provider."""

    vf: PciAddress
    type: str
    provider: str
    traits: tuple[str, ...]
    aggregates: tuple[str, ...]

    @property
    def labels(self) -> Labels:
        return Labels(frozenset(self.traits), frozenset(self.aggregates))


@dataclass(frozen=True)
class SeenClass:
    """Without mdevs, the type that flavors have had by asking for a class of a card."""

    card: PciAddress
    name: str
    type: str


@dataclass(frozen=True)
class LastSeen:
    cards: tuple[SeenCard, ...] = ()
    mdevs: tuple[SeenMdev, ...] = ()
    labels: tuple[SeenLabels, ...] = ()
    # The rest is for cards without mdevs.
    classes: tuple[SeenClass, ...] = ()
    vgpus: tuple[CardVgpus, ...] = ()  # A copy of those in the intents, in case that file is lost.
    unfilled: tuple[PciAddress, ...] = ()  # Others give their VFs types, and we have fenced them.

    def mdev(self, uuid: str) -> SeenMdev | None:
        return next((mdev for mdev in self.mdevs if mdev.uuid == uuid), None)
