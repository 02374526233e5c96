"""Gives flavors back the places that they have now, where that costs no other flavor one.

Sets of labels take slices in turn, which can gain one of them a place that it never had at the
cost of one that another has.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from nova_mig.model.address import PciAddress
from nova_mig.rules.host.join import pools
from nova_mig.rules.host.join.pools import Pool, PoolKey
from nova_mig.rules.host.join.state import VfState

Request = frozenset[str]  # The traits and aggregates that a flavor needs.
Served = Mapping[PciAddress, set[Request]]


def find(
    vfs: list[VfState], granted: Collection[PciAddress], supply: Mapping[PoolKey, Pool]
) -> Iterator[tuple[PciAddress, PciAddress]]:
    """Pairs of a VF that gives up its slice and one that takes it, among these labelled VFs."""
    served = _served(vfs)
    had = _places_now(vfs, served, supply)
    holders = [vf for vf in reversed(vfs) if vf.address in granted]
    refused = [vf for vf in vfs if vf.address not in granted]
    has = Counter(request for vf in holders for request in served[vf.address])
    shares = Counter((vf.resource_class, vf.labels) for vf in holders)

    def pays(giver: VfState, taker: VfState) -> bool:
        old, new = served[giver.address], served[taker.address]
        return (
            shares[giver.resource_class, giver.labels] > 1
            and any(has[request] < had[request] for request in new - old)
            and all(has[request] > had[request] for request in old - new)
        )

    while had - has:
        pairs = ((a, b) for b in refused for a in holders if a.card is b.card and a.type == b.type)
        pair = next((pair for pair in pairs if pays(*pair)), None)
        if pair is None:
            return
        giver, taker = pair
        holders[holders.index(giver)], refused[refused.index(taker)] = taker, giver
        has.subtract(served[giver.address])
        has.update(served[taker.address])
        shares[giver.resource_class, giver.labels] -= 1
        shares[taker.resource_class, taker.labels] += 1
        yield giver.address, taker.address


def _served(vfs: list[VfState]) -> Served:
    """The flavors are not known here. One is taken to need a single label, or all of a VF's."""
    names = {vf.address: vf.labels.traits | vf.labels.aggregates for vf in vfs}
    requests = {*names.values(), *(frozenset([name]) for own in names.values() for name in own)}
    return {vf: {request for request in requests if request <= own} for vf, own in names.items()}


def _places_now(
    vfs: list[VfState], served: Served, supply: Mapping[PoolKey, Pool]
) -> Counter[Request]:
    """How many servers of each request could boot. Empty VFs share their pool's free slices."""
    places: Counter[Request] = Counter()
    taken: Counter[tuple[PoolKey, Request]] = Counter()
    for vf in (vf for vf in vfs if vf.provider and vf.provider.free):
        if vf.active:
            places.update(served[vf.address] if vf.active.type == vf.type else ())
        elif (key := pools.key(vf.card, vf.type)) and key in supply:
            for request in served[vf.address]:
                taken[key, request] += 1
                places[request] += taken[key, request] <= supply[key].supply - len(
                    supply[key].mdevs
                )
    return places
