"""The way to have some slices free that moves the fewest servers.

It is a branch and bound over the cards. A server moves at most once, into space that is idle now,
and to another host, since Nova cannot migrate within one.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardReport, Holder, Mark
from nova_mig.model.cloud import Cloud, Flavor, MovableServer, Node
from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan import cards, holding, moving, scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.rehoming import MayMove
from nova_mig.rules.slices import solver

MOST_SLICES = 200
_MOST_TRIES = 100_000
MOST_MOVES = 100


@dataclass(frozen=True)
class Need:
    count: int
    profile: str | None = None
    resource_class: str | None = None  # For a flavor, in place of a profile.
    flavor: Flavor | None = None
    hosts_with_room: frozenset[str] | None = None  # For the flavor, by Placement's own answer.
    live: bool = False
    staying: frozenset[str] = frozenset()
    project: str = ""  # For which alone the slices are held.
    key: int = 0  # That project's.


@dataclass(frozen=True)
class Bounds:
    """What an earlier plan still allows."""

    may_free: Callable[[ReportedCard, Layout], bool] = lambda card, places: True
    may_move: MayMove = lambda server, card, place: True


UNBOUNDED = Bounds()
Lookup = Callable[[Node, Provider], Sequence[MovableServer]]  # The servers that hold it.


@dataclass(frozen=True)
class Move:
    mover: MovableServer
    source: ReportedCard
    vf: PciAddress
    destination: ReportedCard
    place: SlicePosition


@dataclass(frozen=True)
class RoomPlan:
    targets: dict[ReportedCard, Layout]  # The slices that end free.
    moves: tuple[Move, ...]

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
    places = [p for p in profile.places if can_change or p in report.slices]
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
    """Takes the cards that are in scope."""

    def __init__(
        self,
        cloud: Cloud,
        pool: Sequence[ReportedCard],
        need: Need,
        lookup: Lookup,
        bounds: Bounds = UNBOUNDED,
    ) -> None:
        self._hosts, self._need, self._bounds = scheduling.Hosts(cloud), need, bounds
        self._lookup = lookup
        ours = (card for card in pool if not card.is_spoken_for)
        self._pool = [card for card in ours if Mark.SHARED not in card.report.marks]
        self._on_host: defaultdict[str, list[ReportedCard]] = defaultdict(list)
        for card in pool:
            self._on_host[card.node.uuid].append(card)
        self._homes: dict[tuple[str, str], list[ReportedCard]] = {}  # By type and zone.
        self._movers: dict[tuple[ReportedCard, Holder], MovableServer | None] = {}
        self._judged: dict[tuple[str, str], str | None] = {}  # By server and host.
        self._claimed: defaultdict[ReportedCard, set[SlicePosition]] = defaultdict(set)
        self._spent: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By host.
        self._arriving: defaultdict[str, list[MovableServer]] = defaultdict(list)
        self._freed: Counter[tuple[str, str]] = Counter()  # The targets, by host and class.
        self._tries, self._needs_too_many_moves = 0, False
        self._best: RoomPlan | None = None
        self.obstacles: dict[str, str] = {}  # What has ruled out a card or a server, by its name.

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

    def _suits_the_flavor(self, card: ReportedCard) -> bool:
        flavor, name, able = (
            self._need.flavor,
            self._need.resource_class,
            self._need.hosts_with_room,
        )
        if not (flavor and name):
            return True
        why = scheduling.against_flavor(self._hosts, flavor, card.node, card.report, name)
        is_short = scheduling.against_size(card.node, specs.on_host(flavor, card.node))
        # A host that is short may have enough once its servers have left.
        if not (why or is_short) and able is not None and card.node.uuid not in able:
            why = "Placement would not give the flavor that much CPU or RAM there."
        if why := why or holding.against_a_project(self._hosts, card, self._need.project):
            self.obstacles[str(card)] = why
        return not why

    def _run(self, *, idle: bool) -> RoomPlan | None:
        self._tries = 0
        need, ranked = self._need, []
        for card in self._pool:
            for profile in profiles_for(card.report, need.profile, need.resource_class)[:1]:
                most = min(need.count, _most(card.report, profile))
                options = [
                    option
                    for option in _options(card.report, profile, card.can_change, most, idle=idle)
                    if all(self._has_a_home(holder.type, card) for holder in option.leaving)
                    and self._bounds.may_free(card, option.places)
                ]
                if options and self._suits_the_flavor(card):
                    ranked.append((card, options))
        # A card that an earlier run has begun to clear goes first among equals.
        begun = {card for card, _ in ranked if card.own_wish or card.own_holds}
        ranked.sort(key=lambda item: (item[1][0].rank[0], item[0] not in begun, item[1][0].rank))
        gains = [max(len(option.places) for option in options) for _, options in ranked]
        self._ranked, self._gains = ranked, gains
        self._left = [*itertools.accumulate(reversed(gains))][::-1]
        self._choose(0, need.count, [])
        return self._best

    def _has_a_home(self, kind: str, source: ReportedCard) -> bool:
        return any(card.node is not source.node for card in self._homes_for(kind, source))

    def _homes_for(self, kind: str, source: ReportedCard) -> list[ReportedCard]:
        zone = self._hosts.zone(source.node)
        if (kind, zone) not in self._homes:
            near = (card for card in self._pool if self._hosts.zone(card.node) == zone)
            places = {card: _idle_places(card.report, kind, card.can_change) for card in near}
            self._homes[kind, zone] = sorted(
                (card for card in places if places[card]),
                key=lambda card: (not card.own_wish, places[card][0] not in card.report.slices),
            )
        return self._homes[kind, zone]

    def _choose(self, first: int, lacking: int, chosen: list[tuple[ReportedCard, _Option]]) -> None:
        moves = sum(len(option.leaving) for _, option in chosen)
        if not lacking:
            self._needs_too_many_moves |= moves > MOST_MOVES
            if moves <= MOST_MOVES and (self._best is None or moves < len(self._best.moves)):
                leaving = [(card, holder) for card, option in chosen for holder in option.leaving]
                if (found := self._settle(leaving)) is not None:
                    self._best = RoomPlan({card: option.places for card, option in chosen}, found)
            return
        for index in range(first, len(self._ranked)):
            card, options = self._ranked[index]
            if self._left[index] < lacking:
                return
            least = moves + self._least_moves(index, lacking)
            if least > MOST_MOVES:
                self._needs_too_many_moves = True
                return
            for option in (option for option in options if len(option.places) <= lacking):
                beaten = self._best is not None and least >= len(self._best.moves)
                if beaten or self._is_out_of_tries:
                    return
                self._tries += 1
                for _ in self._freeing(card, option):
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
        spent = self._spent[card.node.uuid]
        if not scheduling.against_size(card.node, {k: spent[k] + n for k, n in root.items()}):
            self._claimed[card] |= places
            spent.update(root)
            try:
                yield
            finally:
                self._claimed[card] -= places
                spent.subtract(root)

    def _freeing(self, card: ReportedCard, option: _Option) -> Iterator[None]:
        flavor, node, places = self._need.flavor, card.node, option.places
        each = specs.on_host(flavor, node) if flavor else {}
        wanted = Counter({name: n * len(places) for name, n in each.items()})
        for holder in option.leaving if flavor else ():
            mover = self._mover(card, holder)
            wanted -= Counter(mover.held.get(node.uuid, {}) if mover else {})
        if why := scheduling.against_size(node, wanted):
            self.obstacles.setdefault(str(card), why)
        keys = [(node.uuid, name) for name in card.classes_of(min(places).profile_id)]
        for _ in self._taking(card, places, wanted):
            self._freed.update(keys)
            try:
                yield
            finally:
                self._freed.subtract(keys)

    def _mover(self, card: ReportedCard, holder: Holder) -> MovableServer | None:
        """None if it must stay."""
        if (card, holder) not in self._movers:
            vf, rank = holder.vf(card.address), 0
            providers = [provider for provider in card.providers if provider.vf == vf]
            if Mark.VFIO in card.report.marks:  # Its slices are alike, so any server will do.
                providers = card.providers
                rank = sum(h.start < holder.start for h in card.report.holders if h.type)
            found = [
                m for p in providers for m in self._lookup(card.node, p) if self._may_go(card, m)
            ]
            self._movers[card, holder] = found[rank] if rank < len(found) else None
        return self._movers[card, holder]

    def _may_go(self, card: ReportedCard, mover: MovableServer) -> bool:
        need, cloud = self._need, self._hosts.cloud
        why = moving.why_no_plan_moves_it(cloud, mover, card.node, need.staying, live=need.live)
        if not why and len(moving.slices_of(mover, card.node, {})) > 1:
            why = "It has several slices, and a plan makes room for one."
        if why:
            self.obstacles[f"server {mover.server.uuid}"] = why
        return not why

    def _settle(self, leaving: list[tuple[ReportedCard, Holder]]) -> tuple[Move, ...] | None:
        """Finds each of these servers a destination."""
        if not leaving:
            return ()
        (source, holder), *rest = leaving
        vf = holder.vf(source.address)
        if vf is None or (mover := self._mover(source, holder)) is None:
            return None
        for card, place in self._destinations(source, holder.type, mover):
            found, root = None, moving.root_on(mover, source.node, card.node)
            for _ in self._taking(card, frozenset([place]), root):
                self._arriving[card.node.uuid].append(mover)
                found = self._settle(rest)
                self._arriving[card.node.uuid].pop()
            if found is not None:
                return (Move(mover, source, vf, card, place), *found)
        return None

    def _may_arrive(
        self, source: ReportedCard, kind: str, mover: MovableServer, node: Node
    ) -> bool:
        key = mover.server.uuid, node.uuid
        if key not in self._judged:
            there, live = self._on_host[node.uuid], self._need.live
            name, has_mdevs = moving.class_of(mover, source), Mark.VFIO not in source.report.marks
            held = [moving.HeldSlice(name, has_mdevs, source.report, frozenset([kind]))]
            why = moving.against_a_plan(self._hosts, mover, source.node, held, there, live=live)
            self._judged[key] = why
            if why and node is not source.node:
                self.obstacles.setdefault(f"{node.name}, for server {key[0]}", why)
        return not (
            self._judged[key] or moving.against_group(mover, node, self._arriving[node.uuid])
        )

    def _destinations(
        self, source: ReportedCard, kind: str, mover: MovableServer
    ) -> Iterator[tuple[ReportedCard, SlicePosition]]:
        name = moving.class_of(mover, source)
        for card in self._homes_for(kind, source):
            if self._is_out_of_tries:
                return
            self._tries += 1
            report = card.report
            offered = any((o.type, o.resource_class) == (kind, name) for o in report.offers)
            # Nova could give it a slice that is to end free.
            if not offered or self._freed[card.node.uuid, name]:
                continue
            if not self._may_arrive(source, kind, mover, card.node):
                continue
            for place in _idle_places(report, kind, card.can_change):
                claimed = self._claimed[card]
                there = sum(other.profile_id == place.profile_id for other in claimed | report.busy)
                if (
                    not place.mask & solver.mask(claimed)
                    and there < cards.limits(report)[place.profile]
                    and self._bounds.may_move(mover.server.uuid, card, place)
                ):
                    yield card, place
