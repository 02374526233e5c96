"""Advertised against real capacity, by resource class."""

from collections import Counter
from collections.abc import Iterator

from nova_mig.model.finding import Capacity
from nova_mig.model.placement import Inventory
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import State
from nova_mig.rules.join.state import VfView, View

_SEEN = (State.READY, State.NOT_READY, State.UNMAPPED)


def class_in_use(vf: VfView) -> str:
    inventories = vf.provider.inventories if vf.provider else ()
    return next((held.resource_class for held in inventories if held.used), vf.resource_class)


def _real(view: View, shares: Allotment, vfs: list[VfView]) -> Counter[str]:
    real: Counter[str] = Counter()
    for vf in (vf for vf in vfs if vf.address in shares.granted):
        real[class_in_use(vf)] += shares.totals.get(vf.address, 1)
    cards = {vf.card.address for vf in vfs} - set(shares.totals)
    for pool in (pool for pool in shares.pools.values() if pool.card.address in cards):
        holders = [view.vfs[mdev.vf] for mdev in pool.mdevs if mdev.vf and mdev not in pool.idle]
        offered = [vf for vf in holders if vf.allocated or vf.can_hold or vf.vfio]
        real.update(map(class_in_use, offered[: pool.seats]))
    return real


def _offers(view: View, vfs: list[VfView]) -> Iterator[tuple[VfView, Inventory]]:
    """Unless it reports them to Placement, Nova counts PCI devices by itself."""
    pci = view.host.nova.config.pci
    for vf in vfs:
        if provider := vf.provider or vf.former:
            yield from ((vf, held) for held in provider.inventories)
        if vf.vfio and vf.passthrough and not (pci and pci.reported):
            yield vf, Inventory(vf.resource_class, 1, int(bool(vf.domains)), 1)
    for vf in {vf.card.address: vf for vf in vfs}.values():
        if provider := view.card_providers.get(vf.card.address):
            yield from ((vf, held) for held in provider.inventories)


def measure(
    view: View, shares: Allotment, vfs: list[VfView], *, mapped: bool
) -> tuple[Capacity, ...]:
    """Takes all the VFs of one or more cards."""
    advertised: Counter[str] = Counter()
    used: Counter[str] = Counter()
    named = [(vf, vf.resource_class) for vf in vfs if vf.is_offered and not vf.excluded]
    for vf, held in _offers(view, vfs):
        advertised[held.resource_class] += held.capacity
        used[held.resource_class] += held.used
        named.append((vf, held.resource_class))
    seen = {name for vf, name in named if (mapped or vf.vfio) and vf.card.state in _SEEN}
    real, placed = _real(view, shares, vfs), view.host.tree is not None
    return tuple(
        Capacity(
            resource_class=name,
            advertised=advertised[name] if placed else None,
            real=real[name] if name in seen else None,
            used=used[name] if placed else None,
        )
        for name in sorted({name for _, name in named})
    )
