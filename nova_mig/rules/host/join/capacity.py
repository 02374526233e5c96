"""Advertised against real capacity, by resource class."""

from collections import Counter
from collections.abc import Iterator

from nova_mig.model.finding import Capacity
from nova_mig.model.placement import Inventory
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import JoinedHost, VfState

_SEEN = (Readiness.READY, Readiness.NOT_READY, Readiness.UNMAPPED)


def class_in_use(vf: VfState) -> str:
    inventories = vf.provider.inventories if vf.provider else ()
    return next((held.resource_class for held in inventories if held.used), vf.resource_class)


def _real(state: HostState, cards: list[Card], vfs: list[VfState]) -> Counter[str]:
    view, allotted = state.view, state.allotted
    served = [(vf, vf.type) for vf in vfs if vf.address in allotted.granted]
    for card in (card for card in cards if card.address not in allotted.totals):
        for pool in allotted.pools_on(card).values():
            holders = [(view.vfs[m.vf], m.type) for m in pool.mdevs if m.vf and m not in pool.idle]
            if card.has_mdevs:
                holders = [(vf, kind) for vf, kind in holders if vf.allocated or vf.can_hold]
            served += holders[: pool.seats]
    # Without mdevs a card has one class, which is true of one type only.
    meant = {c.address: view.card_type(c) for c in cards if not c.has_mdevs}
    real: Counter[str] = Counter()
    for vf, kind in served:
        is_meant = meant.get(vf.card.address, kind) == kind
        if vf.card.closed:  # It goes on serving those that it has.
            real[class_in_use(vf)] += vf.provider.used if vf.provider else bool(vf.domains)
        elif is_meant and vf.resource_class not in view.former_classes(vf.card):
            real[class_in_use(vf)] += allotted.totals.get(vf.address, 1)
    return real


def _inventories(view: JoinedHost, vfs: list[VfState]) -> Iterator[tuple[Card, Inventory]]:
    """Unless the scheduler goes by Placement, Nova counts PCI devices by itself."""
    pci = view.host.nova.config.pci
    for card in {vf.card.address: vf.card for vf in vfs}.values():
        providers = {offer.provider.uuid: offer.provider for offer in view.offers_on(card)}
        if whole := view.pci_providers.get(card.address):  # Also of a card that is passed whole.
            providers[whole.uuid] = whole
        yield from ((card, held) for p in providers.values() for held in p.inventories)
    for vf in () if pci and (pci.reported or pci.in_placement) else vfs:
        if vf.is_offered and not vf.has_mdevs:
            yield vf.card, Inventory(vf.resource_class, 1, int(bool(vf.domains)), 1)


def measure(state: HostState, cards: list[Card], vfs: list[VfState]) -> tuple[Capacity, ...]:
    """Takes one or more cards, and all of their VFs."""
    advertised: Counter[str] = Counter()
    used: Counter[str] = Counter()
    named = [(vf.card, vf.resource_class) for vf in vfs if vf.is_offered and not vf.excluded]
    for card, held in _inventories(state.view, vfs):
        advertised[held.resource_class] += held.capacity
        used[held.resource_class] += held.used
        named.append((card, held.resource_class))
    seen = {
        name
        for card, name in named
        if card.state in _SEEN and (state.is_mapped or not card.has_mdevs)
    }
    real, placed = _real(state, cards, vfs), state.host.tree is not None
    return tuple(
        Capacity(
            resource_class=name,
            advertised=advertised[name] if placed else None,
            real=real[name] if name in seen else None,
            used=used[name] if placed else None,
        )
        for name in sorted({name for _, name in named})
    )
