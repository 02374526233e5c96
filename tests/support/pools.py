"""Cards that report, for tests of make-room and balance. Each report goes through its traits."""

import functools
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardProvider, CardReport, Holder, Mark, Offered
from nova_mig.model.placement import Inventory
from nova_mig.rules.channel import numbers, traits
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.room import MovableServer
from nova_mig.rules.slices import solver
from tests.support import clouds, hosts, layouts
from tests.support import scenarios as s

PROFILES = tuple(layouts.CARDS["a100-pcie-40gb"])
PLAIN = {profile.name: profile for profile in solver.plain(PROFILES)}
KINDS = {name: hosts.TYPES[name[:2]] for name in PLAIN}
MAPPED_ONCE = frozenset(
    Offered(KINDS[name], s.CLASSES[KINDS[name]], profile.max_count, profile.id)
    for name, profile in PLAIN.items()
)
SERVER = {"VCPU": 1, "MEMORY_MB": 1024}


def at(*texts):
    places = {str(place): place for profile in PROFILES for place in profile.places}
    return frozenset(places[text] for text in texts)


@functools.lru_cache(20_000)
def report(slices, busy, marks=frozenset([Mark.ACCEPTS]), driver=(580, 65), offers=MAPPED_ONCE):
    """The server of the slice at N is on VF N."""
    holders = frozenset(Holder(p.start, p.start + 4, KINDS[p.profile]) for p in busy)
    real = {s.CLASSES[KINDS[name]]: sum(p.profile == name for p in slices) for name in PLAIN}
    name = "NVIDIA A100 PCIE 40GB"
    return CardReport(
        name, driver, PROFILES, slices, holders, offers, frozenset(real.items()), marks
    )


def card_provider(host, address, told, wish=None, heard_at=clouds.NOW):
    held = numbers.with_wish(numbers.with_heartbeat({}, 1, heard_at), wish)
    return CardProvider(f"{host}{address}", host, PciAddress(address), 1, held, traits.encode(told))


def node(name, *reports, room=64, **more):
    """room is the number of further servers that its CPU and RAM allow."""
    card_providers = tuple(
        card_provider(name, *pair, **more) for pair in zip(clouds.CARDS, reports, strict=False)
    )
    own = tuple(Inventory(key, amount * room, 0, None) for key, amount in SERVER.items())
    return replace(clouds.node(name), inventories=own, card_providers=card_providers)


def pool_of(*nodes):
    return cards.gather(clouds.cloud_of(*nodes)).cards


def lookup(pool):
    types = {
        (card.node.name, holder.vf(card.address)): holder.type
        for card in pool
        for holder in card.report.holders
    }
    return lambda node, vf: MovableServer(
        f"{node.name} {vf}", s.CLASSES[types[node.name, vf]], SERVER
    )


def random_report(rng, share_busy, **more):
    slices = frozenset(rng.choice(hosts.PLAIN))
    busy = frozenset(place for place in sorted(slices) if rng.random() < share_busy)
    return report(slices, busy, **more)
