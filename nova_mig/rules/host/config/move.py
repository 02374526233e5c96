"""What a host with mdevs gains and loses when its driver changes to vendor-specific VFIO."""

from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import Host
from nova_mig.model.layout import Layout
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.config import pci_lines
from nova_mig.rules.host.config.pci_lines import CardLines, Choices
from nova_mig.rules.host.frameworks import vfio_layouts
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.nova import pci


@dataclass(frozen=True)
class CardMove:
    card: PciAddress
    model: str
    servers: tuple[str, ...]  # They cannot start once the mdevs are gone.
    before: dict[str, int]  # Real capacity, by class.
    lines: CardLines | None  # None if the card has nothing to offer.
    lost: Layout  # Slices of other profiles than the one that Nova will offer.
    fullest: str | None  # The layout that fills the card with that profile, for layout set.


@dataclass(frozen=True)
class VfioSwitch:
    cards: tuple[CardMove, ...]
    staying: tuple[PciAddress, ...]  # Cards without SR-IOV keep their mdevs.
    obstacles: tuple[str, ...]  # Apart from servers.

    @property
    def servers(self) -> list[str]:
        return sorted({server for card in self.cards for server in card.servers})


def preview(result: Assessment, choices: Choices) -> VfioSwitch:
    mapped = [
        card
        for card in result.view.cards.values()
        if card.has_mdevs and card.state is not Readiness.FOREIGN
        if any(vf.type or vf.busy for vf in result.view.on(card))
    ]
    staying = [card for card in mapped if any(vf.is_card for vf in result.view.on(card))]
    moving = [card for card in mapped if card not in staying]
    future = assess(_upgraded(result.host, {card.address for card in moving}))
    obstacles = [
        f"{card.address} {card.reason}, so what it will offer is not known."
        for card in moving
        if card.state is Readiness.NOT_READY
    ]
    if moving and (release := result.host.nova.release or 0) < pci.UNMANAGED:
        obstacles.append(
            f"Upgrade Nova first: it takes {pci.UNMANAGED} (2025.1), and this is "
            f"{release or 'not known'}."
        )
    return VfioSwitch(
        tuple(_card(result, future, card, choices) for card in moving),
        tuple(card.address for card in staying),
        tuple(obstacles),
    )


def _upgraded(host: Host, cards: set[PciAddress]) -> Host:
    """With the same slices, and no server."""

    def emptied(gpu: Gpu) -> Gpu:
        hardware = gpu.hardware and replace(gpu.hardware, open_mdevs=())
        return replace(gpu, vfio=True, hardware=hardware)

    return replace(
        host,
        gpus=tuple(emptied(gpu) if gpu.address in cards else gpu for gpu in host.gpus),
        mdevs=tuple(m for m in host.mdevs if not (m.vf and host.card_of(m.vf) in cards)),
        domains=host.domains and (),
    )


def _card(now: Assessment, future: Assessment, card: Card, choices: Choices) -> CardMove:
    servers = {server for vf in now.view.on(card) for server in vf.servers}
    servers.update(
        lost.domain.uuid for lost in now.allotted.missing if lost.vf and lost.vf.card is card
    )
    before = {c.resource_class: c.real for c in now.card_capacity[card.address] if c.real}
    found = CardMove(card.address, "", tuple(sorted(servers)), before, None, frozenset(), None)
    if card.hardware is None:
        return found
    drain = now.host.intents.drain(card.address) if now.host.intents else None
    layout = frozenset(drain.layout if drain else (piece.place for piece in card.hardware.slices))
    then = future.view.cards[card.address]
    kind = vfio_layouts.choose(future.view, then, layout, choices.types)
    profile = next((p for p in card.hardware.profiles if kind and p.id == kind.profile_id), None)
    return replace(
        found,
        model=card.hardware.name,
        lines=pci_lines.for_layout(future.view, then, layout, choices),
        lost=frozenset(p for p in layout if not profile or p.profile_id != profile.id),
        fullest=f"{profile.name}:{profile.max_count}" if profile else None,
    )
