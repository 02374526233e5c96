"""Which vGPUs a layout gives a card without mdevs, and whether Nova's lines stay true with it."""

from collections.abc import Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import VgpuType
from nova_mig.model.intents import CardVgpus, Intents
from nova_mig.model.layout import Layout
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import pci_classes, vgpu_types
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.slices import solver


def _room(layout: Layout, kind: VgpuType) -> int:
    slices = 1 if kind.profile_id is None else solver.counts(layout)[kind.profile_id]
    return slices * kind.per_slice


def choose(
    view: JoinedHost, card: Card, layout: Layout, asked: Sequence[str] = ()
) -> VgpuType | None:
    """The card's one type: its servers', one that is asked for, its present, or the most."""
    assert card.hardware
    sizes = {place.profile_id: place.size for place in layout}
    profiles: list[int | None] = [*sorted(sizes)] if card.hardware.mig else [None]
    held = [vf.active.type for vf in view.on(card) if vf.active and vf.domains]
    present = view.card_type(card)

    def rank(kind: VgpuType) -> tuple[int, ...]:
        named = (kind.id == present and kind.id in held, held.count(kind.id), kind.id in asked)
        return (*named, kind.id == present, _room(layout, kind), sizes.get(kind.profile_id or 0, 0))

    kinds = (vgpu_types.choose(view, card, key, [*held] or asked) for key in profiles)
    return max(filter(None, kinds), key=rank, default=None)


def vf_types(
    view: JoinedHost, card: Card, layout: Layout, kind: VgpuType | None
) -> dict[PciAddress, str]:
    """As many VFs as the layout can serve, and those that servers have."""
    vfs = [vf for vf in view.on(card) if vf.available is not None]
    kept = {vf.address: vgpu_types.in_use(view, vf) for vf in vfs if vf.domains or vf.excluded}
    found = {address: name for address, name in kept.items() if name}
    if kind is None:
        return found

    def rank(vf: VfState) -> tuple[bool, ...]:
        has_it = vf.active is not None and vf.active.type == kind.id
        had_it = view.mapping.type_of(vf.address) == kind.id
        return vf.type != kind.id, vf.passthrough is None, not has_it, not had_it

    free = sorted((vf for vf in vfs if vf.address not in kept), key=rank)
    left = max(0, _room(layout, kind) - list(found.values()).count(kind.id))
    # A server keeps the type that it has, but its VF is to get the card's when it has left.
    found.update((vf.address, kind.id) for vf in vfs if vf.domains and vf.type == kind.id)
    return {**found, **dict.fromkeys((vf.address for vf in free[:left]), kind.id)}


def record(view: JoinedHost, card: Card, layout: Layout, asked: Sequence[str] = ()) -> CardVgpus:
    kind, present = choose(view, card, layout, asked), view.card_type(card)
    known = pci_classes.meanings(view, card)
    meanings = ((name, known.get(name, present)) for name in sorted(vfio.classes(view, card)))
    return CardVgpus(
        card.address,
        tuple(sorted(vf_types(view, card, layout, kind).items())),
        view.host.listed_on(card.address),
        tuple((name, was) for name, was in meanings if was and was != (kind and kind.id)),
    )


def is_listed(view: JoinedHost, card: Card) -> bool:
    """Whether nova-mig.conf, or an earlier layout, says which vGPUs the card is to have."""
    return any(vf.type for vf in view.on(card))


def breaks_the_offer(view: JoinedHost, card: Card, layout: Layout, vgpus: CardVgpus | None) -> bool:
    """Whether Nova could then hand out a VF without the vGPU that the card's class stands for.

    With no vgpus, the VFs keep the types that they are to have now.
    """
    assert card.hardware
    offered = [vf for vf in view.on(card) if vf.passthrough]
    if not offered:
        return False
    kind = card.hardware.type(view.card_type(card))
    if kind is None:  # Its lines have stood for no type so far.
        return vgpus is None or not {vf.address for vf in offered} <= dict(vgpus.types).keys()
    if vgpus and (vgpus.former_classes or any(v.address not in dict(vgpus.types) for v in offered)):
        return True
    # The driver does not say which slice an idle vGPU has, so all go if one of their slices does.
    going = {piece.place for piece in card.hardware.slices} - layout
    gap = any(place.profile_id == kind.profile_id for place in going)
    # A fence that spares the use opens again as a server leaves, whose VF may be emptied next.
    leaks = any(offer.spared for offer in view.offers_on(card))
    is_safe = vfio.can_be_fenced(view, card) and not leaks
    return _room(layout, kind) < len(offered) or (gap and not is_safe)


def adopting(view: JoinedHost, cards: Sequence[Card]) -> Intents | None:
    """The intents, with a record of the vGPUs that something else has given these cards.

    A re-slice must be able to take them, and it and a drain must be able to bring them back.
    """
    intents = view.host.intents
    for card in cards:
        types = tuple((vf.address, vf.active.type) for vf in view.on(card) if vf.active)
        if intents and types and not (card.has_mdevs or is_listed(view, card)):
            earlier = intents.vgpus_by_card.get(card.address, CardVgpus(card.address, ()))
            intents = intents.with_vgpus(card.address, replace(earlier, types=types))
    return intents
