"""Matches requests with the cards on which they could be built."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, Flavor, SliceRequest
from nova_mig.rules.fleet.audit import fitting, specs
from nova_mig.rules.fleet.plan import availability, cards, scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import solver

RECENT_SECONDS = 3600
BURST_SECONDS = 300  # For so long, a request that found no host is expected back.
_ONE_USERS_SHARE = 0.75  # Of the idle room. No more is set aside for one user's refusals.
Stalls = frozenset[tuple[int, str]]  # Each is a card's index in the pool, and a profile.


@dataclass(frozen=True)
class Market:
    """The requests that any of some slices would serve. Those of a narrower market count too."""

    profile: str
    stalls: Stalls
    zone: str = ""
    asked: int = 0  # Recently, whether served or not.
    unmet: int = 0  # Those among them that found no host.
    refused: int = 0  # And those among these that are expected back.
    expected: int = 0  # In a burst, with those that will come before them.


@dataclass(frozen=True)
class Ask:
    """For one slice."""

    stalls: Stalls
    user: str
    age: float
    is_refused: bool


def sliced(pool: Iterable[ReportedCard]) -> list[ReportedCard]:
    """The cards on which a server has a slice to itself."""
    return [card for card in pool if Mark.SHARED not in card.report.marks]


def every_stall(pool: Sequence[ReportedCard], profile: str) -> Stalls:
    able = (n for n, card in enumerate(pool) if cards.limits(card.report)[profile])
    return frozenset((index, profile) for index in able)


def by_use(pool: Sequence[ReportedCard]) -> dict[Stalls, str]:
    """Without Nova, each profile counts as usable that is plain, or that a card has."""
    reports = {card.report for card in pool}
    names = {p.name for report in reports for p in solver.plain(report.profiles)}
    names.update(place.profile for report in reports for place in report.slices)
    return {stalls: "" for name in sorted(names) if (stalls := every_stall(pool, name))}


def markets(
    pool: Sequence[ReportedCard], usable: dict[Stalls, str], asks: Sequence[Ask]
) -> list[Market]:
    """usable has the stalls of each flavor in each zone, with that zone's name."""
    own: defaultdict[Stalls, list[Ask]] = defaultdict(list)
    for ask in (ask for ask in asks if ask.stalls):
        own[ask.stalls].append(ask)
    found = []
    for stalls in {**usable, **own}:
        within = [ask for narrower in own if narrower <= stalls for ask in own[narrower]]
        market = Market(min(name for _, name in stalls), stalls, usable.get(stalls, ""))
        found.append(_with_asks(pool, market, within) if within else market)
    return found


def _with_asks(pool: Sequence[ReportedCard], market: Market, asks: Sequence[Ask]) -> Market:
    """A retry loop asks without end, so each user counts only up to a share of the room."""
    unmet = Counter(ask.user for ask in asks if ask.is_refused)
    fresh = [ask for ask in asks if ask.age < BURST_SECONDS]
    refused, most = Counter(ask.user for ask in fresh if ask.is_refused), 0
    if unmet:
        room = sum(_room(pool[index].report, name) for index, name in market.stalls)
        most = max(1, int(room * _ONE_USERS_SHARE))

    def counted(numbers: Counter[str], times: int = 1) -> int:
        return sum(min(times * number, most) for number in numbers.values())

    # A new offer can go to the next request, so a burst needs more slices than were refused.
    is_a_burst = refused and len(fresh) > 1
    return replace(
        market,
        asked=len(asks) - unmet.total() + counted(unmet),
        unmet=unmet.total(),
        refused=counted(refused),
        expected=counted(refused, 2) + len(fresh) - refused.total()
        if is_a_burst
        else counted(refused),
    )


@functools.lru_cache(20_000)
def _room(report: CardReport, profile: str) -> int:
    keys = {p.id for p in report.profiles if p.name == profile}
    names = (offer.resource_class for offer in report.offers if offer.profile_id in keys)
    return max(fitting.most_slices(report, report.busy, name) for name in names)


@functools.lru_cache(4096)
def _profile_of(report: CardReport, resource_class: str) -> str | None:
    keys = {o.profile_id for o in report.offers if o.resource_class == resource_class and o.vfs}
    return next((profile.name for profile in report.profiles if profile.id in keys), None)


class Matcher:
    """Tells where a flavor could be built, if a slice were free there."""

    def __init__(self, cloud: Cloud, pool: Sequence[ReportedCard]) -> None:
        self._cloud, self._hosts = cloud, scheduling.Hosts(cloud)
        self._of_class: defaultdict[str, dict[str, list[tuple[int, str]]]] = defaultdict(dict)
        self._pool = pool
        for index, card in enumerate(pool):
            if Mark.VFIO not in card.report.marks:  # Only an alias asks for those.
                for name in {offer.resource_class for offer in card.report.offers}:
                    if profile := _profile_of(card.report, name):
                        self._of_class[name].setdefault(card.node.uuid, []).append((index, profile))
        self._nodes = {card.node.uuid: card.node for card in pool}
        self._zones = {uuid: self._hosts.zone(node) for uuid, node in self._nodes.items()}
        self.stalls = functools.cache(self._stalls)
        self._on_hosts = functools.cache(self._find)

    def _find(self, flavor: Flavor, name: str) -> dict[str, list[tuple[int, str]]]:
        """A host without the CPU or the RAM for it is of no use, whatever its slices."""
        found, slices = {}, frozenset(specs.slices(flavor, set(self._of_class)))
        has_keys = any(scheduling.against_aggregates(flavor, {}))
        is_picky = any(group.required or group.forbidden for group in specs.groups(flavor))
        for uuid, own in self._of_class[name].items():
            node = self._nodes[uuid]
            if not availability.servers_on(node, flavor, slices, 1):
                continue
            metadata = self._hosts.metadata(node)
            if (metadata or has_keys) and any(scheduling.against_aggregates(flavor, metadata)):
                continue
            found[uuid] = [
                (index, profile)
                for index, profile in own
                if not (
                    is_picky
                    and any(scheduling.against_traits(flavor, node, self._pool[index].report, name))
                )
            ]
        return found

    def _stalls(self, flavor: Flavor, name: str, zone: str, project: str | None) -> Stalls:
        """An empty zone stands for any, and so does no project."""
        found: list[tuple[int, str]] = []
        for uuid, own in self._on_hosts(flavor, name).items():
            kept_for = (
                scheduling.projects_of(self._hosts.metadata(self._nodes[uuid])) if project else ()
            )
            if zone in ("", self._zones[uuid]) and (not kept_for or project in kept_for):
                found += own
        return frozenset(found)

    def _slices(self, flavor: Flavor) -> Iterator[str]:
        is_servable = all(
            n <= 1
            for group in specs.groups(flavor)
            for name, n in group.resources.items()
            if name in self._of_class
        )
        asked = specs.asked(flavor) if is_servable else Counter[str]()
        return (name for name in asked.elements() if name in self._of_class)

    def usable(self, flavors: Iterable[Flavor]) -> dict[Stalls, str]:
        zones = sorted(set(self._zones.values()))
        found = {
            self.stalls(_bare(flavor), name, zone, None): zone if len(zones) > 1 else ""
            for flavor in flavors
            for name in self._slices(flavor)
            for zone in zones
        }
        return {stalls: zone for stalls, zone in found.items() if stalls}

    def asks(self, requests: Iterable[SliceRequest], flavors: Sequence[Flavor]) -> list[Ask]:
        found = []
        for request in requests:
            # No API tells to which flavor a server was to be resized.
            others = (f for f in flavors if f.name != request.flavor.name and f.is_public)
            wanted = {
                self.stalls(_bare(flavor), name, request.zone, request.project): number
                for flavor in (others if request.is_resize else [request.flavor])
                for name, number in Counter(self._slices(flavor)).items()
            }
            age = self._cloud.observed_at - request.time
            for stalls, number in wanted.items():
                found += [Ask(stalls, request.user, age, request.found_no_host)] * number
        return found


def _bare(flavor: Flavor) -> Flavor:
    """Without what tells apart two that fit alike."""
    kept = tuple(pair for pair in flavor.specs if not pair[0].startswith("nova_mig:"))
    return Flavor("", "", flavor.vcpus, flavor.ram, flavor.disk_gb, kept)
