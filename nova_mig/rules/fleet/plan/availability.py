"""How many servers of each flavor would build, now and with idle space re-sliced for it."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nova_mig.model.channel import Mark
from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.layout import Layout
from nova_mig.rules.fleet.audit import cards as audited
from nova_mig.rules.fleet.audit import explain, fitting, specs
from nova_mig.rules.fleet.plan import cards, scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import solver

Able = Mapping[str, frozenset[str] | None]  # By flavor's ID, the roots that give its CPU and RAM.


@dataclass(frozen=True)
class Room:
    """The figures are None where they are not known."""

    flavor: Flavor
    zone: str | None
    now: int | None = None
    possible: int | None = None


class Catalogue:
    """Which slices each flavor asks for, also of classes that a re-slice would bring on offer."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud, reports = cloud, cards.every_report(cloud)
        mapped = {offer.resource_class for report in reports for offer in report.offers}
        self._of_vfs = specs.vf_classes(cloud) | mapped
        self._of_devices = specs.pci_classes(cloud) | mapped
        on_cards = (card for node in cloud.nodes if node.pci for card in audited.of(node))
        self._of_cards = {name for c in on_cards if c.pci for name in c.providers[0].classes}
        self._passes_through = bool(self._of_cards) or any(Mark.VFIO in r.marks for r in reports)
        self._of_cards |= mapped

    def wanted(self, flavor: Flavor) -> Counter[str]:
        return specs.slices(flavor, self._of_vfs) + specs.devices(flavor, self._cloud.aliases)

    def has_a_gpu(self, flavor: Flavor) -> bool:
        """An alias that is not known may stand for one, if the cloud has such cards."""
        devices = specs.devices(flavor, self._cloud.aliases)
        is_unknown = devices.total() < specs.aliases(flavor).total()
        named = any(name in self._of_cards or specs.looks_like_gpu(name) for name in devices)
        return (
            bool(specs.slices(flavor, self._of_vfs))
            or named
            or (is_unknown and self._passes_through)
        )

    def is_countable(self, flavor: Flavor) -> bool:
        """Not with a device of which Placement knows nothing."""
        devices = specs.devices(flavor, self._cloud.aliases)
        return (
            devices.total() == specs.aliases(flavor).total() and devices.keys() <= self._of_devices
        )


def is_refused(cloud: Cloud, flavor: Flavor) -> bool:
    """Placement takes no request that names an unknown trait, not even as forbidden."""
    named = {name for group in specs.groups(flavor) for name in group.required | group.forbidden}
    unknown = {n for n in named if n.startswith("CUSTOM_")} - (cloud.traits or set())
    return (cloud.traits is not None and bool(unknown)) or specs.group_policy(flavor) is None


@functools.lru_cache(1024)
def _of_the_root(flavor: Flavor, elsewhere: frozenset[str], fallback: bool) -> dict[str, int]:
    more = {name: n for name, n in specs.asked(flavor).items() if name not in elsewhere}
    return {**more, **specs.on_the_root(flavor, fallback=fallback)}


def servers_on(node: Node, flavor: Flavor, slices: frozenset[str], most: int) -> int:
    """By all but its slices' classes. One that another child gives is left to Placement."""
    amounts = _of_the_root(flavor, slices | node.other_classes, specs.falls_back(flavor, node))
    for name, amount in amounts.items():
        most = fitting.room(node, name, amount, most)
    return most


class _Counter:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._hosts, self.catalogue = cloud, scheduling.Hosts(cloud), Catalogue(cloud)
        self.nodes = [n for n in cloud.nodes if n.vfs or n.card_providers or any(audited.of(n))]
        shared = (n for n in self.nodes if not scheduling.projects_of(self._hosts.metadata(n)))
        self._open_zones = set(map(self._hosts.zone, shared))
        self._changing: defaultdict[str, list[tuple[ReportedCard, Layout]]] = defaultdict(list)
        for card in (card for card in cards.gather(cloud).cards if card.can_change):
            busy = card.report.busy
            held = {place for place in card.held if not place.mask & solver.mask(busy)}
            self._changing[card.node.uuid].append((card, busy | held))

    def rooms(self, flavor: Flavor, able: frozenset[str] | None) -> Iterator[Room]:
        cloud, slices = self._cloud, self.catalogue.wanted(flavor)
        needs, now, possible = (
            fitting.needs_of(cloud, flavor, slices),
            Counter[str](),
            Counter[str](),
        )
        is_open = self.catalogue.is_countable(flavor) and not is_refused(cloud, flavor)
        for node in self.nodes if is_open else ():
            if (able is None or node.uuid in able) and self._takes(node, flavor):
                free = fitting.sets(node, needs, flavor, traits=True, free=True)
                most = free + self._gain(node, flavor, slices)
                most = most and servers_on(node, flavor, frozenset(slices), most)
                now[self._hosts.zone(node)] += min(free, most)
                possible[self._hosts.zone(node)] += most
        for zone in sorted({self._hosts.zone(node) for node in self.nodes} - {""}) or [""]:
            # Where each host is set aside for some projects, the figure depends on who asks.
            is_known = zone in self._open_zones or not (flavor.is_public and zone)
            figures = (
                (now[zone], possible[zone])
                if is_known and self.catalogue.is_countable(flavor)
                else ()
            )
            yield Room(flavor, zone or None, *figures)

    def _takes(self, node: Node, flavor: Flavor) -> bool:
        """A host that is set aside for some projects is of no use to the others."""
        metadata = self._hosts.metadata(node)
        if not explain.in_service(self._cloud, node) or (
            flavor.is_public and scheduling.projects_of(metadata)
        ):
            return False
        return not any(scheduling.against_aggregates(flavor, metadata))

    def _gain(self, node: Node, flavor: Flavor, slices: Counter[str]) -> int:
        """The further servers that a re-slice would allow. It is counted for one class only."""
        if len(slices) != 1:
            return 0
        ((name, amount),), more = slices.items(), 0
        for card, fixed in self._changing[node.uuid]:
            number = fitting.most_slices(card.report, fixed, name)
            if number and not any(scheduling.against_traits(flavor, node, card.report, name)):
                more += max(0, number - len(cards.idle_slices(card, name) - fixed))
        is_servable = name in specs.asked(flavor) and all(
            group.resources.get(name, 0) <= 1 for group in specs.groups(flavor)
        )
        return more // amount if is_servable else 0


def gpu_flavors(cloud: Cloud, flavors: Sequence[Flavor]) -> list[Flavor]:
    return sorted(filter(Catalogue(cloud).has_a_gpu, flavors), key=lambda flavor: flavor.name)


def rooms(cloud: Cloud, flavors: Sequence[Flavor], able: Able) -> list[Room]:
    """For each of those flavors, and each zone with a GPU host."""
    counter = _Counter(cloud)
    return [room for flavor in flavors for room in counter.rooms(flavor, able.get(flavor.id))]


def totals(found: Sequence[Room]) -> dict[Flavor, int | None]:
    """What would build now, over all zones."""
    figures: defaultdict[Flavor, list[int | None]] = defaultdict(list)
    for room in found:
        figures[room.flavor].append(room.now)
    return {f: None if None in own else sum(filter(None, own)) for f, own in figures.items()}
