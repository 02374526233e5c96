"""Elastic slicing over all cards, with a list of free slices that follows from demand."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nova_mig.model.channel import ONCE_SECONDS, Mark
from nova_mig.model.fleet_plan import SetWish
from nova_mig.model.layout import Layout, Profile
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import elastic, solver

UNMET_SECONDS = 3600  # For so long, a build that found no host counts as demand.
_BUSY_FOR_EACH_FREE = 20


@dataclass(frozen=True)
class Bounds:
    floors: Mapping[str, int] = field(default_factory=dict)  # Free slices, by profile.
    ceilings: Mapping[str, int] = field(default_factory=dict)  # Slices in all.
    most_cards: int = 4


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


def unmet_by_profile(pool: Sequence[ReportedCard], classes: Iterable[str]) -> Counter[str]:
    """Takes the class of each build that found no host. One may stand for several profiles."""
    profiles: dict[str, set[str]] = {}
    for report in {card.report for card in pool}:
        for offer in report.offers:
            names = (p.name for p in report.profiles if p.id == offer.profile_id)
            profiles.setdefault(offer.resource_class, set()).update(names)
    return Counter(profile for name in classes for profile in profiles.get(name, ()))


def is_ours(card: ReportedCard) -> bool:
    """A host's own keep_free would undo our changes, and we its."""
    return card.can_change and not card.is_spoken_for and Mark.KEEP_FREE not in card.report.marks


def _as_elastic(card: ReportedCard) -> elastic.ElasticCard:
    """Slices that are on their way count as there, so that a second pass does not ask again."""
    report, limits = card.report, cards.limits(card.report)
    busy, slices = report.busy, report.slices
    if card.wished:
        slices = solver.with_slices(report.profiles, slices, busy, card.wished)
    offered = limits - Counter(place.profile for place in busy)
    free = Counter(place.profile for place in slices - busy) & offered
    if is_ours(card):
        return elastic.ElasticCard(report.profiles, slices, busy, free, limits)
    return elastic.ElasticCard(report.profiles, slices, slices, free, Counter())


def _demand(
    elastic_cards: Mapping[ReportedCard, elastic.ElasticCard],
    unmet: Mapping[str, int],
    bounds: Bounds,
) -> list[Demand]:
    """Large slices go first, since idle space that has been cut small seldom comes whole again."""
    busy = Counter(place.profile for card in elastic_cards for place in card.report.busy)
    free, offered, plain = Counter[str](), dict[str, Profile](), set[str]()
    for room in elastic_cards.values():
        free.update(room.free)
    for report in {card.report for card in elastic_cards}:
        offered.update((p.name, p) for p in report.profiles if p.name in cards.limits(report))
        plain.update(profile.name for profile in solver.plain(report.profiles))
    found = []
    for name in (profile.name for profile in solver.largest_first(offered.values())):
        asked = busy[name] + unmet.get(name, 0)
        wanted = math.ceil(asked / _BUSY_FOR_EACH_FREE) or int(name in plain)
        wanted = max(wanted, bounds.floors.get(name, 0))
        if name in bounds.ceilings:
            wanted = min(wanted, max(0, bounds.ceilings[name] - busy[name]))
        found.append(Demand(name, busy[name], unmet.get(name, 0), free[name], wanted))
    return sorted(found, key=lambda d: (d.profile not in bounds.floors, not (d.busy or d.unmet)))


def plan(pool: Sequence[ReportedCard], unmet: Mapping[str, int], bounds: Bounds) -> Balance:
    elastic_cards = {
        card: _as_elastic(card) for card in pool if Mark.SHARED not in card.report.marks
    }
    demand = _demand(elastic_cards, unmet, bounds)
    layouts = elastic.decide(elastic_cards, [(each.profile, each.wanted) for each in demand])
    return Balance(tuple(demand), dict(list(layouts.items())[: bounds.most_cards]))


def steps(planned: Balance) -> tuple[SetWish, ...]:
    return tuple(
        SetWish(*card.key, solver.ordered(layout - card.report.busy), ONCE_SECONDS, "once")
        for card, layout in planned.layouts.items()
    )
