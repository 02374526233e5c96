"""Cards that report, for tests of make-room and balance. Each report goes through its traits."""

import functools
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardProvider, CardReport, Holder, Mark, Offered
from nova_mig.model.cloud import Hypervisor, MovableServer, Server
from nova_mig.model.fleet_plan import Emptying, Request
from nova_mig.model.placement import Inventory
from nova_mig.rules.channel import holds as channel_holds
from nova_mig.rules.channel import numbers, traits
from nova_mig.rules.fleet.plan import cards, rehoming, room, room_steps, vacating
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


def card_provider(host, address, told, wish=None, heard_at=clouds.NOW, holds=()):
    held = numbers.with_wish(numbers.with_heartbeat({}, 1, heard_at), wish)
    held = channel_holds.with_holds(held, holds)
    return CardProvider(f"{host}{address}", host, PciAddress(address), 1, held, traits.encode(told))


def node(name, *reports, room=64, **more):
    """room is the number of further servers that its CPU and RAM allow."""
    pairs = list(zip(clouds.CARDS, reports, strict=False))
    card_providers = tuple(card_provider(name, *pair, **more) for pair in pairs)
    own = tuple(Inventory(key, amount * room, 0, None) for key, amount in SERVER.items())
    made = replace(clouds.node(name), inventories=own, card_providers=card_providers)
    return with_busy_providers(made, pairs)


def with_busy_providers(host, reports):
    """Takes pairs of a card and its report. A provider's UUID is also that of its server."""
    vfs = tuple(
        replace(
            clouds.provider(holder.vf(address), s.CLASSES[holder.type], used=1),
            uuid=f"{host.name} {holder.vf(address)}",
        )
        for address, told in reports
        for holder in sorted(told.holders, key=lambda holder: holder.start)
    )
    return replace(host, vfs=vfs, children=tuple(provider.uuid for provider in vfs))


def cloud_of(*nodes, zones=None):
    hypervisors = {
        n.uuid: Hypervisor(n.uuid, n.name, n.name, True, True, (zones or {}).get(n.name, "nova"))
        for n in nodes
    }
    return clouds.cloud_of(*nodes, hypervisors=hypervisors, aggregates=())


def pool_of(*nodes):
    return cards.gather(clouds.cloud_of(*nodes)).cards


def mover(host, provider, flavor=None, **more):
    (name,) = provider.classes
    flavor = flavor or clouds.flavor(**{f"resources__{name}": 1})
    server = replace(Server(provider.uuid, "p", host.name, flavor, True, False, "ACTIVE"), **more)
    return MovableServer(server, {provider.uuid: {name: 1}, host.uuid: SERVER})


def lookup(host, provider):
    return [mover(host, provider)]


def planned(cloud, found, profile):
    """The cloud and the plan that verify would be given."""
    cloud = replace(cloud, movable={move.mover.server.uuid: move.mover for move in found.moves})
    request = Request("make-room", purpose=1, most_moves=room.MOST_MOVES)
    need = room.Need(sum(map(len, found.targets.values())), profile)
    return cloud, room_steps.plan(cloud, request, need, found, room_steps.Times(600, 3600))


def random_report(rng, share_busy, **more):
    slices = frozenset(rng.choice(hosts.PLAIN))
    busy = frozenset(place for place in sorted(slices) if rng.random() < share_busy)
    return report(slices, busy, **more)


def profile_of(moving):
    (name,) = (name for held in moving.held.values() for name in held if name.startswith("CUSTOM"))
    return next(profile for profile, kind in KINDS.items() if s.CLASSES[kind] == name)


def vacated(cloud, movers):
    """Empties the first host as far as it can. Returns what verify would be given, and the way."""
    source = cloud.nodes[0]
    cloud = replace(cloud, movable={each.server.uuid: each for each in movers})
    occupants = vacating.Occupants(source, None, tuple(movers), {}, ())
    leavers, stays, _ = vacating.sort_out(cloud, occupants, (), (False,))
    pool = (cards.up_to_date(card) for card in cards.gather(cloud).cards if card.node is not source)
    found = rehoming.Search(cloud, pool).run(leavers)
    request = Request("vacate", purpose=1, most_moves=300, emptying=Emptying(source.name, None))
    stays += vacating.without_a_home(found, None)
    request = vacating.consenting(request, stays, is_partial=True)
    return cloud, found, vacating.plan(cloud, request, source, found, 1800)
