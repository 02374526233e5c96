"""Chooses how to fill the idle space of many cards, so that the free slices are worth the most.

It is a local search. A step gives one card any other of its full layouts. Where none gains, it
tries two steps, of which the first makes what is short and the second replaces what that cost.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nova_mig.model.layout import Layout, Profile
from nova_mig.rules.slices import solver

_FIRST_STEPS = 8
_LEAST_GAIN = 1e-9
Free = tuple[tuple[str, int], ...]  # Idle slices, by profile.
Change = tuple[tuple[int, int], ...]  # In the free slices, by want.
Step = tuple[Change, int]  # With the change in the number of cards that are disturbed.


@dataclass(frozen=True)
class Want:
    worth: Callable[[int], float]  # Of the free slice of that number, from 1.
    free: int  # On cards that cannot change.
    most: int | None = None  # No slice is made beyond so many free ones.


@dataclass(frozen=True)
class OpenCard:
    profiles: tuple[Profile, ...]  # Those that may be made, each with how many can be offered.
    slices: Layout
    fixed: Layout
    serves: tuple[
        tuple[str, tuple[int, ...]], ...
    ]  # For each profile, the wants that it counts for.
    capped: frozenset[str] = frozenset()  # Profiles whose places may have to stay empty.


def free_of(profiles: Iterable[Profile], slices: Layout, fixed: Layout) -> Free:
    held, there = solver.counts(fixed), solver.counts(slices)
    numbers = ((p.name, min(p.max_count, there[p.id]) - held[p.id]) for p in profiles)
    return tuple((name, number) for name, number in numbers if number > 0)


@functools.lru_cache(4096)
def _full(profiles: tuple[Profile, ...], fixed: Layout, capped: frozenset[str]) -> list[Layout]:
    caps = (range(p.max_count + 1) if p.name in capped else [p.max_count] for p in profiles)
    limited = (
        [replace(p, max_count=n) for p, n in zip(profiles, numbers, strict=True)]
        for numbers in itertools.product(*caps)
    )
    return list(dict.fromkeys(it for own in limited for it in solver.maximal(own, fixed)))


@functools.lru_cache(20_000)
def _options(
    profiles: tuple[Profile, ...], slices: Layout, fixed: Layout, capped: frozenset[str]
) -> dict[Free, tuple[Layout, bool]]:
    """What the card can have free, as it is first. Each with a layout, and whether that disturbs.

    To fill bare space, or space that holds only slices of no use, disturbs nobody.
    """
    ids = {profile.id for profile in profiles}
    useful = frozenset(place for place in slices if place.profile_id in ids)
    found = {free_of(profiles, slices, fixed): (slices, False)}
    for layout in sorted(_full(profiles, fixed, capped), key=lambda it: -len(it & slices)):
        found.setdefault(free_of(profiles, layout, fixed), (layout, not useful <= layout))
    return found


@functools.lru_cache(20_000)
def _change(serves: tuple[tuple[str, tuple[int, ...]], ...], old: Free, new: Free) -> Change:
    more, change = Counter(dict(new)), Counter[int]()
    more.subtract(dict(old))
    for name, wants in serves:
        change.update(dict.fromkeys(wants, more[name]))
    return tuple(sorted((want, number) for want, number in change.items() if number))


class Search:
    """price is what it must gain to take idle slices from a card."""

    def __init__(self, cards: Sequence[OpenCard], wants: Sequence[Want], price: float) -> None:
        self._cards, self._wants, self._price = cards, wants, price
        self._options = [_options(c.profiles, c.slices, c.fixed, c.capped) for c in cards]
        self._chosen = [next(iter(options)) for options in self._options]
        self._steps: defaultdict[Step, dict[int, Free]] = defaultdict(dict)  # Each by card.
        self._gain_for = functools.cache(self._find_gain)
        self.free = [want.free for want in wants]
        for index, card in enumerate(cards):
            self._count(_change(card.serves, (), self._chosen[index]), 1)
            for step, free in self._steps_of(index):
                self._steps[step][index] = free
        self.before = list(self.free)

    def _count(self, change: Change, sign: int) -> None:
        for want, number in change:
            self.free[want] += sign * number

    def _steps_of(self, index: int) -> Iterable[tuple[Step, Free]]:
        options, now, serves = self._options[index], self._chosen[index], self._cards[index].serves
        for free, (_, disturbs) in options.items():
            if change := _change(serves, now, free):
                yield (change, disturbs - options[now][1]), free

    def _find_gain(self, want: int, free: int, more: int) -> float:
        most = self._wants[want].most
        if more > 0 and most is not None and free + more > most:
            return float("-inf")
        low, high = sorted((free, free + more))
        total = sum(map(self._wants[want].worth, range(low + 1, high + 1)))
        return total if more > 0 else -total

    def _gain(self, step: Step) -> float:
        change, disturbed = step
        gain = -self._price * disturbed
        for want, more in change:
            gain += self._gain_for(want, self.free[want], more)
        return gain

    def _card_for(self, step: Step, other: int | None = None) -> int:
        """The one with the least idle space, so that whole cards stay whole."""
        able = (index for index in self._steps[step] if index != other)
        return max(
            able, key=lambda index: (solver.mask(self._cards[index].fixed).bit_count(), -index)
        )

    def _take(self, step: Step, index: int) -> None:
        free = self._steps[step][index]
        for old, _ in self._steps_of(index):
            self._steps[old].pop(index, None)
            if not self._steps[old]:
                del self._steps[old]
        self._chosen[index] = free
        self._count(step[0], 1)
        for new, other in self._steps_of(index):
            self._steps[new][index] = other

    def _best(self) -> list[tuple[Step, int]]:
        gains = {step: self._gain(step) for step in self._steps}
        ranked = sorted(gains, key=lambda step: -gains[step])
        if ranked and gains[ranked[0]] > _LEAST_GAIN:
            return [(ranked[0], self._card_for(ranked[0]))]
        short = {
            n for n, free in enumerate(self.free) if self._gain_for(n, free, 1) > 2 * self._price
        }
        helping = (step for step in ranked if any(n > 0 and want in short for want, n in step[0]))
        most, found = _LEAST_GAIN, []
        for first in itertools.islice(helping, _FIRST_STEPS):
            index = self._card_for(first)
            self._count(first[0], 1)
            for second, able in self._steps.items():
                is_able = len(able) > (index in able)
                if is_able and (gain := gains[first] + self._gain(second)) > most:
                    most, found = gain, [(first, index), (second, self._card_for(second, index))]
            self._count(first[0], -1)
        return found

    def run(self, most_cards: int) -> Mapping[int, Layout]:
        """By the card's index, the most important first."""
        changed: dict[int, Layout] = {}
        while (steps := self._best()) and len({*changed, *(i for _, i in steps)}) <= most_cards:
            for step, index in steps:
                self._take(step, index)
                changed[index] = self._options[index][self._chosen[index]][0]
                if changed[index] == self._cards[index].slices:
                    del changed[index]
        return changed
