"""Elastic slicing: re-slices idle space so that some slices of each kind stay free."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.rules.slices import solver

K = TypeVar("K")
KeepFree = Sequence[tuple[str, int]]  # Profile names and counts, the most important first.


@dataclass(frozen=True)
class ElasticCard:
    """One card, as the policy sees it."""

    profiles: tuple[Profile, ...]
    slices: Layout
    fixed: Layout  # Busy, perhaps busy, or too young to go.
    free: Counter[str]  # How many of each profile a server could have now.
    limits: Counter[str]  # How many of each nova.conf can offer.


@dataclass
class _Draft:
    card: ElasticCard
    slices: set[SlicePosition] = field(init=False)
    kept: set[SlicePosition] = field(init=False)

    def __post_init__(self) -> None:
        self.slices, self.kept = set(self.card.slices), set(self.card.fixed)

    def free(self, name: str) -> int:
        def number(layout: Layout | set[SlicePosition]) -> int:
            return sum(place.profile == name for place in layout)

        return max(0, self.card.free[name] + number(self.slices) - number(self.card.slices))

    def candidates(self, name: str, existing: bool) -> list[SlicePosition]:
        if existing:
            return [p for p in sorted(self.slices - self.kept) if p.profile == name]
        used, there = solver.mask(self.kept), sum(p.profile == name for p in self.slices)
        return [
            place
            for profile in self.card.profiles
            if profile.name == name and there < min(profile.max_count, self.card.limits[name])
            for place in profile.places
            if not place.mask & used and place not in self.slices
        ]

    def cost(self, place: SlicePosition) -> tuple[object, ...]:
        """Small slices go where they spoil least, so that whole cards come free for large ones."""
        used = solver.mask(self.kept)
        before = solver.headroom(self.card.profiles, used)
        after = solver.headroom(self.card.profiles, used | place.mask)
        lost = [was - left for was, left in zip(before, after, strict=True)]
        return lost, before, sum(bool(other.mask & place.mask) for other in self.slices)

    def keep(self, place: SlicePosition) -> None:
        self.slices = {other for other in self.slices if not other.mask & place.mask} | {place}
        self.kept.add(place)


def decide(cards: Mapping[K, ElasticCard], wishes: KeepFree) -> dict[K, Layout]:
    """The cards to change, those for the earlier wishes first.

    It never oscillates, since each change must meet the wishes better.
    """
    drafts = {key: _Draft(card) for key, card in cards.items()}

    def met() -> list[int]:
        return [min(n, sum(draft.free(name) for draft in drafts.values())) for name, n in wishes]

    before = met()
    if before == [number for _, number in wishes]:
        return {}
    touched: list[K] = []
    for name, number in wishes:
        lasting = sum(
            max(0, d.free(name) - len(d.candidates(name, existing=True))) for d in drafts.values()
        )
        lacking = number - lasting - len(_keep(drafts, name, number - lasting, existing=True))
        touched += _keep(drafts, name, lacking, existing=False)
    return {key: frozenset(drafts[key].slices) for key in touched} if met() > before else {}


def _keep(drafts: Mapping[K, _Draft], name: str, number: int, *, existing: bool) -> list[K]:
    """Keeps or makes up to that many slices, the cheapest first. Returns the card of each."""
    keys, kept = list(drafts), list[K]()
    heap: list[tuple[tuple[object, ...], int, SlicePosition]] = []

    def offer(index: int) -> None:
        draft = drafts[keys[index]]
        places = draft.candidates(name, existing) if not existing or draft.free(name) else []
        if places:
            place = min(places, key=draft.cost)
            heapq.heappush(heap, (draft.cost(place), index, place))

    for index in range(len(keys)) if number > 0 else ():
        offer(index)
    while heap and len(kept) < number:
        _, index, place = heapq.heappop(heap)
        drafts[keys[index]].keep(place)
        kept.append(keys[index])
        offer(index)
    return kept
