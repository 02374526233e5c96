"""What each free slice is worth, by what users have asked for, and the layouts that follow."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nova_mig.model.channel import ONCE_SECONDS, CardReport, Mark
from nova_mig.model.fleet_plan import SetWish
from nova_mig.model.layout import Layout, Profile
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.demand import Market, Stalls, every_stall
from nova_mig.rules.slices import filling, solver
from nova_mig.rules.words import count

# All worths are for one compute unit. tools/bench balance shows what a change to them does.
_FLOOR, _REFUSED, _BURST, _FILLER = 1e6, 3.0, 1.0, 0.01
_PRICE = 0.4  # Of taking idle slices from a card.
# The requests to expect before the next re-slice: always, for each busy slice, and for each
# request of the last hour.
_ALWAYS, _FOR_BUSY, _FOR_ASKED = 0.1, 0.05, 0.1
_POWER = 1.5  # Room that is cut small seldom comes whole again, so a large slice counts for more.


@dataclass(frozen=True)
class Bounds:
    floors: Mapping[str, int] = field(default_factory=dict)  # Free slices, by profile.
    ceilings: Mapping[str, int] = field(default_factory=dict)  # Slices in all.
    most_cards: int = 100


@dataclass(frozen=True)
class Demand:
    profile: str
    busy: int
    unmet: int
    free: int
    wanted: int  # Free slices.


@dataclass(frozen=True)
class Balance:
    demand: tuple[Demand, ...]  # The most important first.
    layouts: dict[ReportedCard, Layout]
    reasons: dict[ReportedCard, str]


def is_ours(card: ReportedCard) -> bool:
    """A host's own keep_free would undo our changes, and we its."""
    return card.can_change and not card.is_spoken_for and Mark.KEEP_FREE not in card.report.marks


@dataclass(frozen=True)
class _Want:
    market: Market
    units: int
    busy: int
    share: float = 0  # Of all demand.
    floor: int = 0
    most: int | None = None

    @functools.cached_property
    def odds(self) -> float:
        """That one more is asked for, after any number."""
        expected = _ALWAYS + _FOR_BUSY * self.busy + _FOR_ASKED * self.market.asked
        return expected / (1 + expected)

    def worth(self, number: int) -> float:
        if self.floor or self.most is not None:
            return _FLOOR if number <= self.floor else _FILLER / 100
        pressing = (
            _REFUSED if number <= self.market.refused else _BURST * (number <= self.market.expected)
        )
        filler = _FILLER * self.share / (self.share + number * self.units / 100)
        worth = float(self.units**_POWER * (pressing + self.odds**number))
        if (
            number == 1
        ):  # Room that nobody is likely to miss is cut, so that each flavor has a slice.
            worth = max(worth, _PRICE * (1.05 + self.units / 20))
        return worth + self.units * filler


@functools.lru_cache(4096)
def _offered(report: CardReport, names: frozenset[str]) -> tuple[Profile, ...]:
    limits = cards.limits(report)
    own = (p for p in report.profiles if p.name in names and limits[p.name])
    return tuple(replace(p, max_count=min(p.max_count, limits[p.name])) for p in own)


@functools.lru_cache(4096)
def _free(report: CardReport, wished: Layout, held: Layout) -> Counter[str]:
    """Slices that are on their way count as there, so that a second pass does not ask again."""
    slices = solver.with_slices(report.profiles, report.slices, report.busy, wished)
    profiles = _offered(report, frozenset(cards.limits(report)))
    return Counter(dict(filling.free_of(profiles, slices | held, report.in_use | held)))


def _wants(pool: Sequence[ReportedCard], markets: Sequence[Market], bounds: Bounds) -> list[_Want]:
    busy = Counter(
        (n, place.profile) for n, card in enumerate(pool) for place in card.report.in_use
    )
    units = {
        p.name: p.compute_units for profiles in {c.report.profiles for c in pool} for p in profiles
    }

    def want(market: Market) -> _Want:
        own = sum(busy[stall] for stall in market.stalls & busy.keys())
        return _Want(market, units[market.profile], own)

    wants = list(map(want, markets))
    sizes = [each.units * (_ALWAYS + each.busy + each.market.asked) for each in wants]
    wants = [
        replace(each, share=size / sum(sizes)) for each, size in zip(wants, sizes, strict=True)
    ]
    for name in dict.fromkeys((*bounds.floors, *bounds.ceilings)):
        if stalls := every_stall(pool, name):
            own = want(Market(name, stalls))
            most = max(0, bounds.ceilings[name] - own.busy) if name in bounds.ceilings else None
            if most is not None or bounds.floors[name]:
                wants.append(replace(own, floor=bounds.floors.get(name, 0), most=most))
    return wants


def plan(pool: Sequence[ReportedCard], markets: Sequence[Market], bounds: Bounds) -> Balance:
    """A stall of a market has the index of its card in the pool."""
    wants, serves = (
        _wants(pool, markets, bounds),
        defaultdict[int, dict[str, tuple[int, ...]]](dict),
    )
    for number, want in enumerate(wants):
        for index, name in want.market.stalls:
            serves[index][name] = (*serves[index].get(name, ()), number)
    ours, lasting, free = {}, Counter[int](), Counter[str]()
    for index, own in serves.items():
        card, report = pool[index], pool[index].report
        free.update(idle := _free(report, card.wished, card.held))
        # A ceiling alone is no reason to make a slice.
        names = frozenset(
            n for n in own if any(wants[w].floor or wants[w].most is None for w in own[n])
        )
        if is_ours(card):
            capped = names.intersection(bounds.ceilings)
            ours[card] = filling.OpenCard(
                _offered(report, names),
                report.slices,
                report.busy | card.held,
                tuple(sorted(own.items())),
                capped,
            )
            # Those beside a stopped server's are free, but cannot go.
            idle = Counter(place.profile for place in report.busy - report.in_use - card.held)
        lasting.update({want: idle[name] for name in own for want in own[name]})
    search = filling.Search(
        list(ours.values()),
        [filling.Want(want.worth, lasting[n], want.most) for n, want in enumerate(wants)],
        _PRICE,
    )
    open_cards, layouts, reasons = list(ours.items()), {}, {}
    for index, layout in search.run(bounds.most_cards).items():
        card, report = open_cards[index][0], open_cards[index][0].report
        layouts[card] = solver.with_slices(report.profiles, report.slices, report.busy, layout)
        new = {place.profile for place in layout - report.slices}
        served = {n for name, own in open_cards[index][1].serves if name in new for n in own}
        reasons[card] = _reason((wants[n], search.before[n]) for n in sorted(served))
    return Balance(tuple(_demand(pool, wants, free, bounds)), layouts, reasons)


def _reason(served: Iterable[tuple[_Want, int]]) -> str:
    """Takes the wants that the new slices count for, each with what it had free."""
    want, free = max(served, key=lambda pair: pair[0].worth(pair[1] + 1))
    market = want.market
    where = f" in {market.zone}" if market.zone else ""
    if free < want.floor:
        return f"the floor of {market.profile} is {want.floor}, and {free} are free"
    if free < want.market.expected:
        return f"{count(market.refused, 'request')} for {market.profile} found no host{where}"
    if want.busy or market.asked:
        use = f"{want.busy} in use and {market.asked} asked for in the last hour"
        return f"{market.profile} has {free} free{where}, with {use}"
    return f"{market.profile} has {free} free{where}"


def _demand(
    pool: Sequence[ReportedCard], wants: Sequence[_Want], free: Counter[str], bounds: Bounds
) -> list[Demand]:
    busy = Counter(place.profile for card in pool for place in card.report.in_use)
    found = []
    for name in dict.fromkeys(
        want.market.profile for want in sorted(wants, key=lambda w: -w.units)
    ):
        own = [want for want in wants if want.market.profile == name]
        widest = _disjoint(want for want in own if not (want.floor or want.most is not None))
        wanted = sum(
            max(1, want.market.expected, round(want.odds / (1 - want.odds))) for want in widest
        )
        wanted = max(wanted, bounds.floors.get(name, 0))
        wanted = min((wanted, *(want.most for want in own if want.most is not None)))
        unmet = sum(want.market.unmet for want in widest)
        found.append(Demand(name, busy[name], unmet, free[name], wanted))
    return sorted(found, key=lambda d: (d.profile not in bounds.floors, not (d.busy or d.unmet)))


def _disjoint(wants: Iterable[_Want]) -> list[_Want]:
    """The widest, whose figures include those of the others."""
    found, taken = [], Stalls()
    for want in sorted(wants, key=lambda want: -len(want.market.stalls)):
        if not want.market.stalls <= taken:
            found.append(want)
            taken |= want.market.stalls
    return found


def steps(planned: Balance) -> tuple[SetWish, ...]:
    return tuple(
        SetWish(
            *card.key, solver.ordered(layout - card.report.busy - card.held), ONCE_SECONDS, "once"
        )
        for card, layout in planned.layouts.items()
    )
