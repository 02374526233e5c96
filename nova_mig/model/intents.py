"""What has been asked of the cards, so that any later run carries it on. A stored format."""

from dataclasses import dataclass, field, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.layout import SlicePosition

VfTypes = tuple[tuple[PciAddress, str], ...]  # In the order of their addresses.


@dataclass(frozen=True)
class CardVgpus:
    """The vGPUs that a card without mdevs is to have."""

    card: PciAddress
    types: VfTypes
    listed: VfTypes = ()  # What nova-mig.conf had for the card then. An edit of that beats this.
    former_classes: tuple[tuple[str, str], ...] = ()  # Each with the type that it stands for.


@dataclass(frozen=True)
class Drain:
    card: PciAddress
    layout: tuple[SlicePosition, ...]  # To bring back.
    reason: str = ""
    toward: tuple[SlicePosition, ...] | None = (
        None  # The card gets this as soon as its servers allow.
    )
    vgpu_type: str | None = None  # The one that was asked for with that.
    asked_by: str = field(default="", compare=False)


@dataclass(frozen=True)
class Reslice:
    """A change that has been asked for, and has not ended."""

    card: PciAddress
    goal: tuple[SlicePosition, ...]
    former: tuple[SlicePosition, ...] | None  # None on the way back, from which there is no other.
    undrains: bool = False  # Then the way back is to drain the card again.
    drain: Drain | None = None  # The one that it ends.
    vgpus: CardVgpus | None = None  # They hold from now on, unless it turns back.
    needs_idle: bool = False  # Nova's lines will not match, so no server may be on the card.
    asked_by: str = field(default="", compare=False)  # A user, an option or a wish.


@dataclass(frozen=True)
class Intents:
    reslices: tuple[Reslice, ...] = ()
    drains: tuple[Drain, ...] = ()
    vgpus: tuple[CardVgpus, ...] = ()

    def reslice(self, card: PciAddress) -> Reslice | None:
        return next((item for item in self.reslices if item.card == card), None)

    def drain(self, card: PciAddress) -> Drain | None:
        return next((item for item in self.drains if item.card == card), None)

    def has(self, card: PciAddress) -> bool:
        return bool(self.reslice(card) or self.drain(card))

    def cards_that_differ(self, other: "Intents") -> set[PciAddress]:
        ours: set[Reslice | Drain] = {*self.reslices, *self.drains}
        theirs: set[Reslice | Drain] = {*other.reslices, *other.drains}
        return {item.card for item in ours ^ theirs}

    def with_(self, card: PciAddress, intent: Reslice | Drain | None) -> "Intents":
        """A card has one at most."""
        reslices = [item for item in self.reslices if item.card != card]
        drains = [item for item in self.drains if item.card != card]
        if isinstance(intent, Reslice):
            reslices.append(intent)
        elif intent:
            drains.append(intent)
        return replace(self, reslices=tuple(reslices), drains=tuple(drains))

    def with_vgpus(self, card: PciAddress, record: CardVgpus | None) -> "Intents":
        others = tuple(item for item in self.vgpus if item.card != card)
        return replace(self, vgpus=(*others, record) if record else others)

    @property
    def vgpus_by_card(self) -> dict[PciAddress, CardVgpus]:
        coming = (asked.vgpus for asked in self.reslices if asked.vgpus)
        return {record.card: record for record in (*self.vgpus, *coming)}
