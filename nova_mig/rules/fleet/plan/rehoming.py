"""A new host for each of some servers, in space that is idle now.

Each server goes where it spoils the least room for large slices. If one then finds no place, all
are placed anew by a search that tries every way, up to a limit.
"""

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, MovableServer, Node
from nova_mig.model.layout import Layout, SlicePosition
from nova_mig.rules.fleet.plan import cards, moving, scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.moving import HeldSlice
from nova_mig.rules.slices import solver
from nova_mig.rules.words import some

_TRIES_FOR_ONE, _TRIES_FOR_ALL = 5000, 20_000
Cost = tuple[object, ...]
MayMove = Callable[[str, ReportedCard, SlicePosition | None], bool]


@dataclass(frozen=True, eq=False)
class Leaver:
    mover: MovableServer
    source: Node
    slices: tuple[HeldSlice, ...]
    ways: tuple[bool, ...]  # Whether live, for each way that it may go.

    @property
    def uuid(self) -> str:
        return self.mover.server.uuid


class Spot(NamedTuple):
    card: ReportedCard
    resource_class: str
    place: SlicePosition | None  # None for an offer that stands for no slice of its own.


@dataclass(frozen=True)
class Home:
    leaver: Leaver
    spots: tuple[Spot, ...]  # One for each of its slices.
    live: bool
    warning: str

    @property
    def node(self) -> Node:
        return self.spots[0].card.node


@dataclass
class Rehoming:
    homes: list[Home] = field(default_factory=list)
    homeless: dict[Leaver, str] = field(default_factory=dict)  # Each with why.
    was_cut_short: bool = False  # Then there may be a way for those too.

    @property
    def wanted(self) -> dict[ReportedCard, Layout]:
        found: dict[ReportedCard, Layout] = {}
        for card, _, place in (spot for home in self.homes for spot in home.spots):
            if place:
                found[card] = found.get(card, solver.NOTHING) | {place}
        return found


def may_reslice(card: ReportedCard) -> bool:
    return card.can_change and not card.is_behind


@functools.lru_cache(20_000)
def _places(
    report: CardReport, name: str, claimed: Layout, may_change: bool, is_urgent: bool
) -> list[tuple[Cost, SlicePosition]]:
    """Where a slice of the class could be, the cheapest first."""
    keys = {offer.profile_id for offer in report.offers if offer.resource_class == name}
    taken = report.busy | claimed
    used, found = solver.mask(taken), []
    before = solver.headroom(report.profiles, used)
    for profile in () if Mark.SHARED in report.marks else report.profiles:
        most = min(profile.max_count, cards.limits(report)[profile.name])
        for place in profile.places if profile.id in keys else ():
            is_new = place not in report.slices
            if place.mask & used or solver.counts(taken)[profile.id] >= most:
                continue
            if may_change or not is_new:
                after = solver.headroom(report.profiles, used | place.mask)
                # A card that cannot change loses no room that could have been used otherwise.
                lost = [(a - b) * may_change for a, b in zip(before, after, strict=True)]
                found.append(((is_new and is_urgent, lost, is_new, before), place))
    return sorted(found)


class Search:
    """Takes the cards that servers may go to. If it is urgent, slices that exist come first."""

    def __init__(
        self,
        cloud: Cloud,
        pool: Iterable[ReportedCard],
        may_move: MayMove | None = None,
        *,
        is_urgent: bool = False,
        preferred: Container[str] = (),
        any_driver: bool = False,
    ) -> None:
        self._preferred, self._any_driver = preferred, any_driver
        self._hosts, self._may_move, self._is_urgent = scheduling.Hosts(cloud), may_move, is_urgent
        self._on_host: defaultdict[str, list[ReportedCard]] = defaultdict(list)
        self._order: dict[ReportedCard, int] = {}
        for number, card in enumerate(pool):
            self._on_host[card.node.uuid].append(card)
            if not card.is_spoken_for:
                self._order[card] = number
        self._homes: list[Home] = []
        self._claimed: defaultdict[ReportedCard, list[Spot]] = defaultdict(list)
        self._kinds: dict[Leaver, int] = {}  # Those of one kind can take each other's place.
        self._verdicts: dict[tuple[int, str, bool], str | None] = {}  # By kind, host and way.
        self._obstacles: dict[int, str] = {}
        self._untouched = functools.cache(self._rank_all)
        self._tries = self._most_tries = 0

    def run(self, leavers: Iterable[Leaver]) -> Rehoming:
        found, kinds, hopeless = Rehoming(), dict[object, int](), set[int]()
        for leaver in sorted(leavers, key=_precedence):
            kind = self._kinds[leaver] = kinds.setdefault(self._likeness(leaver), len(kinds))
            if kind not in hopeless:
                if home := next(self._ways_out(leaver), None):
                    self._enter(home)
                    continue
                if self._make_way(leaver):
                    continue
                found.was_cut_short |= self._tries >= self._most_tries
            hopeless.add(kind)
            found.homeless[leaver] = self._why_homeless(leaver)
        found.homes = sorted(self._homes, key=lambda home: _precedence(home.leaver))
        return found

    def _likeness(self, leaver: Leaver) -> object:
        server, source = leaver.mover.server, leaver.source.uuid
        slices = (
            (
                held.resource_class,
                held.types,
                held.report and (held.report.driver, held.report.marks),
            )
            for held in leaver.slices
        )
        root = frozenset(leaver.mover.held.get(source, {}).items())
        own = server.uuid if self._may_move else None
        return own, source, server.flavor, server.project, server.group, root, leaver.ways, *slices

    def _why_homeless(self, leaver: Leaver) -> str:
        names = " and ".join(held.resource_class for held in leaver.slices)
        why = f"No host that could take it has idle room left for {names}."
        if taken := [str(c) for own in self._on_host.values() for c in own if c.is_spoken_for]:
            why += f" Others have asked for {some(taken, 3)}."
        return f"{why} {self._obstacles.get(self._kinds[leaver], '')}".strip()

    def _enter(self, home: Home) -> None:
        self._homes.append(home)
        for spot in home.spots:
            self._claimed[spot.card].append(spot)

    def _leave(self) -> None:
        for spot in self._homes.pop().spots:
            self._claimed[spot.card].pop()

    def _make_way(self, leaver: Leaver) -> bool:
        """Places all anew, or leaves them as they are."""
        earlier = list(self._homes)
        while self._homes:
            self._leave()
        self._most_tries = min(self._tries + _TRIES_FOR_ONE, _TRIES_FOR_ALL)
        if self._settle([leaver, *(home.leaver for home in earlier)], set()):
            return True
        for home in earlier:
            self._enter(home)
        return False

    def _settle(self, leavers: Sequence[Leaver], dead_ends: set[object]) -> bool:
        if not leavers:
            return True
        taken = Counter((self._kinds[home.leaver], home.spots) for home in self._homes)
        if (state := frozenset(taken.items())) in dead_ends:
            return False
        for home in self._ways_out(leavers[0]):
            if self._tries >= self._most_tries:
                break
            self._tries += 1
            self._enter(home)
            if self._settle(leavers[1:], dead_ends):
                return True
            self._leave()
        dead_ends.add(state)
        return False

    def _spots(
        self, card: ReportedCard, name: str, claimed: Sequence[Spot]
    ) -> list[tuple[Cost, Spot]]:
        places = frozenset(spot.place for spot in claimed if spot.place)
        priced = _places(card.report, name, places, card.can_change, self._is_urgent)
        if priced and card.can_change and not may_reslice(card):
            priced = _places(card.report, name, places, False, self._is_urgent)
        found = [(cost, Spot(card, name, place)) for cost, place in priced]
        other = Spot(card, name, None)
        return (
            [((), other), *found]
            if cards.other_offers(card, name) > claimed.count(other)
            else found
        )

    def _rank(
        self, card: ReportedCard, name: str, claimed: Sequence[Spot] = ()
    ) -> tuple[Cost, ReportedCard] | None:
        """Among equals, a card that an earlier run has begun to change goes first."""
        spots = self._spots(card, name, claimed)
        if not spots:
            return None
        is_other = card.node.name not in self._preferred
        return (is_other, spots[0][0], not card.own_wish, self._order[card]), card

    def _rank_all(self, name: str, zone: str) -> list[tuple[Cost, ReportedCard]]:
        near = (card for card in self._order if self._hosts.zone(card.node) == zone)
        return sorted(filter(None, (self._rank(card, name) for card in near)))

    def _cards(self, name: str, zone: str) -> Iterator[ReportedCard]:
        touched = {card: spots for card, spots in self._claimed.items() if spots}
        own = sorted(filter(None, (self._rank(c, name, spots) for c, spots in touched.items())))
        others = (ranked for ranked in self._untouched(name, zone) if ranked[1] not in touched)
        return (card for _, card in heapq.merge(own, others))

    def _ways_out(self, leaver: Leaver) -> Iterator[Home]:
        """Live before cold, and a move with a warning last."""
        name, zone = leaver.slices[0].resource_class, self._hosts.zone(leaver.source)
        for live in leaver.ways:
            risky: list[ReportedCard] = []
            for card in self._cards(name, zone):
                if not self._may_arrive(leaver, card.node, live):
                    continue
                is_preferred = card.node.name in self._preferred
                if moving.warning(leaver.slices[0].report, card.report) and not is_preferred:
                    risky.append(card)
                else:
                    yield from self._homes_on(leaver, card, live)
            for card in risky:
                yield from self._homes_on(leaver, card, live)

    def _homes_on(self, leaver: Leaver, card: ReportedCard, live: bool) -> Iterator[Home]:
        warning = moving.warning(leaver.slices[0].report, card.report)
        for spots in self._choices(leaver, [card], ()):
            yield Home(leaver, spots, live, warning)

    def _choices(
        self, leaver: Leaver, among: Sequence[ReportedCard], chosen: tuple[Spot, ...]
    ) -> Iterator[tuple[Spot, ...]]:
        if len(chosen) == len(leaver.slices):
            yield chosen
            return
        name = leaver.slices[len(chosen)].resource_class
        for card in (card for card in among if card in self._order):
            claimed = [*self._claimed[card], *(spot for spot in chosen if spot.card is card)]
            for _, spot in self._spots(card, name, claimed):
                if not self._may_move or self._may_move(leaver.uuid, card, spot.place):
                    yield from self._choices(leaver, self._on_host[card.node.uuid], (*chosen, spot))

    def _may_arrive(self, leaver: Leaver, node: Node, live: bool) -> bool:
        mover, source, key = leaver.mover, leaver.source, (self._kinds[leaver], node.uuid, live)
        if key not in self._verdicts:
            there = self._on_host[node.uuid]
            self._verdicts[key] = moving.against_a_plan(
                self._hosts,
                mover,
                source,
                leaver.slices,
                there,
                live=live,
                any_driver=self._any_driver,
            )
        why = self._verdicts[key] or self._against_the_others(leaver, node)
        if why and node.uuid != source.uuid:
            self._obstacles.setdefault(key[0], f"{node.name}: {why}")
        return not why

    def _against_the_others(self, leaver: Leaver, node: Node) -> str | None:
        others = [home.leaver for home in self._homes if home.node is node]
        if not others:
            return None
        spent = Counter[str]()
        for each in (leaver, *others):
            spent.update(moving.root_on(each.mover, each.source, node))
        arriving = (each.mover for each in others)
        return moving.against_group(leaver.mover, node, arriving) or scheduling.against_size(
            node, spent
        )


def _precedence(leaver: Leaver) -> tuple[int, str]:
    """Those with the most memory first, since they have the fewest places."""
    sizes = (
        profile.size
        for held in leaver.slices
        for offer in (held.report.offers if held.report else ())
        if offer.type in held.types
        for profile in (held.report.profiles if held.report else ())
        if profile.id == offer.profile_id
    )
    return -sum(sizes), leaver.uuid
