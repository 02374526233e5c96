"""The way to have some slices free that moves the fewest servers.

It is a branch and bound over the cards. A server moves at most once, into space that is idle now,
and to another host, since Nova cannot migrate within one.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardReport, Holder, Mark
from nova_mig.model.cloud import Node
from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import solver

MOST_SLICES = 200
_MOST_TRIES = 100_000
_MOST_MOVES = 100


@dataclass(frozen=True)
class Need:
    count: int
    profile: str | None = None
    resource_class: str | None = None  # For a flavor, in place of a profile.
    root: Mapping[str, int] = field(default_factory=dict)  # What a host needs for each server.
    live: bool = False
    purpose: int = 1


@dataclass(frozen=True)
class MovableServer:
    uuid: str
    resource_class: str
    root: Mapping[str, int]  # Its CPU, RAM and disk.


Lookup = Callable[
    [Node, PciAddress], MovableServer | None
]  # None if that VF's server cannot be moved.


@dataclass(frozen=True)
class Migrate:
    server: MovableServer
    source: ReportedCard
    vf: PciAddress
    destination: ReportedCard
    place: SlicePosition


@dataclass(frozen=True)
class RoomPlan:
    targets: dict[ReportedCard, Layout]  # The slices that end free.
    moves: tuple[Migrate, ...]

    @property
    def wanted(self) -> dict[ReportedCard, Layout]:
        """With those that the moved servers need."""
        found = dict(self.targets)
        for move in self.moves:
            found[move.destination] = found.get(move.destination, solver.NOTHING) | {move.place}
        return found

    def after(self, card: ReportedCard) -> tuple[Layout, Layout]:
        """Its slices, and which of them are busy."""
        report, gone = card.report, {move.vf for move in self.moves if move.source is card}
        starts = {h.start for h in report.holders if h.vf(card.address) not in gone}
        busy = frozenset(place for place in report.slices if place.start in starts)
        slices = solver.with_slices(report.profiles, report.slices, busy, self.wanted[card])
        return slices, busy | {move.place for move in self.moves if move.destination is card}


@dataclass(frozen=True)
class _Option:
    places: Layout
    leaving: tuple[Holder, ...]  # One for each server.
    upheaval: tuple[object, ...]  # What else it costs, for each slice.

    @property
    def rank(self) -> tuple[object, ...]:
        return len(self.leaving) / len(self.places), self.upheaval, -len(self.places)


def profiles_for(report: CardReport, profile: str | None, name: str | None) -> list[Profile]:
    """The card's profiles of that name, or that nova.conf offers as that class."""
    keys = {o.profile_id for o in report.offers if o.vfs and name in (None, o.resource_class)}
    return [p for p in report.profiles if p.id in keys and profile in (None, p.name)]


def _most(report: CardReport, profile: Profile) -> int:
    return min(profile.max_count, cards.limits(report)[profile.name])


@functools.lru_cache(4096)
def _options(
    report: CardReport, profile: Profile, can_change: bool, most: int, *, idle: bool
) -> list[_Option]:
    """The ways to have up to so many free slices on the card."""
    busy, found = report.busy, []
    places = [p for p in profile.places if can_change or p in report.slices - busy]
    places = [p for p in places if not (idle and p.mask & solver.mask(busy))]
    before = solver.headroom(report.profiles, solver.mask(busy))
    alike = {place.start for place in busy if place.profile_id == profile.id}
    for number in range(1, most + 1):
        for chosen in itertools.combinations(places, number):
            if any(a.mask & b.mask for a, b in itertools.pairwise(chosen)):
                continue
            mask, wanted = solver.mask(chosen), frozenset(chosen)
            blocking = {place.start for place in busy if place.mask & mask}
            holders = {h.function: h for h in report.holders if h.start in blocking}
            staying = {h.start for h in report.holders if h.function not in holders} & alike
            if None in holders or len(staying) + number > _most(report, profile):
                continue
            after = solver.headroom(report.profiles, solver.mask(busy) | mask)
            lost = [(was - left) / number for was, left in zip(before, after, strict=True)]
            spoilt = sum(bool(p.mask & mask) for p in report.slices - wanted) / number
            leaving = tuple(holders[key] for key in sorted(holders, key=lambda key: key or 0))
            found.append(
                _Option(wanted, leaving, (len(wanted - report.slices) / number, lost, spoilt))
            )
    return sorted(found, key=lambda option: option.rank)


@functools.lru_cache(4096)
def _idle_places(report: CardReport, kind: str, can_change: bool) -> list[SlicePosition]:
    """Where a server of that type could go: free slices first."""
    keys = {offer.profile_id for offer in report.offers if offer.type == kind and offer.vfs}
    used = solver.mask(report.busy)
    places = [p for profile in report.profiles if profile.id in keys for p in profile.places]
    places = [p for p in places if not p.mask & used and (can_change or p in report.slices)]
    return sorted(places, key=lambda place: place not in report.slices)


class Search:
    def __init__(self, pool: Sequence[ReportedCard], need: Need, lookup: Lookup) -> None:
        self._need, self._lookup = need, lookup
        ours = (card for card in pool if not card.is_spoken_for(need.purpose))
        self._pool = [card for card in ours if Mark.SHARED not in card.report.marks]
        self._types: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # By host and class.
        for card in pool:
            for offer in card.report.offers:
                self._types[card.node.uuid, offer.resource_class].add(offer.type)
        self._homes: dict[str, list[ReportedCard]] = {}
        self._claimed: defaultdict[ReportedCard, set[SlicePosition]] = defaultdict(set)
        self._spent: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By host.
        self._tries, self._needs_too_many_moves = 0, False
        self._best: RoomPlan | None = None

    @property
    def was_cut_short(self) -> bool:
        """Then a better way, or any, may have been missed."""
        return self._is_out_of_tries or (self._needs_too_many_moves and self._best is None)

    @property
    def _is_out_of_tries(self) -> bool:
        return self._tries >= _MOST_TRIES

    def run(self) -> RoomPlan | None:
        """Idle space alone is tried first, since a busy card has far fewer such ways to list."""
        return self._run(idle=True) or self._run(idle=False)

    def _run(self, *, idle: bool) -> RoomPlan | None:
        self._tries = 0
        need, ranked = self._need, []
        for card in self._pool:
            for profile in profiles_for(card.report, need.profile, need.resource_class)[:1]:
                most = min(need.count, _most(card.report, profile))
                options = _options(card.report, profile, card.can_change, most, idle=idle)
                if options := [
                    o for o in options if all(self._homes_for(h.type) for h in o.leaving)
                ]:
                    ranked.append((card, options))
        # A card that an earlier run has begun to clear goes first among equals.
        ranked.sort(key=lambda item: (item[1][0].rank[0], not item[0].wished, item[1][0].rank))
        gains = [max(len(option.places) for option in options) for _, options in ranked]
        self._ranked, self._gains = ranked, gains
        self._left = [*itertools.accumulate(reversed(gains))][::-1]
        self._choose(0, need.count, [])
        return self._best

    def _homes_for(self, kind: str) -> list[ReportedCard]:
        if kind not in self._homes:
            places = {card: _idle_places(card.report, kind, card.can_change) for card in self._pool}
            homes = [card for card in self._pool if places[card]]
            self._homes[kind] = sorted(homes, key=lambda c: places[c][0] not in c.report.slices)
        return self._homes[kind]

    def _choose(self, first: int, lacking: int, chosen: list[tuple[ReportedCard, _Option]]) -> None:
        moves = sum(len(option.leaving) for _, option in chosen)
        if not lacking:
            self._needs_too_many_moves |= moves > _MOST_MOVES
            if moves <= _MOST_MOVES and (self._best is None or moves < len(self._best.moves)):
                leaving = [(card, holder) for card, option in chosen for holder in option.leaving]
                if (found := self._settle(leaving)) is not None:
                    self._best = RoomPlan({card: option.places for card, option in chosen}, found)
            return
        for index in range(first, len(self._ranked)):
            card, options = self._ranked[index]
            if self._left[index] < lacking:
                return
            least = moves + self._least_moves(index, lacking)
            if least > _MOST_MOVES:
                self._needs_too_many_moves = True
                return
            for option in (option for option in options if len(option.places) <= lacking):
                beaten = self._best is not None and least >= len(self._best.moves)
                if beaten or self._is_out_of_tries:
                    return
                self._tries += 1
                size = {name: n * len(option.places) for name, n in self._need.root.items()}
                for _ in self._taking(card, option.places, size):
                    # Further targets only take room away, so this spares a search that must fail.
                    if self._settle([(card, holder) for holder in option.leaving]) is not None:
                        rest = lacking - len(option.places)
                        self._choose(index + 1, rest, [*chosen, (card, option)])

    def _least_moves(self, first: int, lacking: int) -> int:
        """A lower bound, as if each card from this one on gave all its slices at its best rate."""
        moves = Fraction()
        for index in range(first, min(first + lacking, len(self._ranked))):
            best, taken = self._ranked[index][1][0], min(lacking, self._gains[index])
            moves += Fraction(taken * len(best.leaving), len(best.places))
            lacking -= taken
        return math.ceil(moves)

    def _taking(
        self, card: ReportedCard, places: Layout, root: Mapping[str, int]
    ) -> Iterator[None]:
        """Yields once, with those slices and resources set aside, if the host has the resources."""
        free = {held.resource_class: held.free for held in card.node.inventories}
        spent = self._spent[card.node.uuid]
        own = (name for name in root if name in free or name != "DISK_GB")  # That may be shared.
        if all(spent[name] + root[name] <= free.get(name, 0) for name in own):
            self._claimed[card] |= places
            spent.update(root)
            try:
                yield
            finally:
                self._claimed[card] -= places
                spent.subtract(root)

    def _settle(self, leaving: list[tuple[ReportedCard, Holder]]) -> tuple[Migrate, ...] | None:
        """Finds each of these servers a destination."""
        if not leaving:
            return ()
        (source, holder), *rest = leaving
        vf = holder.vf(source.address)
        if vf is None or (server := self._lookup(source.node, vf)) is None:
            return None
        for card, place in self._destinations(source, holder.type, server):
            found = None
            for _ in self._taking(card, frozenset([place]), server.root):
                found = self._settle(rest)
            if found is not None:
                return (Migrate(server, source, vf, card, place), *found)
        return None

    def _destinations(
        self, source: ReportedCard, kind: str, server: MovableServer
    ) -> Iterator[tuple[ReportedCard, SlicePosition]]:
        for card in self._homes_for(kind):
            if self._is_out_of_tries:
                return
            self._tries += 1
            report = card.report
            offered = any(
                (o.type, o.resource_class) == (kind, server.resource_class) for o in report.offers
            )
            # Nova chooses among all of the host's slices of that class.
            offered = offered and self._types[card.node.uuid, server.resource_class] == {kind}
            suits = offered and cards.is_compatible(source.report, report, live=self._need.live)
            if not suits or card.node is source.node or Mark.VFIO in report.marks:
                continue
            for place in _idle_places(report, kind, card.can_change):
                claimed = self._claimed[card]
                there = sum(other.profile_id == place.profile_id for other in claimed | report.busy)
                if (
                    not place.mask & solver.mask(claimed)
                    and there < cards.limits(report)[place.profile]
                ):
                    yield card, place
